"""The causes for which a birth's UTC offset is uncertain, each with a stable code and a sentence."""

from collections.abc import Mapping
from typing import cast

from bernoullinet.reports.base import ReportSchema

_LOCAL_RULES = "daylight saving and the zones' borders were local matters in"
CAUSE_TEXTS = {
    "united_states_before_1967": f"{_LOCAL_RULES} the United States before 1967",
    "canada_before_1970": f"{_LOCAL_RULES} Canada before 1970",
    "poland_before_1946": "Poland's regions lay in several states before 1946",
    "ukraine_before_1945": "Ukraine's regions lay in several states before 1945",
    "western_front_1914_to_1918": "only the occupied side of the front kept German time from 1914 to 1918",
    "invasion_of_1940": "German time arrived town by town in 1940",
    "coordinates_at_sea": "the coordinates are at sea",
    "zone_differs_from_place": "the zone differs from that of the place's clocks",
}
_CODES = {text: code for code, text in CAUSE_TEXTS.items()}


class DoubtfulTimes(ReportSchema, total=False):
    """The number of births whose time may be wrong, by cause. In a report from release 0.2.0, keys are sentences."""

    united_states_before_1967: int
    canada_before_1970: int
    poland_before_1946: int
    ukraine_before_1945: int
    western_front_1914_to_1918: int
    invasion_of_1940: int
    coordinates_at_sea: int
    zone_differs_from_place: int


def key_counts_by_code(counts_by_text: Mapping[str, int]) -> DoubtfulTimes:
    return cast(DoubtfulTimes, {_CODES[text]: count for text, count in counts_by_text.items()})
