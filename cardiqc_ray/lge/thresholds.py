"""The two standard ways to size an infarct by brightness, within given contours (Schulz-Menger et al. 2020).

A reader would draw a region in remote muscle and one in the scar. Here the mask gives both, in each slice.
No-reflow is dark, and counts as infarct under both rules, as readers add it by hand.
"""

import cv2
import numpy as np

from cardiqc_ray.core.types import Array
from cardiqc_ray.lge.rows import InfarctStack
from cardiqc_ray.lge.tissues import TissueMap

RULES = {"infarct_percent_fwhm": "Full width at half maximum", "infarct_percent_5sd": "5 SD above remote muscle"}
_DEVIATIONS = 5
# Remote muscle is the darkest stretch of so many of the twelfths around the wall.
_SECTORS = 12
_REMOTE_SECTORS = 3
_FEWEST_PIXELS = 8
# The scar's maximum is this percentile, so that one noisy pixel doesn't set it.
_BRIGHTEST_PERCENTILE = 99


def standard_sizes(image: Array | None, tissues: TissueMap) -> InfarctStack:
    """Size the infarct by each rule, as a share of the myocardium. That is None with no image or no remote muscle.

    A slice that has no remote muscle takes the nearest one's. The half maximum lies between remote muscle and the
    brightest scar, since zero is arbitrary in a phase-sensitive image. A slice with no scar in its mask has none by it.
    """
    if image is None:
        return InfarctStack(infarct_percent_fwhm=None, infarct_percent_5sd=None)
    remotes = {k: found for k in range(len(image)) if (found := _remote(image[k], tissues[k])) is not None}
    wall = half = deviations = 0
    for k in range(len(image)) if remotes else ():
        pixels, labels, remote = image[k], tissues[k], remotes[min(remotes, key=lambda other: abs(other - k))]
        values, blocked = pixels[labels.myocardium].astype(float), labels.no_reflow[labels.myocardium]
        wall += len(values)
        deviations += int(np.sum(blocked | (values > remote.mean() + _DEVIATIONS * remote.std())))
        if labels.infarct.any():
            brightest = np.percentile(pixels[labels.infarct], _BRIGHTEST_PERCENTILE)
            half += int(np.sum(blocked | (values > (remote.mean() + brightest) / 2)))
    by_half, by_deviations = (100 * count / wall if wall else None for count in (half, deviations))
    return InfarctStack(infarct_percent_fwhm=by_half, infarct_percent_5sd=by_deviations)


def _remote(image: Array, tissues: TissueMap) -> Array | None:
    """Return the grey levels of remote muscle. The wall's edges are left out, since they are partly blood or fat."""
    healthy = tissues.region("healthy")
    inner = healthy & (
        cv2.erode(tissues.myocardium.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) > 0
    )
    if not healthy.any():
        return None
    centre = np.argwhere(tissues.ventricle).mean(0)
    for region in (inner, healthy):  # A thin wall is all edge.
        rows, columns = (np.argwhere(region) - centre).T
        sectors, values = np.arctan2(rows, columns) / (2 * np.pi) * _SECTORS, image[region].astype(float)
        stretches = [values[(sectors - first) % _SECTORS < _REMOTE_SECTORS] for first in range(_SECTORS)]
        least = max(_FEWEST_PIXELS, max(map(len, stretches)) / 2)
        if whole := [stretch for stretch in stretches if len(stretch) >= least]:
            return min(whole, key=np.mean)
    return None
