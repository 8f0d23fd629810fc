"""Kernels for the angles, house cusps and Gauquelin sectors. Results are in degrees."""

from math import acos, asin, atan2, cos, pi, sin

import numpy as np
from numpy.typing import NDArray

from bernoullinet.charts.earth import DEGREE, wrap_degrees
from bernoullinet.jit.compiler import jit_helper
from bernoullinet.settings.births import HOUSE_SYSTEMS

REGIOMONTANUS, PLACIDUS, PORPHYRY, EQUAL, WHOLE_SIGN = range(len(HOUSE_SYSTEMS))


@jit_helper
def _compute_rising_point(ascension: float, tan_pole: float, cos_e: float, sin_e: float) -> float:
    """Return the longitude that rises with oblique `ascension` (radians) at the latitude with tangent `tan_pole`."""
    return wrap_degrees(atan2(sin(ascension), cos(ascension) * cos_e - tan_pole * sin_e) / DEGREE)


@jit_helper
def _solve_placidus(meridian: float, k: int, tan_product: float) -> float:
    """Return the right ascension of the ecliptic point that is `k` thirds of a semi-arc east of `meridian`."""
    fraction = (k if k < 3 else 6 - k) / 3.0
    ascension = start = meridian + k * pi / 6
    for _ in range(100):
        previous, ascension = ascension, start + fraction * asin(tan_product * sin(ascension))
        if abs(ascension - previous) < 1e-10:
            break
    return ascension


@jit_helper
def fill_cusps(
    system: int,
    meridian: float,
    tan_latitude: float,
    cos_e: float,
    sin_e: float,
    zodiac_offset: float,
    cusps: NDArray[np.float64],
) -> tuple[float, float]:
    """Write the 12 `cusps`, and return the ascendant and the midheaven. `zodiac_offset` is the ayanamsa."""
    midheaven = _compute_rising_point(meridian, 0.0, cos_e, sin_e)
    ascendant = _compute_rising_point(meridian + pi / 2, tan_latitude, cos_e, sin_e)
    # Inside the polar circles the formula gives the setting point while the midheaven is below the horizon.
    flip = 180.0 if wrap_degrees(ascendant - midheaven) > 180.0 else 0.0
    ascendant = wrap_degrees(ascendant + flip)
    quadrant = wrap_degrees(ascendant - midheaven)
    for k in range(6):  # houses 10, 11, 12, 1, 2 and 3
        if system == WHOLE_SIGN:
            cusp = 30.0 * (np.floor(wrap_degrees(ascendant - zodiac_offset) / 30.0) + k - 3)
        elif system == EQUAL or k == 3:
            cusp = ascendant + 30.0 * (k - 3)
        elif system == REGIOMONTANUS:
            cusp = _compute_rising_point(meridian + k * pi / 6, tan_latitude * sin(k * pi / 6), cos_e, sin_e) + flip
        elif system == PLACIDUS:
            cusp = _compute_rising_point(_solve_placidus(meridian, k, tan_latitude * sin_e / cos_e), 0.0, cos_e, sin_e)
        elif k < 3:
            cusp = midheaven + quadrant * k / 3.0
        else:
            cusp = ascendant + (180.0 - quadrant) * (k - 3) / 3.0
        if system != WHOLE_SIGN:
            cusp -= zodiac_offset
        cusps[(k + 9) % 12], cusps[k + 3] = wrap_degrees(cusp), wrap_degrees(cusp + 180.0)
    return wrap_degrees(ascendant - zodiac_offset), wrap_degrees(midheaven - zodiac_offset)


@jit_helper
def compute_house_position(longitude: float, cusps: NDArray[np.float64]) -> float:
    """Return the house plus the fraction of it before `longitude`, in [1, 13). A cusp belongs to its own house."""
    direction = -1.0 if wrap_degrees(cusps[3] - cusps[0]) > 180.0 else 1.0  # polar Regiomontanus cusps can be reversed
    offset = wrap_degrees(direction * (longitude - cusps[0]))
    house, start, end = 12, 0.0, 360.0
    for k in range(1, 12):
        cusp_offset = wrap_degrees(direction * (cusps[k] - cusps[0]))
        if offset < cusp_offset:
            house, end = k, cusp_offset
            break
        start = cusp_offset
    return house + min((offset - start) / (end - start), 1.0 - 1e-12)


@jit_helper
def compute_sector_position(hour_angle: float, tan_declination: float, tan_latitude: float) -> float:
    """Return the sector in [1, 37). A body that never sets is always diurnal, and one that never rises, nocturnal."""
    diurnal_arc = 2.0 * acos(max(-1.0, min(1.0, -tan_latitude * tan_declination))) / DEGREE
    arc_from_rise = wrap_degrees(hour_angle + diurnal_arc / 2.0)
    if arc_from_rise < diurnal_arc:
        return 1.0 + 18.0 * arc_from_rise / diurnal_arc
    return min(19.0 + 18.0 * (arc_from_rise - diurnal_arc) / (360.0 - diurnal_arc), 37.0 - 1e-12)
