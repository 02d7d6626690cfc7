"""ray job submit --working-dir jobs -- python fit_gate.py TRAIN --test TEST --out DIR"""

from cardiqc_ray.cli.app import main

if __name__ == "__main__":
    main("fit-gate")
