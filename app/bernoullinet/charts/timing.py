"""Solar and lunar returns, and primary directions."""

from math import asin, atan2, cos, nan, sin, sqrt, tan
from typing import Literal

import numpy as np

from bernoullinet.charts import ephemeris
from bernoullinet.charts.compute import AYANAMSA, HOUR_ANGLE, LONGITUDE, MERIDIAN, OBLIQUITY, TAN_DECLINATION, Charts
from bernoullinet.charts.earth import (
    AYANAMSAS,
    DEGREE,
    J2000,
    compute_ayanamsa,
    compute_orientation,
    to_terrestrial_time,
    wrap_degrees,
)
from bernoullinet.charts.ephemeris import SUN, Array, compute_apparent_position, compute_earth_state
from bernoullinet.jit.compiler import jit_kernel
from bernoullinet.settings.births import BODIES

NAIBOD_DEGREES_PER_DAY = 360 / 365.24 / 365.24
RAYS = np.array([0.0, 60.0, 90.0, 120.0, 180.0, 240.0, 270.0, 300.0])
PLANET_COUNT = 7


def return_days(natal: Charts, days: Array, body: Literal["sun", "moon"]) -> Array:
    """Return each chart's last Julian day [N], up to `days` [N], on which `body` was at its `natal` longitude."""
    index = BODIES.index(body)
    result = np.array(days, dtype=np.float64)
    _find_returns(
        *ephemeris.load_ephemeris(), index, AYANAMSAS[natal.zodiac], natal.longitudes[:, index].copy(), result
    )
    return result


@jit_kernel
def _find_returns(
    coefficients: Array, segments: Array, body: int, ayanamsa_j2000: float, targets: Array, days: Array
) -> None:
    """Step back at the mean speed to within days of the return, then refine by Newton's method. Overwrites `days`."""
    for i in range(len(days)):
        ut = days[i] - J2000
        for iteration in range(10):
            tt = to_terrestrial_time(ut)
            frame, _, _, _, precession = compute_orientation(ut, tt)
            _, longitude, speed = compute_apparent_position(
                coefficients, segments, body, tt, frame, compute_earth_state(coefficients, segments, tt)
            )
            longitude -= compute_ayanamsa(ayanamsa_j2000, precession)
            if iteration == 0:
                ut -= wrap_degrees(longitude - targets[i]) / (0.98565 if body == SUN else 13.1764)
                continue
            step = (wrap_degrees(longitude - targets[i] + 180.0) - 180.0) / speed
            ut -= step
            if abs(step) < 1e-3:  # the remaining error is about step**2 / 100
                break
        days[i] = ut + J2000


def direction_arcs(natal: Charts) -> Array:
    """Return the direct Regiomontanus arcs of `natal` in degrees, [N x 7 promissors x 8 rays x 9 significators].

    An arc is the rotation after birth that carries the promissor onto the significator's half of a house circle, or NaN
    if none does. Ray 0 is the planet itself, and ray k is the ecliptic point RAYS[k] degrees ahead of it. The
    significators are the Sun to Saturn, the ascendant and the midheaven.
    """
    arcs = np.empty((len(natal.births), PLANET_COUNT, len(RAYS), PLANET_COUNT + 2))
    _fill_arcs(natal.births, natal.bodies, natal.points, np.empty((3, PLANET_COUNT + 2)), arcs)
    return arcs


@jit_kernel
def _fill_arcs(births: Array, bodies: Array, points: Array, circles: Array, arcs: Array) -> None:
    """Write `arcs`. A house circle is identified by the hour angle q at which it intersects the equator.

    A point of declination d is on it at the hour angle q + asin(tan(latitude) tan(d) sin(q)).
    """
    for i in range(len(births)):
        tan_latitude = tan(births[i, 1] * DEGREE)
        cos_e, sin_e = cos(points[i, OBLIQUITY] * DEGREE), sin(points[i, OBLIQUITY] * DEGREE)
        for s in range(PLANET_COUNT + 2):
            if s < PLANET_COUNT:
                h = bodies[i, HOUR_ANGLE, s] * DEGREE
                q = atan2(sin(h), cos(h) + tan_latitude * bodies[i, TAN_DECLINATION, s])
            else:
                q = -90.0 * DEGREE if s == PLANET_COUNT else 0.0
            circles[0, s], circles[1, s], circles[2, s] = q / DEGREE, sin(q), cos(q)
        for p in range(PLANET_COUNT):
            for ray in range(len(RAYS)):
                hour_angle, tan_product = bodies[i, HOUR_ANGLE, p], tan_latitude * bodies[i, TAN_DECLINATION, p]
                if ray > 0:
                    longitude = (bodies[i, LONGITUDE, p] + points[i, AYANAMSA] + RAYS[ray]) * DEGREE
                    x, y = cos(longitude), sin(longitude)
                    hour_angle = points[i, MERIDIAN] - atan2(y * cos_e, x) / DEGREE
                    tan_product = tan_latitude * y * sin_e / sqrt(1.0 - y * y * sin_e * sin_e)
                for s in range(PLANET_COUNT + 2):
                    sin_offset = tan_product * circles[1, s]
                    is_reachable = abs(tan_product) < 1.0 or (
                        abs(sin_offset) < 1.0 and sqrt(1.0 - sin_offset * sin_offset) > -tan_product * circles[2, s]
                    )
                    arcs[i, p, ray, s] = (
                        wrap_degrees(circles[0, s] + asin(sin_offset) / DEGREE - hour_angle) if is_reachable else nan
                    )
            arcs[i, p, 0, p] = nan  # a planet is on its own circle from the start
