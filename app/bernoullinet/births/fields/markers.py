"""Lower-case marker values that qualify a time or coordinate from a separate column."""

HALF_DAY_SECONDS = 12 * 3600


def _expand_keys(mapping: dict[str, int]) -> dict[str, int]:
    return {word: value for words, value in mapping.items() for word in words.split("|")}


AM_PM = _expand_keys(
    {
        "am|am.|a.m.|a.m|a. m.|a|morning|vormittag|vormittags|vorm.|morgens|matin|mañana|manhã|mattina": 0,
        "午前|上午|오전": 0,
        "pm|pm.|p.m.|p.m|p. m.|p|afternoon|evening|nachmittag|nachmittags|nachm.|abends": HALF_DAY_SECONDS,
        "après-midi|soir|tarde|pomeriggio|sera|午後|下午|오후": HALF_DAY_SECONDS,
    }
)
NORTH_SOUTH = _expand_keys(
    {"n|north|northern|nord|nördlich|norte|+": 1, "s|south|southern|sud|süd|südlich|sur|sul": -1}
)
EAST_WEST = _expand_keys(
    {"e|east|eastern|est|este|leste|ost|östlich|+": 1, "w|west|western|westlich|ouest|oeste|ovest": -1}
)
YES_NO = _expand_keys({"1|1.0|yes|y|true|t|x|on|ja|j|oui|si|sí|sì|sim|✓": 1, "0|0.0|no|n|false|f|off|nein|non": 0})
DST_WORDS = _expand_keys(
    {
        "dst|daylight|daylight saving|daylight savings|daylight time|summer|summer time|sommerzeit|war|war time": 3600,
        "std|standard|standard time|winter|winter time|normalzeit|winterzeit": 0,
    }
)
DST_SECONDS = (
    {word: 3600 * flag for word, flag in YES_NO.items()}
    | DST_WORDS
    | _expand_keys({"0:00|00:00|00:00:00|+00:00": 0, "0.5|0,5|0:30|00:30|30": 1800, "2|2.0|2:00|02:00|120": 7200})
    | _expand_keys({"1,0|1.00|+1|1h|+1h|1:00|01:00|01:00:00|+1:00|+01:00|60|3600": 3600})
)
IS_JULIAN = _expand_keys({"gregorian|g|new style|ns|n.s.": 0, "julian|j|old style|os|o.s.": 1})
