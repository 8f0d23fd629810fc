"""Settings for parsing births and computing their features."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from bernoullinet.settings.base import CommaSeparated, Options

HouseSystem = Literal["regiomontanus", "placidus", "porphyry", "equal", "whole_sign"]
Zodiac = Literal["tropical", "lahiri", "fagan_bradley"]
BirthTimes = Literal["known", "unknown"]
Calendar = Literal["gregorian", "julian"]
DateOrder = Literal["day_first", "month_first"]
Rating = Literal["AA", "A", "B", "C", "DD", "X", "XX"]
NatalGroup = Literal["longitudes", "signs", "house_positions", "houses", "sectors", "speeds", "aspects"]
EventGroup = Literal["transits", "transits_to_angles", "solar_return", "lunar_return", "directions"]
GroupName = Literal[NatalGroup, EventGroup]

HOUSE_SYSTEMS: tuple[HouseSystem, ...] = get_args(HouseSystem)
BODIES = ("sun", "moon", "mercury", "venus", "mars", "jupiter", "saturn", "uranus", "neptune", "pluto")
RECIPE_VERSION = 1
DEFAULT_GROUPS: dict[str, tuple[GroupName, ...]] = {
    "natal": ("longitudes", "signs", "house_positions", "sectors", "speeds", "aspects"),
    "event": ("transits", "solar_return", "lunar_return", "directions"),
}
DATE_ONLY_GROUPS: tuple[GroupName, ...] = ("longitudes", "signs", "speeds", "aspects", "transits")  # need no birth time


def _join_alternatives(value: object) -> object:
    return "|".join(map(str, value)) if isinstance(value, list | tuple) else value


Alternatives = Annotated[str, BeforeValidator(_join_alternatives)]  # a |-separated string, or a list


def _parse_digits(value: object) -> object:
    return int(value) if value in ("12", "36") else value


SectorCount = Annotated[Literal[12, 36], BeforeValidator(_parse_digits)]  # forms and flags send it as text
Orb = Annotated[float, Field(ge=0, le=30)]


class Orbs(Options):
    """Each planet's orb in degrees, from 0 to 30. A pair's orb is the mean of its two, and an angle's own is 0."""

    sun: Orb = 18.0
    moon: Orb = 12.0
    mercury: Orb = 8.0
    venus: Orb = 13.0
    mars: Orb = 6.5
    jupiter: Orb = 8.0
    saturn: Orb = 7.0
    uranus: Orb = 5.0
    neptune: Orb = 5.0
    pluto: Orb = 5.0


class Recipe(Options):
    """How a model's features are computed from a birth. `groups` is the setting `feature_groups`, and `name` is
    `recipe`."""

    name: Literal["natal", "event"]
    version: int = Field(RECIPE_VERSION, ge=1)
    groups: tuple[GroupName, ...] = ()
    """The feature groups. If empty, the recipe's default groups are used."""
    houses: HouseSystem = "regiomontanus"
    outer_planets: bool = False
    zodiac: Zodiac = "tropical"
    birth_times: BirthTimes = "known"
    orbs: Orbs | None = None
    """The orbs of aspects and transits. Null for the defaults."""
    sector_count: SectorCount = 12
    """The number of sectors that features such as mars_sector_4 are numbered by."""

    @model_validator(mode="after")
    def _resolve_groups(self) -> Self:
        groups = self.groups or DEFAULT_GROUPS[self.name]
        timed_groups = [group for group in groups if group not in DATE_ONLY_GROUPS]
        if self.birth_times == "unknown" and timed_groups:
            if self.groups:
                hint = f"with birth_times=unknown, use any of {', '.join(DATE_ONLY_GROUPS)}"
                raise ValueError(f"the feature group {timed_groups[0]} needs the time of birth; {hint}")
            groups = tuple(group for group in groups if group in DATE_ONLY_GROUPS)
        event_groups = [group for group in groups if group in get_args(EventGroup)]
        if self.name == "natal" and event_groups:
            raise ValueError(f"the feature group {event_groups[0]} needs an event_date with each birth")
        if self.name == "event" and not event_groups:
            raise ValueError(f"the event recipe needs one of the feature groups {', '.join(get_args(EventGroup))}")
        # Sort into canonical order, so that recipes with the same groups compare equal.
        object.__setattr__(self, "groups", tuple(group for group in get_args(GroupName) if group in groups))
        if self.orbs is not None and self.orbs == Orbs():
            object.__setattr__(self, "orbs", None)
        return self


