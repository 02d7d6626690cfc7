"""ray job submit --working-dir jobs -- python scan.py INPUT --out RUN"""

from cardiqc_ray.cli.app import main

if __name__ == "__main__":
    main("scan")
