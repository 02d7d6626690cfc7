"""A patient's height, weight and body surface area, from figures that were typed at a scanner in any unit.

Centimetres, millimetres and grams are converted. A 0, or a pair with a BMI outside 9 to 90, is unknown.
"""

import math

_Units = dict[tuple[float, float], float]
# Each range is that of a living person in one unit. No two overlap, so a figure's size tells its unit.
_METRES_PER_UNIT: _Units = {(0.3, 2.5): 1, (30, 250): 0.01, (300, 2500): 0.001}
# A weight of exactly 1 is left out, because people type it to get past a form.
_KILOGRAMS_PER_UNIT: _Units = {(1.01, 350): 1, (1010, 350_000): 0.001}
_BMI_RANGE = (9, 90)
_ADULT_YEARS = 16
_SMALLEST_ADULT_M = 1.1
_LIGHTEST_ADULT_KG = 20


def height_and_weight(
    height: float | None, weight: float | None, age_years: float | None = None
) -> tuple[float | None, float | None]:
    """Convert a typed height and weight to m and kg.

    Where the two can't be one person's, as with a height in inches, both are None.
    """
    metres, kilograms = _converted(height, _METRES_PER_UNIT), _converted(weight, _KILOGRAMS_PER_UNIT)
    if age_years is not None and age_years >= _ADULT_YEARS:
        metres = metres if metres and metres >= _SMALLEST_ADULT_M else None
        kilograms = kilograms if kilograms and kilograms >= _LIGHTEST_ADULT_KG else None
    if metres and kilograms and not _BMI_RANGE[0] <= kilograms / metres**2 <= _BMI_RANGE[1]:
        return None, None
    return metres, kilograms


def body_surface_area(height_m: float | None, weight_kg: float | None) -> float | None:
    """Return the body surface area in m² as √(cm · kg / 3600) (Mosteller 1987)."""
    return math.sqrt(100 * height_m * weight_kg / 3600) if height_m and weight_kg else None


def _converted(value: float | None, units: _Units) -> float | None:
    fitting = (round(value * unit, 4) for (low, high), unit in units.items() if value and low <= value <= high)
    return next(fitting, None)
