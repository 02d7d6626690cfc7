"""ray job submit -- python jobs/curate.py INPUT --out RUN"""

from cardiqc_ray.cli.app import main

if __name__ == "__main__":
    main("curate")
