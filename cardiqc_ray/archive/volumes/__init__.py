"""Files that hold a whole volume: NIfTI, NRRD, MetaImage and Analyze."""
