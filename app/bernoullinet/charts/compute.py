"""Casts charts from births."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, repeat
from math import asin, atan2, cos, sin, sqrt, tan
from typing import Any

import numpy as np
import orjson

from bernoullinet.births.fields.dates import format_utc
from bernoullinet.births.validation import check_births
from bernoullinet.charts import ephemeris
from bernoullinet.charts.earth import (
    AYANAMSAS,
    DEGREE,
    J2000,
    compute_ayanamsa,
    compute_orientation,
    to_terrestrial_time,
    wrap_degrees,
)
from bernoullinet.charts.ephemeris import Array, compute_apparent_position, compute_earth_state
from bernoullinet.charts.houses import compute_house_position, compute_sector_position, fill_cusps
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.jit.compiler import jit_kernel
from bernoullinet.jit.thread_pool import run_in_parallel
from bernoullinet.settings.births import BODIES, HOUSE_SYSTEMS, HouseSystem, Zodiac

LONGITUDE, LATITUDE, SPEED, HOUSE, SECTOR, HOUR_ANGLE, TAN_DECLINATION = range(7)
ASCENDANT, MIDHEAVEN, MEAN_NODE, MERIDIAN, OBLIQUITY, AYANAMSA = range(6)
CHUNK_ROWS = 256  # charts per parallel task: about 2 ms

# Filling in a template is several times faster than building a dict per chart.
_BODY_TEMPLATE = '"{}":{{"longitude":%b,"latitude":%b,"speed":%b,"house":%b,"sector":%b}}'
_CHART_TEMPLATE = (
    '{"utc":"%b","bodies":{'
    + ",".join(map(_BODY_TEMPLATE.format, BODIES))
    + '},"mean_node":%b,"ascendant":%b,"midheaven":%b,'
    '"cusps":[' + ",".join(["%b"] * 12) + "]%b}"
).encode()


@dataclass(frozen=True)
class Charts:
    """N charts, in degrees. `longitudes`, `latitudes` and `speeds` (per day) are [N x 10], from the Sun to Pluto.

    `ascendant`, `midheaven` and `mean_node` are [N], and `cusps` is [N x 12].
    """

    births: Array  # [N x 4]
    bodies: Array  # [N x 7 x 10]; axis 1 is indexed by LONGITUDE to TAN_DECLINATION
    points: Array  # [N x 6]; axis 1 is indexed by ASCENDANT to AYANAMSA
    cusps: Array  # [N x 12]
    zodiac: Zodiac

    @property
    def longitudes(self) -> Array:
        return self.bodies[:, LONGITUDE]

    @property
    def latitudes(self) -> Array:
        return self.bodies[:, LATITUDE]

    @property
    def speeds(self) -> Array:
        return self.bodies[:, SPEED]

    @property
    def house_positions(self) -> Array:
        """[N x 10], in [1, 13). The integer part is the house."""
        return self.bodies[:, HOUSE]

    @property
    def sectors(self) -> Array:
        """Gauquelin sectors [N x 10], in [1, 37)."""
        return self.bodies[:, SECTOR]

    @property
    def ascendant(self) -> Array:
        return self.points[:, ASCENDANT]

    @property
    def midheaven(self) -> Array:
        return self.points[:, MIDHEAVEN]

    @property
    def mean_node(self) -> Array:
        return self.points[:, MEAN_NODE]

    def to_json(self) -> list[dict[str, Any]]:
        """Return one dict per chart, as POST /charts does."""
        return list(map(orjson.loads, self.serialize_json()))

    def serialize_json(self, extra_members: Iterable[bytes] = ()) -> list[bytes]:
        """Serialize each chart as a JSON object. `extra_members` has each one's extra JSON, after a comma."""
        bodies = self.bodies[:, : SECTOR + 1].transpose(0, 2, 1).copy()
        bodies[:, :, HOUSE] //= 1
        points = self.points[:, [MEAN_NODE, ASCENDANT, MIDHEAVEN]]
        numbers = np.hstack([bodies.reshape(len(points), len(BODIES) * (SECTOR + 1)), points, self.cusps])
        rows = orjson.dumps(np.ascontiguousarray(numbers), option=orjson.OPT_SERIALIZE_NUMPY)[2:-2].split(b"],[")
        return [
            (_CHART_TEMPLATE % (utc.encode(), *row.split(b","), extra)).replace(b'.0,"sector"', b',"sector"')
            for utc, row, extra in zip(
                format_utc(self.births[:, 0]), rows, chain(extra_members, repeat(b"")), strict=False
            )
        ]