class Birth(Options):
    """A time and a place of birth. Give `utc`, or `date` and `time`; and `place`, or `latitude` and `longitude`."""

    utc: str | None = None
    """The date and time in Universal Time, such as 1924-04-24T19:00:00Z."""
    date: str | None = None
    """The local date, from 1600 to 2200, such as 1924-04-24, 24/04/1924 or 24 Apr 1924."""
    time: str | None = None
    """The local time, such as 20:00, 8:00 pm or 20h00."""
    zone: str | float | None = None
    """An IANA name, an offset such as +01:00, or LMT. By default it is derived from the coordinates."""
    calendar: Calendar | None = None
    """The calendar of the dates. The default is gregorian, at any date."""
    place: str | None = None
    """A town, with its state or country if the name is ambiguous, such as Toronto, Ontario."""
    latitude: float | str | None = None
    """Degrees north, or text such as 47n11 or 47°11'33"N."""
    longitude: float | str | None = None
    """Degrees east, or text such as 20e12."""
    event_date: str | None = None
    """The date of an event in this person's life. Its chart is cast for 12:00 UT."""
    event_calendar: Calendar | None = None
    """The calendar of event_date, if it differs from the birth's."""
    observed_from: str | None = None
    """The first date on which the event would have been recorded. The default is the birth, or a forecast's start."""
    observed_until: str | None = None
    """The last date on which the event would have been recorded. With it, training gives a hazard model."""


class LocalTimeOptions(Options):
    """Local time. These are the defaults for births that do not give their own."""

    zone: str | None = None
    """The time zone of births without one: an IANA name, an offset such as +01:00, LMT, or auto for the place's."""
    calendar: Calendar | None = None
    """The calendar of births without one. The default is gregorian."""
    date_order: DateOrder | None = None
    """The order of day and month in dates such as 01/02/1950, if the column's values do not determine it."""


class BirthOptions(LocalTimeOptions):
    """Birth columns. These apply in both training and prediction."""

    utc_column: str | None = None
    """The column that holds the date and time of birth in Universal Time."""
    date_column: str | None = None
    """The column that holds the local date of birth, alone or with the time."""
    time_column: str | None = None
    """The column that holds the local time of birth."""
    zone_column: str | None = None
    """The column that holds the time zone or offset."""
    latitude_column: str | None = None
    """The column that holds the birthplace's latitude."""
    longitude_column: str | None = None
    """The column that holds the birthplace's longitude."""
    place_column: str | None = None
    """The column that holds the town of birth."""
    event_date_column: str | None = None
    """The column that holds the date of an event."""
    ignore: Annotated[tuple[str, ...], CommaSeparated] = ()
    """Columns to exclude."""
    adb_category: Alternatives | None = None
    """Astro-Databank XML: the category of the positive class, by id or the start of its path, such as 'Vocation : Law'.
    Separate several with |. With adb_event, it selects the people whose events are read."""
    adb_event: Alternatives | None = None
    """Astro-Databank XML: the fully dated events to read, such as 'Relationship : Marriage', separated by |."""
    min_rodden_rating: Rating | None = None
    """Astro-Databank XML: exclude entries whose Rodden rating is worse than this. The default is DD."""


class RecipeOptions(Options):
    """Chart features."""

    recipe: Literal["natal", "event", "none"] | None = None
    """The chart features, or none for an ordinary table. For births, the default is natal, or event with event_date."""
    feature_groups: Annotated[tuple[GroupName, ...], CommaSeparated] | None = Field(None, min_length=1)
    """The groups of chart features to use instead of the recipe's defaults."""
    houses: HouseSystem = "regiomontanus"
    """The house system. placidus works only up to 66.5 degrees of latitude."""
    outer_planets: bool = False
    """Add Uranus, Neptune and Pluto to the signs, houses, sectors, aspects, transits and returns."""
    zodiac: Zodiac = "tropical"
    """The zodiac. lahiri, which Vedic astrology uses, and fagan_bradley are sidereal."""
    birth_times: BirthTimes = "known"
    """With unknown, every row is cast for local mean noon, so that having a time cannot reveal the label. Only
    longitudes, signs, speeds, aspects and transits remain, without the angles. The Moon has a sign only on the days
    when its sign does not change."""
    orbs: Orbs | None = None
    """Orbs in degrees by planet, such as {"mars": 3}, for aspects and transits. Other planets keep their defaults."""
    sector_count: SectorCount = 12
    """The number of Gauquelin sectors. With 12, each is three of the 36 that charts show."""
