"""The same births in any column layout yield the same UTC times and coordinates, or an error, never other values."""

import csv
import datetime as dt
import io
import random
import re
from collections import Counter
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from bernoullinet.births.detection import require_births
from bernoullinet.births.user_files import read_table
from bernoullinet.errors import InvalidInput
from bernoullinet.settings.births import BirthOptions

UNRECOGNIZED_HEADERS = ["Feld", "col", "x", "Q", "var", "kenttä", "item"]
# Under an unrecognized header these columns are unused, and the other columns still form a valid birth.
MODIFIER_HEADERS = re.compile(r"AM/PM|minute|dst|DST|N/S|E/W|lat_min|lon_min|state")


class Birthplace(NamedTuple):
    town: str
    region: str
    latitude: float
    longitude: float
    zone: str


BIRTHPLACES = [
    Birthplace("Chicago", "Illinois", 41.85, -87.65, "America/Chicago"),
    Birthplace("Paris", "Texas", 33.6667, -95.55, "America/Chicago"),
    Birthplace("London", "Ontario", 42.9833, -81.2333, "America/Toronto"),
    Birthplace("Sydney", "NSW", -33.8667, 151.2, "Australia/Sydney"),
    Birthplace("São Paulo", "Brazil", -23.55, -46.6333, "America/Sao_Paulo"),
    Birthplace("Mumbai", "Maharashtra", 19.0667, 72.8833, "Asia/Kolkata"),
    Birthplace("Lyon", "France", 45.75, 4.85, "Europe/Paris"),
    Birthplace("Leeds", "England", 53.8, -1.55, "Europe/London"),
]


class Person(NamedTuple):
    born: dt.datetime
    birthplace: Birthplace


def make_person(rng):
    birthplace = rng.choice(BIRTHPLACES)
    local_time = dt.datetime(1972, 1, 1, 4) + dt.timedelta(days=rng.randrange(15_000), minutes=rng.randrange(19 * 60))
    return Person(local_time.replace(tzinfo=ZoneInfo(birthplace.zone)), birthplace)


def to_hours(duration):
    return duration.total_seconds() / 3600


def make_local_formatter(pattern):
    return lambda person: person.born.strftime(pattern)


def make_utc_formatter(pattern):
    return lambda person: person.born.astimezone(dt.UTC).strftime(pattern)


def format_atlas(degrees, hemispheres):
    whole_degrees, minutes = divmod(round(abs(degrees) * 60), 60)
    return f"{whole_degrees}{hemispheres[degrees < 0]}{minutes:02}"


def make_sexagesimal_formatter(part, index):
    return lambda person: divmod(round(abs(getattr(person.birthplace, part)) * 60), 60)[index]


# A layout is a list of columns. A column is (recognized headers separated by "|", cell formatter).
DATE = ("date|Birthday|Date of birth|Geburtsdatum|DOB", make_local_formatter("%Y-%m-%d"))
TIME = ("time|Hour|Birth time (local)|Uhrzeit|heure de naissance", make_local_formatter("%H:%M"))
MERIDIEM = ("AM/PM|ampm|Meridiem", make_local_formatter("%p"))
DATES = [
    [DATE],
    [("date|born", make_local_formatter("%d %B %Y"))],
    [
        ("year|Jahr|birth_year", make_local_formatter("%Y")),
        ("month|Monat", make_local_formatter("%m")),
        ("day|Tag", make_local_formatter("%d")),
    ],
    [
        ("day", make_local_formatter("%d")),
        ("month|mon", make_local_formatter("%b")),
        ("year|yr", make_local_formatter("%Y")),
    ],
]
TIMES = [
    [TIME],
    [("time|tob", make_local_formatter("%I:%M %p"))],
    [("time|Time of birth", make_local_formatter("%I:%M")), MERIDIEM],
    [("time", make_local_formatter("%I:%M")), ("AM/PM", lambda person: "AP"[person.born.hour >= 12])],
    [("hour|hh|Stunde", make_local_formatter("%H")), ("minute|min", make_local_formatter("%M"))],
    [("hour", make_local_formatter("%I")), ("minute", make_local_formatter("%M")), MERIDIEM],
]
STANDARD_OFFSET = ("zone|tz|UTC offset|GMT", lambda person: to_hours(person.born.utcoffset() - person.born.dst()))
ZONES = [
    [],
    [("zone|tz_str|Time zone|Zeitzone", lambda person: person.birthplace.zone)],
    [("offset|utc_offset|TZO", lambda person: person.born.isoformat()[-6:])],
    [STANDARD_OFFSET, ("dst|dst_hour|Sommerzeit", lambda person: int(to_hours(person.born.dst())))],
    [STANDARD_OFFSET, ("DST?|is_dst|Daylight saving", lambda person: "yes" if person.born.dst() else "no")],
    [("tz", lambda person: to_hours(person.born.utcoffset())), ("dst", lambda person: bool(person.born.dst()))],
]
TIMESTAMPS = [
    [("datetime|born|timestamp", make_local_formatter("%Y-%m-%d %H:%M"))],
    [("datetime|date", lambda person: person.born.isoformat())],
    [("utc|Date (UT)|birth_utc", make_utc_formatter("%Y-%m-%dT%H:%M:%SZ"))],
]
NORTH = ("N/S|lat_dir|Hemisphere", lambda person: "NS"[person.birthplace.latitude < 0])
EAST = ("E/W|lon_dir|Longitude ref", lambda person: "EW"[person.birthplace.longitude < 0])
PLACES = [
    [
        ("latitude|Lat|Breite", lambda person: person.birthplace.latitude),
        ("lng|Long", lambda person: person.birthplace.longitude),
    ],
    [
        ("lat", lambda person: abs(person.birthplace.latitude)),
        NORTH,
        ("lon", lambda person: abs(person.birthplace.longitude)),
        EAST,
    ],
    [
        ("lat_deg", make_sexagesimal_formatter("latitude", 0)),
        ("lat_min", make_sexagesimal_formatter("latitude", 1)),
        NORTH,
        ("lon_deg", make_sexagesimal_formatter("longitude", 0)),
        ("lon_min", make_sexagesimal_formatter("longitude", 1)),
        EAST,
    ],
    [("Coordinates|location|lat/lon", lambda person: f"{person.birthplace.latitude}, {person.birthplace.longitude}")],
    [("lon_lat|LngLat", lambda person: f"{person.birthplace.longitude} {person.birthplace.latitude}")],
    [
        (
            "coords",
            lambda person: (
                f"{format_atlas(person.birthplace.latitude, 'NS')} {format_atlas(person.birthplace.longitude, 'EW')}"
            ),
        )
    ],
    [("geometry", lambda person: f"POINT({person.birthplace.longitude} {person.birthplace.latitude})")],
    [("place|town|Birthplace|Geburtsort", lambda person: f"{person.birthplace.town}, {person.birthplace.region}")],
    [
        ("city|Born in", lambda person: person.birthplace.town),
        ("state|Country|Province", lambda person: person.birthplace.region),
    ],
]
UNIVERSAL_PAIR = [
    ("Date (UTC)|utc_date", make_utc_formatter("%Y-%m-%d")),
    ("Time (UTC)|UT|time_gmt", make_utc_formatter("%H:%M")),
]
UNRELATED_COLUMNS = [("name", lambda person: "Ann"), ("sex", lambda person: "f"), ("height", lambda person: 170)]


