"""Beyond the verdicts: which slices of a run, and which parts of them, an export may teach."""

import pyarrow as pa

from cardiqc_ray.core.types import Action, Array

# A slice in which no pixel is this likely to be ventricle shows no trace of one.
_NO_TRACE = 0.3
# From this agreement up, ACDC's last apical slices have no more wrong pixels than kept slices do.
_AGREED_FROM = 0.6
_READ = ("stack_id", "phase", "review", "segmented", "interior", "screened_out", "segmented_neighbours")


def surely_outside(slices: pa.Table) -> Array:
    """Slices beyond the left ventricle's ends, which teach a network that an atrium is no ventricle.

    The gate may reject them for their place alone. One counts only if the networks saw no trace of a ventricle
    in it, since the ventricle may go on beyond a slice that failed. A reviewer's word stands.
    """
    rows = slices.select([*_READ, "peak_probability"]).to_pandas()
    found = rows.groupby(["stack_id", "phase"])["segmented"].transform("any")
    beyond = found & ~(rows["segmented"] | rows["interior"] | rows["screened_out"].eq(True)) & rows["review"].isna()
    return (beyond & rows["peak_probability"].lt(_NO_TRACE)).to_numpy(bool)


def agreed_apex(slices: pa.Table) -> Array:
    """The ventricle's last slice, where the networks agree on it. A reviewer's word stands.

    The gate rejects most of these, since a few pixels decide so small a mask's Dice. Without them, a network that
    learns from the export would never see an apex.
    """
    rows = slices.select([*_READ, "towards_apex", "interpolated", "view_agreement"]).to_pandas()
    last = rows["segmented"] & rows["towards_apex"].eq(True) & rows["segmented_neighbours"].eq(1)
    sound = rows["view_agreement"].ge(_AGREED_FROM) & rows["interior"].eq(False) & rows["interpolated"].ne(True)
    return (last & sound & rows["review"].isna()).to_numpy(bool)


def teaching_anyway(slices: pa.Table) -> Array:
    """The slices that are exported even if the gate rejected them."""
    return surely_outside(slices) | agreed_apex(slices)


def right_in_doubt(slices: pa.Table) -> Array:
    """Slices whose right ventricle the gate rejected, unless a reviewer kept them or there is surely none."""
    rows = slices.select(["review", "rv_keep", "rv_voxels", "rv_interior", "rv_peak_probability"]).to_pandas()
    none = rows["rv_voxels"].eq(0) & rows["rv_interior"].eq(False) & rows["rv_peak_probability"].lt(_NO_TRACE)
    return (rows["rv_keep"].eq(False) & rows["review"].ne(Action.KEEP) & ~none).to_numpy(bool)


def without_wall(slices: pa.Table) -> Array:
    """The slices with no myocardium, which is then no background, of a corrected phase that lacks it (`lacks_wall`)."""
    rows = slices.select(["stack_id", "phase", "corrected", "interior", "segmented", "compact_voxels"]).to_pandas()
    bare = rows["compact_voxels"].eq(0)
    phases = rows.assign(bare=bare, hole=bare & rows["interior"] & rows["segmented"]).groupby(["stack_id", "phase"])
    lacking = phases["bare"].transform("all") | (bare & rows["segmented"] & phases["hole"].transform("any"))
    return (phases["corrected"].transform("any") & lacking).to_numpy(bool)
