"""`bernoullinet study`: tests one or more groups of births against chance."""

import argparse
import json
import textwrap
from collections.abc import Sequence
from itertools import groupby

from bernoullinet.cli.common.arguments import add_input_argument
from bernoullinet.cli.common.files import open_table
from bernoullinet.cli.common.flags import add_option_flags, parse_option_flags
from bernoullinet.cli.common.report_file import add_report_argument, write_report
from bernoullinet.reports.evidence import PlanetSectors, Study
from bernoullinet.reports.text import LINE_WIDTH, format_p_value, format_table
from bernoullinet.settings.training import StudySettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_argument(parser)
    parser.add_argument("--json", action="store_true", help="Print the result as JSON, with every sector's counts.")
    add_report_argument(parser)
    add_option_flags(parser, StudySettings)


def run(args: argparse.Namespace) -> None:
    from bernoullinet.evidence.study.reading import read_study_dataset
    from bernoullinet.evidence.study.result import run_study
    from bernoullinet.html_report import study_page

    settings = parse_option_flags(args, StudySettings)
    with open_table(args.file, settings) as table:
        dataset = read_study_dataset(table, settings)
    study = run_study(dataset, settings)
    print(json.dumps(study) if args.json else format_study(study))
    if args.report:
        write_report(args.report, study_page(study))


def format_study(study: Study) -> str:
    verdict = f"Verdict: {study['verdict'].replace('_', ' ')}\n{textwrap.fill(study['summary'], LINE_WIDTH)}"
    notes = dict.fromkeys(hypothesis["note"] for hypothesis in study["hypotheses"])
    warnings = [f"Warning: {text}" for text in study["warnings"]]
    texts = [*notes, study["cannot_test"], _format_untested_groups(study), *warnings]
    paragraphs = [textwrap.fill(text, LINE_WIDTH) for text in texts if text]
    return "\n\n".join(filter(None, [verdict, _format_hypotheses(study), _format_sectors(study), *paragraphs]))


def _format_hypotheses(study: Study) -> str:
    rows = [
        (
            hypothesis["group"],
            hypothesis["name"],
            f"{hypothesis['births']:,}",
            "" if hypothesis["observed"] is None else f"{hypothesis['observed']:,}",
            "" if hypothesis["expected"] is None else f"{hypothesis['expected']:,.1f}",
            format_p_value(hypothesis["p_value"]),
            hypothesis["verdict"].replace("_", " "),
        )
        for hypothesis in study["hypotheses"]
    ]
    return _format_grouped_table(study, "Hypothesis", rows)


def _format_sectors(study: Study) -> str:
    """List each planet's most extreme sector. With groups, list only each group's most extreme planet."""
    planets = study["sectors"]
    if study["data"]["groups"]:
        by_group = groupby(planets, key=lambda planet: planet["group"])
        planets = [max(group_planets, key=lambda planet: max(_score_sectors(planet))) for _, group_planets in by_group]
    rows = []
    for planet in planets:
        scores = _score_sectors(planet)
        sector_index = scores.index(max(scores))
        rows.append(
            (
                planet["group"],
                f"{planet['planet']}_sector_{sector_index + 1}",
                f"{planet['births']:,}",
                f"{planet['observed'][sector_index]:,}",
                f"{planet['expected'][sector_index]:,.1f}",
                format_p_value(planet["p_values"][sector_index]),
                planet["verdict"].replace("_", " "),
            )
        )
    return _format_grouped_table(study, "Most unusual sector", rows)


def _score_sectors(planet: PlanetSectors) -> list[tuple[float, float]]:
    """Return a sort key for each sector: the negated p-value, then the standardised distance from `expected`."""
    sectors = zip(planet["p_values"], planet["observed"], planet["expected"], planet["deviation"], strict=True)
    return [(-p, abs(observed - expected) / max(deviation, 1)) for p, observed, expected, deviation in sectors]


def _format_grouped_table(study: Study, title: str, rows: Sequence[Sequence[object]]) -> str:
    """Format `rows`, whose first cell is the group. That column is omitted if the study has no groups."""
    first_column = 0 if study["data"]["groups"] else 1
    counted = "events" if study.get("recipe") == "event" else "births"
    header = ("Group", title, counted, "observed", "expected", "p-value", "verdict")
    return format_table([row[first_column:] for row in [header, *rows]]) if rows else ""


def _format_untested_groups(study: Study) -> str:
    groups = study["data"]["groups"]
    untested_count = sum(not group["tested"] for group in groups)
    return f"{untested_count:,} of the {len(groups):,} groups are too small to test." if untested_count else ""
