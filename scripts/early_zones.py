"""Write early_zones.json: the offsets before 1970 of the zones that the tzdata package merges into others.

    python scripts/early_zones.py /usr/share/zoneinfo

The directory must hold the tz database (public domain) built with PACKRATDATA=backzone, as Debian's is.
"""

import json
import sys
from importlib.resources import files
from pathlib import Path
from zoneinfo._common import load_data

TARGET = Path(__file__).parents[1] / "app/bernoullinet/births/timezones/early_zones.json"


def parse_links(source: str) -> set[str]:
    return {line.split()[2] for line in source.splitlines() if line.startswith("L ")}


def read_history(path: Path) -> dict[str, list[object]]:
    """`offsets` has one entry more than `changes`: seconds east of Greenwich, and 1 for local mean time."""
    with path.open("rb") as file:
        type_indices, transitions, offsets, _, abbreviations, _ = load_data(file)
    early = [
        (transition, type_index)
        for transition, type_index in zip(transitions, type_indices, strict=True)
        if transition < 0
    ]
    return {
        "changes": [transition for transition, _ in early],
        "offsets": [
            [offsets[type_index], int(abbreviations[type_index] == "LMT")]
            for type_index in [0, *(type_index for _, type_index in early)]
        ],
    }


def main(directory: Path) -> None:
    source = (directory / "tzdata.zi").read_text("utf-8")
    if "backzone" not in source[:200]:
        sys.exit(f"{directory} was built without backzone")
    backzone_links, merged = (
        parse_links(source),
        parse_links(files("tzdata").joinpath("zoneinfo/tzdata.zi").read_text("utf-8")),
    )
    names = [name for name in sorted(merged) if name not in backzone_links and "/" in name]
    zones = [f'"{name}": {json.dumps(read_history(directory / name))}' for name in names]
    head = f'"tz_version": "{source.split()[2]}"'
    TARGET.write_text("{\n" + head + ',\n"zones": {\n' + ",\n".join(zones) + "\n}}\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
