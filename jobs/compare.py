"""ray job submit --working-dir jobs -- python compare.py DATA --labels MAP --out DIR"""

from cardiqc_ray.cli.app import main

if __name__ == "__main__":
    main("compare")
