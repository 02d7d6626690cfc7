"""A patient's size, from figures that people typed at a scanner in any unit, or didn't.

Centimetres, millimetres and grams are converted. A 0, or a pair with a BMI outside 9 to 90, is unknown.
"""

import math

_Units = dict[tuple[float, float], float]
# Each range is that of a living person in one unit. No two overlap, so a figure's size tells its unit.
_METRES_PER_UNIT: _Units = {(0.3, 2.5): 1, (30, 250): 0.01, (300, 2500): 0.001}
# Exactly 1 is what gets typed to pass a form.
_KILOGRAMS_PER_UNIT: _Units = {(1.01, 350): 1, (1010, 350_000): 0.001}
_BMI = (9, 90)
_ADULT_YEARS, _SMALLEST_ADULT_M, _LIGHTEST_ADULT_KG = 16, 1.1, 20


def height_and_weight(
    height: float | None, weight: float | None, age_years: float | None = None
) -> tuple[float | None, float | None]:
    """In m and kg. Where the two can't be one person's, as with a height in inches, neither is believed."""
    metres, kilograms = _converted(height, _METRES_PER_UNIT), _converted(weight, _KILOGRAMS_PER_UNIT)
    if age_years is not None and age_years >= _ADULT_YEARS:
        metres = metres if metres and metres >= _SMALLEST_ADULT_M else None
        kilograms = kilograms if kilograms and kilograms >= _LIGHTEST_ADULT_KG else None
    if metres and kilograms and not _BMI[0] <= kilograms / metres**2 <= _BMI[1]:
        return None, None
    return metres, kilograms


def body_surface_area(height_m: float | None, weight_kg: float | None) -> float | None:
    """√(cm · kg / 3600) in m² (Mosteller 1987)."""
    return math.sqrt(100 * height_m * weight_kg / 3600) if height_m and weight_kg else None


def _converted(value: float | None, units: _Units) -> float | None:
    fitting = (round(value * unit, 4) for (low, high), unit in units.items() if value and low <= value <= high)
    return next(fitting, None)