def compute_charts(births: Array, houses: HouseSystem = "regiomontanus", zodiac: Zodiac = "tropical") -> Charts:
    """Validate and cast `births` [N x 4]: Julian day (UT), latitude, longitude, and an event's day (ignored)."""
    births = check_births(births, houses)
    if zodiac not in AYANAMSAS:
        raise InvalidInput(
            f"zodiac: expected one of {', '.join(AYANAMSAS)}, found {quote_value(zodiac)}", field="zodiac"
        )
    return cast_charts(births, houses, zodiac)


def cast_charts(births: Array, houses: HouseSystem, zodiac: Zodiac, days: Array | None = None) -> Charts:
    """Cast the charts of validated `births`, or the charts at their birthplaces on the Julian `days`."""
    births = np.array(births, order="C")
    if days is not None:
        births[:, 0] = days
    n = len(births)
    charts = Charts(births, np.empty((n, 7, len(BODIES))), np.empty((n, 6)), np.empty((n, 12)), zodiac)
    system = HOUSE_SYSTEMS.index(houses)

    def fill_chunk(start: int) -> None:
        chunks = (array[start : start + CHUNK_ROWS] for array in (births, charts.bodies, charts.points, charts.cusps))
        _fill_charts(*ephemeris.load_ephemeris(), system, AYANAMSAS[zodiac], *chunks)

    run_in_parallel(fill_chunk, range(0, max(n, 1), CHUNK_ROWS))
    return charts


@jit_kernel
def _fill_charts(
    coefficients: Array,
    segments: Array,
    system: int,
    ayanamsa_j2000: float,
    births: Array,
    bodies: Array,
    points: Array,
    cusps: Array,
) -> None:
    for i in range(len(births)):
        ut = births[i, 0] - J2000
        tt = to_terrestrial_time(ut)
        frame, obliquity, sidereal_time, node, precession = compute_orientation(ut, tt)
        zodiac_offset = compute_ayanamsa(ayanamsa_j2000, precession)
        meridian = wrap_degrees(sidereal_time / DEGREE + births[i, 2])
        tan_latitude, cos_e, sin_e = tan(births[i, 1] * DEGREE), cos(obliquity), sin(obliquity)
        chart_cusps = cusps[i]
        angles = fill_cusps(system, meridian * DEGREE, tan_latitude, cos_e, sin_e, zodiac_offset, chart_cusps)
        points[i, ASCENDANT], points[i, MIDHEAVEN] = angles
        points[i, MEAN_NODE] = wrap_degrees(node / DEGREE - zodiac_offset)
        points[i, MERIDIAN] = meridian
        points[i, OBLIQUITY] = obliquity / DEGREE
        points[i, AYANAMSA] = zodiac_offset
        earth_state = compute_earth_state(coefficients, segments, tt)
        for body in range(bodies.shape[2]):
            (x, y, z), longitude, speed = compute_apparent_position(
                coefficients, segments, body, tt, frame, earth_state
            )
            longitude = wrap_degrees(longitude - zodiac_offset)
            sin_declination = y * sin_e + z * cos_e
            hour_angle = meridian - atan2(y * cos_e - z * sin_e, x) / DEGREE
            tan_declination = sin_declination / sqrt(1.0 - sin_declination * sin_declination)
            bodies[i, LONGITUDE, body] = longitude
            bodies[i, LATITUDE, body] = asin(z) / DEGREE
            bodies[i, SPEED, body] = speed
            bodies[i, HOUSE, body] = compute_house_position(longitude, chart_cusps)
            bodies[i, SECTOR, body] = compute_sector_position(hour_angle, tan_declination, tan_latitude)
            bodies[i, HOUR_ANGLE, body] = hour_angle
            bodies[i, TAN_DECLINATION, body] = tan_declination
