"""Planet positions for each birth's own date, at the clock time of every birth in its stratum.

Motion within a day is nearly linear, so two charts per birth suffice. At a birth's own time the result is exact.
"""

from collections.abc import Sequence
from math import cos, sin, tan

import numpy as np
from numpy.typing import NDArray

from bernoullinet.charts.compute import (
    AYANAMSA,
    HOUR_ANGLE,
    LONGITUDE,
    MERIDIAN,
    OBLIQUITY,
    TAN_DECLINATION,
    cast_charts,
)
from bernoullinet.charts.earth import DEGREE, wrap_degrees
from bernoullinet.charts.houses import compute_house_position, compute_sector_position, fill_cusps
from bernoullinet.evidence.design import to_local_mean_time
from bernoullinet.jit.compiler import jit_kernel
from bernoullinet.settings.births import BODIES, HOUSE_SYSTEMS, Recipe
from bernoullinet.stats.arrays import Indices

SIDEREAL_RATE = 360.98564736  # the Earth's rotation, in degrees per day

Array = NDArray[np.float64]
DivisionIndices = NDArray[np.uint8]  # [planets x strata x births x times]: a zero-based sector or house


class PermutedPositions:
    """Positions and their daily rates for a block of strata, with one row per birth."""

    def __init__(self, births: Array, strata: Indices, planets: Sequence[str], recipe: Recipe) -> None:
        births = births[strata.ravel()]
        body_indices = [BODIES.index(name) for name in planets]
        times = to_local_mean_time(births)
        half_day = np.where(times < 0.5, 0.5, -0.5)
        actual = cast_charts(births, recipe.houses, recipe.zodiac)
        shifted = cast_charts(births, recipe.houses, recipe.zodiac, births[:, 0] + half_day)
        self.recipe, self.latitudes, self.points = recipe, births[:, 1].copy(), actual.points
        self.bodies = actual.bodies.take(body_indices, axis=2)  # as in `Charts`, for the selected planets only
        self.rates = (shifted.bodies - actual.bodies).take(body_indices, axis=2) / half_day[:, None, None]  # per day
        self.rates[:, HOUR_ANGLE] %= 720  # near 360
        self.rates[:, LONGITUDE] = (self.rates[:, LONGITUDE] + 360) % 720 - 360
        # [N x size]: days from each birth's clock time to each clock time in its stratum
        self.shifts = times.reshape(strata.shape).repeat(strata.shape[1], axis=0) - times[:, None]
        self._shape = (len(planets), *strata.shape, strata.shape[1])

    def compute_sectors(self) -> DivisionIndices:
        out = np.empty((self.bodies.shape[2], *self.shifts.shape), np.uint8)
        _fill_sectors(self.latitudes, self.bodies, self.rates, self.shifts, out)
        return out.reshape(self._shape) // (36 // self.recipe.sector_count)

    def compute_houses(self) -> DivisionIndices:
        out = np.empty((self.bodies.shape[2], *self.shifts.shape), np.uint8)
        system = HOUSE_SYSTEMS.index(self.recipe.houses)
        _fill_houses(system, self.latitudes, self.points, self.bodies, self.rates, self.shifts, np.empty(12), out)
        return out.reshape(self._shape)


def precompile() -> None:
    """Compile the kernels, or load them from the kernel cache."""
    births = np.array([[2440000.0, 48.0, 2.0, np.nan]])
    positions = PermutedPositions(births, np.zeros((1, 1), np.intp), ["mars"], Recipe(name="natal"))
    positions.compute_sectors()
    positions.compute_houses()


@jit_kernel
def _fill_sectors(latitudes: Array, bodies: Array, rates: Array, shifts: Array, out: DivisionIndices) -> None:
    for i in range(len(bodies)):
        tan_latitude = tan(latitudes[i] * DEGREE)
        for planet in range(bodies.shape[2]):
            for j in range(shifts.shape[1]):
                days = shifts[i, j]
                hour_angle = bodies[i, HOUR_ANGLE, planet] + rates[i, HOUR_ANGLE, planet] * days
                tan_declination = bodies[i, TAN_DECLINATION, planet] + rates[i, TAN_DECLINATION, planet] * days
                out[planet, i, j] = int(compute_sector_position(hour_angle, tan_declination, tan_latitude) - 1)


@jit_kernel
def _fill_houses(
    system: int,
    latitudes: Array,
    points: Array,
    bodies: Array,
    rates: Array,
    shifts: Array,
    cusps: Array,
    out: DivisionIndices,
) -> None:
    for i in range(len(bodies)):
        tan_latitude = tan(latitudes[i] * DEGREE)
        cos_e = cos(points[i, OBLIQUITY] * DEGREE)
        sin_e = sin(points[i, OBLIQUITY] * DEGREE)
        for j in range(shifts.shape[1]):
            days = shifts[i, j]
            meridian = wrap_degrees(points[i, MERIDIAN] + SIDEREAL_RATE * days) * DEGREE
            fill_cusps(system, meridian, tan_latitude, cos_e, sin_e, points[i, AYANAMSA], cusps)
            for planet in range(bodies.shape[2]):
                longitude = wrap_degrees(bodies[i, LONGITUDE, planet] + rates[i, LONGITUDE, planet] * days)
                out[planet, i, j] = int(compute_house_position(longitude, cusps) - 1)
