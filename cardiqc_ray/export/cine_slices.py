from cardiqc_ray.export.cine import agreed_apex, right_in_doubt, surely_outside, teaching_anyway

__all__ = ["agreed_apex", "right_in_doubt", "surely_outside", "teaching_anyway"]
