"""An archive of any number of small stacks: python -m benchmarks.small_stacks FOLDER STACKS SLICES

Each is a few slices of a phantom, with noise of its own.
"""

import sys
from pathlib import Path

import numpy as np

from cardiqc_ray.archive.volumes.nifti import encode_nifti
from cardiqc_ray.phantom.heart import Heart


def write_small_stacks(folder: Path, count: int, slices: int = 3) -> None:
    stack, _ = Heart(slices=8).render()
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        noise = np.random.default_rng(number).integers(0, 3, stack.pixels.shape[2:], stack.pixels.dtype)
        (folder / f"{number:06}.nii.gz").write_bytes(encode_nifti(stack.pixels[0, 1 : 1 + slices] + noise, stack.grid))


if __name__ == "__main__":
    write_small_stacks(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
