"""Files on a disk or on S3: listing, reading, atomic writes and leases."""
