"""ray job submit --working-dir jobs -- python train.py DATA --labels MAP --out BUNDLE"""

from cardiqc_ray.cli.app import main

if __name__ == "__main__":
    main("train")
