"""Geocodes free-text town names."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from math import cos, hypot, radians
from typing import NamedTuple

from bernoullinet.births.fields.coordinates import CoordinateError, find_coordinate_error
from bernoullinet.births.fields.dates import BirthFieldError
from bernoullinet.births.geocoding.gazetteer import Town, TownMatch, find_towns_by_key, iter_towns_by_prefix
from bernoullinet.births.geocoding.regions import load_regions, normalize_name

ATTRIBUTION = "Place names from GeoNames (geonames.org), CC BY 4.0."
MIN_WEIGHT_RATIO = 10  # by which the best match must outweigh every alternative
ALIAS_WEIGHT = 0.1  # for a foreign or former name, such as York for Toronto
SAME_TOWN_KM = 10  # homonyms within this distance are a town and its district
MIN_UNQUALIFIED_POPULATION = 2000  # a smaller town needs a state or country: the gazetteer lacks most of its homonyms
MIN_CITY_POPULATION = 250_000  # a smaller town loses to a state or country of the same name
MAX_WORDS = 16
MAX_PREFIX_MATCHES = 2000
TOWN_CACHE_SIZE = 2**14
MIN_SIGN_ERROR_KM = 50  # coordinates this near to their town are accepted, whatever their signs
MAX_TOWN_DISTANCE_KM = 100  # between a town and the coordinates in the same row

_SEPARATORS = re.compile(r"[,;()/]")


class TownQuery(NamedTuple):
    """One split of a text into a town name and its enclosing regions."""

    name: str
    region_codes: list[set[str]]  # the candidate codes of each region

    def is_compatible(self, town: Town) -> bool:
        """The gazetteer has no level below the state, so a county or department matches its whole state."""
        return all(
            any(f"{code}.".startswith(f"{town.code}.") or code == town.code[:2] for code in codes)
            for codes in self.region_codes
        )

    def is_exact_match(self, town: Town) -> bool:
        return all(town.code in codes or town.code[:2] in codes for codes in self.region_codes)


def find_town(text: str) -> Town:
    """Return the town that `text` identifies. Raise BirthFieldError if it is unknown or ambiguous."""
    result = _resolve_town(text)
    if isinstance(result, BirthFieldError):
        raise BirthFieldError(result.code, result.reason, str(result))  # a copy, since the original is cached
    return result


def try_find_town(text: str) -> Town | None:
    """Like `find_town`, but return None instead of raising."""
    result = _resolve_town(text)
    return None if isinstance(result, BirthFieldError) else result


def is_town(text: str) -> bool:
    return any(find_towns_by_key(query.name) for query in _iter_queries(text))


def search_towns(text: str, limit: int) -> list[Town]:
    """Return up to `limit` towns that match `text` exactly or by prefix, best first."""
    scores: dict[Town, float] = {}
    for query in _iter_queries(text, allow_prefix=True):
        if len(query.name) < 2:
            continue
        prefix_matches = islice(iter_towns_by_prefix(query.name), MAX_PREFIX_MATCHES)
        for matches, boost in ((find_towns_by_key(query.name), 20), (prefix_matches, 1)):
            for match in matches:
                if query.is_compatible(match.town):
                    scores[match.town] = max(scores.get(match.town, 0), boost * _score_match(match))
    return sorted(scores, key=scores.__getitem__, reverse=True)[:limit]


def _measure_distance_km(town: Town, latitude: float, longitude: float) -> float:
    """Use the equirectangular approximation, which is accurate for short distances."""
    longitude_difference = (town.longitude - longitude + 180) % 360 - 180
    return 111 * hypot(town.latitude - latitude, longitude_difference * cos(radians(latitude)))


def find_error_by_town(town: Town, latitude: float, longitude: float) -> CoordinateError | None:
    """Return a correction of the coordinates that is at `town`, and at least ten times as near to it as they are."""
    distance = _measure_distance_km(town, latitude, longitude)
    if distance < MIN_SIGN_ERROR_KM:
        return None
    limit = min(distance / 10, MAX_TOWN_DISTANCE_KM)
    return find_coordinate_error(latitude, longitude, lambda *corrected: _measure_distance_km(town, *corrected) < limit)


def check_town_distance(place: str, latitude: float, longitude: float) -> None:
    """Raise if the town is far from the coordinates. An unknown or ambiguous town is not checked."""
    town = try_find_town(place)
    if town and _measure_distance_km(town, latitude, longitude) > MAX_TOWN_DISTANCE_KM:
        message = f"{town.full_name} is at {town.latitude:.2f}, {town.longitude:.2f}, far from the coordinates"
        error = find_error_by_town(town, latitude, longitude)
        message += f". {error.advice if error else 'Give either the town or the coordinates'}"
        raise BirthFieldError("inconsistent_birth", "the town contradicts the coordinates", message, "place")


def _score_match(match: TownMatch) -> float:
    return max(match.town.population, 500) * (1 if match.is_primary else ALIAS_WEIGHT)


@lru_cache(maxsize=TOWN_CACHE_SIZE)
def _resolve_town(text: str) -> Town | BirthFieldError:
    for query in _iter_queries(text):
        matches = [match for match in find_towns_by_key(query.name) if query.is_compatible(match.town)]
        if not matches:
            continue
        best, *others = sorted(matches, key=_score_match, reverse=True)
        coordinates = best.town.latitude, best.town.longitude
        alternatives = [other for other in others if _measure_distance_km(other.town, *coordinates) > SAME_TOWN_KM]
        if _is_region(query, best.town):
            message = "that is a state or a country. Name the town and its state, or give coordinates"
            return BirthFieldError("unknown_town", "no town", message)
        if not query.region_codes and best.town.population < MIN_UNQUALIFIED_POPULATION and not alternatives:
            message = f"that may be {_format_towns([best.town])}, or a smaller town. Add the state or country"
            return BirthFieldError("ambiguous_town", "several towns of that name", message)
        is_dominant = not alternatives or _score_match(best) >= MIN_WEIGHT_RATIO * _score_match(alternatives[0])
        if not alternatives or (
            is_dominant and query.is_exact_match(best.town) and not _has_us_reading(query, best, alternatives)
        ):
            return best.town
        towns = _format_towns([match.town for match in (best, *alternatives)])
        same_state = all(alternative.town.code == best.town.code for alternative in alternatives)
        advice = "Give the coordinates" if same_state else "Add the state or country, or give coordinates"
        return BirthFieldError("ambiguous_town", "several towns of that name", f"that may be {towns}. {advice}")
    homonyms = [match.town for match in find_towns_by_key(normalize_name(_SEPARATORS.split(text)[0]))]
    if homonyms:
        message = f"that state or country has no such town; other matches are {_format_towns(homonyms)}"
        return BirthFieldError("unknown_town", "unknown town", f"{message}. Name one of these, or give coordinates")
    message = "no town of 500 people or more has that name. Check the spelling, or give coordinates"
    return BirthFieldError("unknown_town", "unknown town", message)


def _has_us_reading(query: TownQuery, best: TownMatch, alternatives: list[TownMatch]) -> bool:
    """Return whether a code that selects `best` abroad is also the US state of a namesake, as IN is in "Salem, IN"."""
    namesakes = [
        town for town, is_primary in alternatives if is_primary and town.population >= MIN_UNQUALIFIED_POPULATION
    ]
    is_abroad = bool(query.region_codes) and not best.town.code.startswith("US.")
    return is_abroad and any(town.code.startswith("US.") for town in namesakes)


def _is_region(query: TownQuery, town: Town) -> bool:
    """Return whether the name more likely means a state or country than `town`, which lies outside it."""
    codes = {code for code in load_regions().codes.get(query.name, ()) if code.count(".") < 2}
    if town.population >= MIN_CITY_POPULATION or town.code in codes or town.code[:2] in codes:
        return False
    return any(query.is_exact_match(town._replace(code=code)) for code in codes)


def _format_towns(towns: list[Town], limit: int = 5) -> str:
    suffix = f"; or {len(towns) - limit} more" if len(towns) > limit else ""
    return "; ".join(f"{town.full_name} ({town.latitude:.2f}, {town.longitude:.2f})" for town in towns[:limit]) + suffix


def _iter_queries(text: str, allow_prefix: bool = False) -> Iterator[TownQuery]:
    """Yield splits by descending name length: "New York" precedes "New" in "York". Regions need no commas."""
    words = normalize_name(text).split()
    if len(words) > MAX_WORDS:
        return
    max_name_words = len(normalize_name(text.partition(",")[0]).split())
    for word_count in range(max_name_words, 0, -1):
        region_codes = _parse_regions(tuple(words[word_count:]), allow_prefix)
        if region_codes is not None:
            yield TownQuery(" ".join(words[:word_count]), region_codes)


@lru_cache(maxsize=1024)
def _parse_regions(words: tuple[str, ...], allow_prefix: bool) -> list[set[str]] | None:
    """Parse `words` as consecutive region names, or return None. With `allow_prefix`, the last may be incomplete."""
    if not words:
        return []
    codes_by_key = load_regions().codes
    for word_count in range(len(words), 0, -1):
        key = " ".join(words[:word_count])
        codes = codes_by_key.get(key, set())
        if not codes and allow_prefix and word_count == len(words):
            codes = {code for name, name_codes in codes_by_key.items() if name.startswith(key) for code in name_codes}
        if codes and (remainder := _parse_regions(words[word_count:], allow_prefix)) is not None:
            return [codes, *remainder]
    return None
