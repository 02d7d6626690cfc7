"""ray job submit --working-dir jobs -- python infarct_train.py DATA --out BUNDLE"""

from cardiqc_ray.cli.app import main

if __name__ == "__main__":
    main("infarct train")
