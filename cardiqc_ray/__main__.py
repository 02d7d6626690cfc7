"""`python -m cardiqc_ray` is `cardiqc`."""

from cardiqc_ray.cli.app import main

main()
