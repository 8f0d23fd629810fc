"""Parses a column name into concepts, independently of language, word order and punctuation."""

import re
from functools import lru_cache
from typing import NamedTuple

from bernoullinet.births.geocoding.regions import normalize_name

# Concepts and their synonyms. Compound words such as birthdate are split first.
_CONCEPT_WORDS = {
    "": "of at in the de du di del der is local civil clock str string text value name code iana olson flag deg degree "
    "degrees decimal dec geo gps 24 12 iso 8601 locale lokal or what when where was were you your abbr "
    "abbrev abbreviation",
    "birth": "birth born natal geburt geburts geboren naissance nacimiento nascita nascimento geboorte",
    "birth date": "dob bdate",
    "birth time": "tob btime",
    "birth place": "pob",
    "date": "date datum fecha data",
    "time": "time timestamp zeit uhrzeit tijd orario horario",
    "year": "year y yr yyyy jahr annee ano anno jaar",
    "month": "month m mm mon mo monat mois mes mese maand",
    "day": "day d dd tag jour dia giorno dag",
    "hour": "hour hours hr hrs hh h stunde heure hora ora uur",
    "minute": "minute minutes min mins mi mn minuten minuto minuti",
    "second": "second seconds sec secs ss sekunde seconde",
    "ampm": "ampm am pm meridiem",
    "utc": "utc ut tu gmt universal zulu",
    "time utc": "weltzeit",
    "zone": "zone zona horaria tz tzo tzid offset zeitverschiebung decalage fuseau horaire huso fuso",
    "daylight": "dst daylight saving savings summer sommer",
    "calendar": "calendar cal kalender calendrier calendario",
    "latitude": "latitude lat breite breitengrad latitud latitudine",
    "longitude": "longitude lon long lng lg lange laenge langengrad longitud longitudine",
    "coordinates": "coordinates coordinate coords coord koordinaten coordonnees coordenadas position geometry",
    "side": "hemisphere hemispheres hemi hem dir direction ref sign ns ew",
    "place": "place town city location locality municipality ort stadt lieu ville commune lugar ciudad luogo citta",
    "county": "county department departement district",
    "state": "state st province prov region bundesland canton provincia estado",
    "country": "country nation land pays pais paese",
    "known": "known accurate bekannt connue conocida",
    "unknown": "unknown missing unbekannt inconnue desconocida",
    "time unknown": "notime untimed",
    "event": "event",
}  # fmt: skip
_WORD_CONCEPTS = {
    word: frozenset(concepts.split()) for concepts, words in _CONCEPT_WORDS.items() for word in words.split()
}
# These count only beside another known word, as in summer_time, lat_dir and utc_offset.
_WEAK_WORDS = re.compile(r"s[ou]mmer|savings?|dir|direction|ref|sign|offset|[ap]m")
_COMPOUND_PARTS = frozenset(word for word in _WORD_CONCEPTS if len(word) > 2 or word in ("of", "tz", "ut"))

# A unit or format to strip. Those that change the meaning, such as (UTC) or (W), do not match.
_UNIT = re.compile(
    r"[(\[](?:[^\w]|\b(?:deg(?:rees)?|decimal|n|north|e|east|local|h|hours|24h?|iso|8601|yyyy|mm|dd|hh|ss)\b)*[)\]]"
    r"|(?<![a-z])(?:iso|alpha)[ _-]?[23]\b",
    re.IGNORECASE,
)
_HEMISPHERE_PAIR = re.compile(r"\b(?:n|north) (?:or )?(?:s|south)\b|\b(?:e|east) (?:or )?(?:w|west)\b|\bs n\b|\bw e\b")
_NEGATION = re.compile(r"\bno(?= (?:birth ?)?time\b)")  # elsewhere "no" usually abbreviates "number"
_WORD_BREAK = re.compile(r"_|(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z])(?=\d)")
_ZONE = re.compile(r"\b(?:(?:utc?|gmt) ?[-+] ?\d[\d:.]*|lmt|[ecmp][sd]?t|[cem]es?t|wet|mes?z|[bijk]st|ae[sd]t)(?!\w)")
_INVERTING_WORDS = {
    "latitude": frozenset({"s", "south", "sud", "sur", "sudl", "sudlich", "sudliche"}),
    "longitude": frozenset({"w", "west", "ouest", "oeste", "ovest", "westl", "westlich", "westliche"}),
}
_NEGATIVE = re.compile(r"neg|minus|[(\[].*[-\u2212]", re.IGNORECASE)  # Longitude (-W) uses the standard sign convention


class Header(NamedTuple):
    concepts: frozenset[str]  # without `birth`
    extra_words: frozenset[str]  # words with no concept, such as partner or 2
    names_birth: bool
    zone: str  # a time zone in the name, such as utc+1, or ""
    longitude_first: bool
    is_inverted: bool  # whether it names a coordinate with west or south positive


@lru_cache(maxsize=16_384)  # the maximum column count
def parse_header(name: str) -> Header:
    text = _UNIT.sub(" ", name[:100])
    zone_match = _ZONE.search(text.lower().replace("_", " "))
    if zone_match:
        text = text[: zone_match.start()] + text[zone_match.end() :]
    concepts: list[str] = []
    extra_words = set()
    words = _HEMISPHERE_PAIR.sub("ns", normalize_name(_WORD_BREAK.sub(" ", text)))
    words = "lon ew" if words == "e o" else words  # O is east in German and west in French, so its cells are rejected
    for word in _NEGATION.sub("unknown", words).split():
        parts = None if word == words and _WEAK_WORDS.fullmatch(word) and not zone_match else _split_compound(word)
        if parts is None:
            extra_words.add(word)
        else:
            concepts += [concept for part in parts for concept in _WORD_CONCEPTS[part]]
    coordinates = [concept for concept in concepts if concept in ("latitude", "longitude")]
    zone = zone_match[0] if zone_match else "utc" if "utc" in concepts else ""
    has_inverting_word = any(extra_words & _INVERTING_WORDS[coordinate] for coordinate in coordinates)
    is_inverted = has_inverting_word and not _NEGATIVE.search(text)
    longitude_first = coordinates[:1] == ["longitude"]
    return Header(
        frozenset(concepts) - {"birth"}, frozenset(extra_words), "birth" in concepts, zone, longitude_first, is_inverted
    )


@lru_cache(maxsize=1024)
def _split_compound(word: str) -> tuple[str, ...] | None:
    """Split `word` into known words, or return None."""
    if word in _WORD_CONCEPTS:
        return (word,)
    for index in range(len(word) - 2, 1, -1):
        prefix, suffix = word[:index], word[index:]
        can_split = prefix in _COMPOUND_PARTS and (len(suffix) > 2 or suffix in _COMPOUND_PARTS)
        if can_split and (parts := _split_compound(suffix)):
            return (prefix, *parts)
    return None