def make_layout(rng):
    split_columns = rng.choice(DATES) + rng.choice(TIMES) + rng.choice(ZONES)
    (time_columns,) = rng.choices([split_columns, rng.choice(TIMESTAMPS), UNIVERSAL_PAIR], [8, 1, 1])
    groups = [time_columns, rng.choice(PLACES), *([column] for column in rng.sample(UNRELATED_COLUMNS, 2))]
    rng.shuffle(groups)
    return [column for group in groups for column in group]


def format_csv(people, layout, rng, unrecognized_count):
    headers = [rng.choice(names.split("|")) for names, _ in layout]
    candidates = [column for column, (names, _) in enumerate(layout) if not MODIFIER_HEADERS.match(names)]
    for column in rng.sample(candidates, min(unrecognized_count, len(candidates))):
        headers[column] = f"{rng.choice(UNRECOGNIZED_HEADERS)}{column + 3}"
    text = io.StringIO()
    csv.writer(text).writerows([headers, *([cell(person) for _, cell in layout] for person in people)])
    return text.getvalue()


def iter_aaf_lines(people):
    for born, birthplace in people:
        standard = to_hours(born.utcoffset() - born.dst())
        zone = format_atlas(standard, ("he", "hw"))
        yield f"#A93:Doe,Ann,f,{born.day}.{born.month}.{born.year},{born:%H:%M},{birthplace.town},{birthplace.region}\n"
        if born.minute % 3:
            latitude, longitude = format_atlas(birthplace.latitude, "ns"), format_atlas(birthplace.longitude, "ew")
            yield f"#B93:*,{latitude},{longitude},{zone},{to_hours(born.dst()):.0f}\n"


def verify_births(text, people):
    """Assert that every valid row matches `people`, and return whether all rows were valid."""
    table = read_table(io.BytesIO(text.encode()))
    (batch,) = table
    try:
        births, valid_mask = require_births(table, BirthOptions()).read_batch(batch, drop=True)
    except InvalidInput:
        return False
    expected = np.array(
        [
            [born.timestamp() / 86400 + 2440587.5, birthplace.latitude, birthplace.longitude]
            for born, birthplace in people
        ]
    )
    assert (np.abs(births[:, :3] - expected)[valid_mask] < [1e-5, 0.02, 0.02]).all(), text
    return valid_mask.all()


@pytest.mark.parametrize("unrecognized_count", [0, 1, 2])
def test_every_layout_yields_same_births_or_an_error(unrecognized_count):
    rng = random.Random(unrecognized_count)
    outcomes = Counter()
    for _ in range(150):
        people = [make_person(rng) for _ in range(rng.choice([1, 3, 12]))]
        text = format_csv(people, make_layout(rng), rng, unrecognized_count)
        is_valid = verify_births(text, people)
        assert is_valid or unrecognized_count, text
        outcomes[is_valid] += 1
    assert outcomes[True] > 10


def test_aaf_yields_same_births():
    rng = random.Random(0)
    people = [make_person(rng) for _ in range(100)]
    assert verify_births("".join(iter_aaf_lines(people)), people)
