"""Streaming reader for Astro-Databank's XML export."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NoReturn, get_args
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from bernoullinet.births.fields.coordinates import parse_latitude, parse_longitude
from bernoullinet.births.fields.dates import (
    UNIX_EPOCH_JD,
    BirthFieldError,
    check_year_range,
    format_utc,
    to_epoch_day,
)
from bernoullinet.births.formats.entries import wrap_entries
from bernoullinet.errors import InvalidInput, MalformedInputError, quote_value
from bernoullinet.settings.births import BirthOptions, Rating
from bernoullinet.settings.reading import ReadOptions
from bernoullinet.tables.source import Source
from bernoullinet.tables.table import Table

COLUMNS = ["adb_id", "name", "gender", "utc", "latitude", "longitude"]
ROOT_TAG = "astrodatabank_export"
RATINGS: tuple[str, ...] = get_args(Rating)
MAX_XML_DEPTH = 100


def read_export(source: Source, read_options: ReadOptions) -> Table:
    """Return one row per person, or per `adb_event`. `adb_category` labels the people, or filters the events."""
    options = read_options if isinstance(read_options, BirthOptions) else BirthOptions()
    extra_columns = ["event_date"] if options.adb_event else ["label"] if options.adb_category else []
    category, event = _Selector("adb_category", options.adb_category), _Selector("adb_event", options.adb_event)
    rows, entry_count, skipped_entries, skipped_events = [], 0, Counter[str](), Counter[str]()
    for entry in _iter_entries(source):
        entry_count += 1
        categories = entry.iterfind("research_data/categories/category")
        in_category = any(category.match(item.get("cat_id", ""), item.text or "") for item in categories)
        events = entry.iterfind("research_data/events/event")
        selected_events = [item for item in events if event.match(item.get("evn_id", ""), item.get("sevcode", ""))]
        try:
            birth_jd, row = _parse_person(entry, options.min_rodden_rating or "DD")
            if extra_columns and entry.find("research_data") is None:
                _skip("no research data")
            if not options.adb_event:
                rows.append([*row, "yes" if in_category else "no"] if extra_columns else row)
            elif options.adb_category and not in_category:
                _skip("not in the category")
            else:
                rows += [[*row, date] for date in _parse_event_dates(selected_events, birth_jd, skipped_events)]
        except BirthFieldError as error:
            skipped_entries[error.reason] += 1
    category.check_matched()
    event.check_matched()
    table = wrap_entries(rows, COLUMNS + extra_columns, source.name, "astrodatabank", entry_count, skipped_entries)
    if options.adb_event:
        table.skipped_counts += skipped_events
        table.metadata["events_left_out"] = dict(skipped_events)
    return table


class _Selector:
    """Matches a category or event by id, path or path prefix, such as "Vocation : Law". | separates alternatives."""

    def __init__(self, option: str, query: str | None) -> None:
        self.option = option
        self.query = query
        self.alternatives = [part.strip() for part in (query or "").split("|") if part.strip()]
        self.matched: set[str] = set()
        self.examples: dict[str, None] = {}

    def match(self, item_id: str, name: str) -> bool:
        if not self.query:
            return False
        if len(self.examples) < 5:
            self.examples[name] = None
        is_event = self.option == "adb_event"
        matches = [term for term in self.alternatives if term == item_id or _has_path_prefix(name, term, is_event)]
        self.matched.update(matches)
        return bool(matches)

    def check_matched(self) -> None:
        unmatched = [term for term in self.alternatives if term not in self.matched]
        if unmatched:
            examples = f"names such as {', '.join(map(quote_value, self.examples))}" if self.examples else "none at all"
            message = f"{self.option}: no entry has {quote_value(unmatched[0])}; found {examples}"
            raise InvalidInput(message, field=self.option)


def _has_path_prefix(name: str, prefix: str, is_event: bool) -> bool:
    """Compare paths. An event may end in a cause: "Death" matches "Death by Accident", but not "Death of Mother"."""
    *levels, last_level = _split_path(prefix)
    path = _split_path(name)
    if path[: len(levels)] != levels or len(path) <= len(levels):
        return False
    level = path[len(levels)]
    suffixes = (" ",) if last_level.endswith((" by", " of")) else (",", " by ")
    return level == last_level or (is_event and level.startswith(tuple(last_level + suffix for suffix in suffixes)))


def _split_path(name: str) -> list[str]:
    return [" ".join(part.split()) for part in name.casefold().split(":")]


def _skip(reason: str) -> NoReturn:
    raise BirthFieldError("invalid_value", reason, reason)  # only `reason` is reported


def _read_attributes(element: Element, path: str) -> dict[str, str]:
    child = element.find(path)
    return {} if child is None else {name: value.strip().lower() for name, value in child.items()}


def _parse_person(entry: Element, min_rating: str) -> tuple[float, list[str]]:
    if _read_attributes(entry, "public_data/datatype").get("sdatatype") == "mundane":
        _skip("not a person")
    time = _read_attributes(entry, "public_data/bdata/sbtime")
    place = _read_attributes(entry, "public_data/bdata/place")
    if time.get("time_unknown", "no") not in ("", "no") or not time.get("jd_ut"):
        _skip("no birth time")
    rating = entry.findtext("public_data/roddenrating", "").strip().upper()
    if RATINGS.index(rating if rating in RATINGS else "XX") > RATINGS.index(min_rating):
        _skip(f"Rodden rating below {min_rating}")
    try:
        birth_jd = check_year_range(float(time["jd_ut"]))
    except ValueError:
        _skip("unreadable time")
    if not (place.get("slati") and place.get("slong")):
        _skip("no coordinates")
    return birth_jd, [
        entry.get("adb_id", ""),
        entry.findtext("public_data/name", "").strip(),
        _read_attributes(entry, "public_data/gender").get("csex", ""),
        format_utc(np.array([birth_jd]))[0],
        str(parse_latitude(place["slati"])),
        str(parse_longitude(place["slong"])),
    ]


def _parse_event_dates(events: list[Element], birth_jd: float, skip_counts: Counter[str]) -> list[str]:
    dates: dict[str, None] = {}
    for event in events:
        try:
            date = _parse_event_date(_read_attributes(event, "event_data/sbdate"), birth_jd)
            if date in dates:
                _skip("repeated event")
            dates[date] = None
        except BirthFieldError as error:
            skip_counts[error.reason] += 1
    return list(dates) or _skip("no usable date for the event" if events else "no such event")


def _parse_event_date(date: dict[str, str], birth_jd: float) -> str:
    try:
        year, month, day = (int(date.get(part) or 0) for part in ("iyear", "imonth", "iday"))
    except ValueError:
        _skip("unreadable date")
    if not (month and day):
        _skip("day or month unknown")
    epoch_day = to_epoch_day(year, month, day, julian=date.get("ccalendar") == "j")
    if check_year_range(UNIX_EPOCH_JD + epoch_day + 0.5) < birth_jd - 1:
        _skip("event before the birth")
    return str(np.datetime64(epoch_day, "D"))


def _iter_entries(source: Source) -> Iterator[Element]:
    """Hold only one chunk's entries at a time, so that memory use is independent of the file's size."""
    parser, builder = expat.ParserCreate(), TreeBuilder()
    stack, entries = list[Element](), list[Element]()

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        if not stack and tag != ROOT_TAG:
            message = f"expected Astro-Databank XML with the root element {ROOT_TAG}, found {quote_value(tag)}"
            raise InvalidInput(message, code="malformed_input")
        if len(stack) == MAX_XML_DEPTH:
            raise InvalidInput(f"XML nesting exceeds the maximum depth of {MAX_XML_DEPTH}", code="malformed_input")
        stack.append(builder.start(tag, attributes))

    def end_element(tag: str) -> None:
        builder.end(stack.pop().tag)
        if len(stack) == 1:
            entries.extend(stack[0].findall("adb_entry"))
            stack[0].clear()

    def reject_entity(name: str, *_: object) -> None:
        message = f"line {parser.CurrentLineNumber}: XML entities are not supported, found {quote_value(name)}"
        raise InvalidInput(message, code="malformed_input")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = parser.SkippedEntityHandler = reject_entity
    with source.open() as file:
        for chunk in chain(iter(partial(file.read, 2**20), b""), [b""]):
            try:
                parser.Parse(chunk, not chunk)
            except InvalidInput:
                raise
            except (expat.ExpatError, LookupError, ValueError) as error:  # the last two: a bad declared encoding
                raise MalformedInputError(f"cannot parse the XML: {error}") from None
            yield from entries
            entries.clear()
