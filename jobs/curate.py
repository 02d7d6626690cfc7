"""ray job submit --working-dir jobs -- python curate.py INPUT --out RUN"""

from cardiqc_ray.cli.app import main

if __name__ == "__main__":
    main("curate")
