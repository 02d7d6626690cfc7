"""ray job submit --working-dir jobs -- python infarct_predict.py INPUT --out RUN"""

from cardiqc_ray.cli.app import main

if __name__ == "__main__":
    main("infarct predict")
