"""What `cardiqc bench` times. Only `loops` and `published` import PyTorch, and only in a worker."""
