"""Country and state codes, and place name normalization. scripts/regions.py generates regions.tsv."""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from importlib.resources import files
from typing import NamedTuple

_ASCII_LETTERS = {"ł": "l", "ø": "o", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"}
_ABBREVIATIONS = {"saint": "st", "sankt": "st", "sainte": "ste", "mount": "mt", "fort": "ft"}
_IGNORED_CHARACTERS = re.compile("[\u0300-\u036f'\u2019]")
_SEPARATORS = re.compile(r"[^\w\n]{2,}|[^\w\n ]")
_INITIALS = re.compile(r"\.(?<=\b\w\.)(?=\w\b)")  # the first period of D.C.
_ABBREVIABLE_WORD = re.compile(rf"\b(?:{'|'.join(_ABBREVIATIONS)})\b")


class Regions(NamedTuple):
    """A code identifies a country (FR), a state (FR.44) or a subdivision of a state (FR.44.67)."""

    names: dict[str, str]  # by code
    codes: dict[str, set[str]]  # by normalized name or alias


def normalize_names(names: list[str]) -> list[str]:
    """Remove case, accents and punctuation from single-line `names`, which are joined into one string for speed."""
    text = _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKD", "\n".join(names)).casefold())
    for letter, replacement in _ASCII_LETTERS.items():
        text = text.replace(letter, replacement)
    text = _SEPARATORS.sub(" ", _INITIALS.sub("", text))
    text = _ABBREVIABLE_WORD.sub(lambda match: _ABBREVIATIONS[match[0]], text)
    return [key.strip() for key in text.split("\n")]


def normalize_name(name: str) -> str:
    return normalize_names([name.replace("\n", " ")])[0]


@cache
def load_regions() -> Regions:
    regions = Regions({}, defaultdict(set))
    for line in files(__package__).joinpath("regions.tsv").read_text("utf-8").splitlines():
        code, name, aliases = line.split("\t")
        regions.names[code] = name
        for key in filter(None, normalize_names([name, *aliases.split("|")])):
            regions.codes[key].add(code)
    return regions._replace(codes=dict(regions.codes))
