"""The `--report FILE.html` flag."""

import argparse
import os
from pathlib import Path

from bernoullinet.cli.common.files import open_output


def add_report_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--report", type=_parse_html_path, metavar="FILE.html", help="Also write the report as an HTML page."
    )


def write_report(path: Path, page: str) -> None:
    with open_output(path) as file:
        file.write(page.encode())


def _parse_html_path(name: str) -> Path:
    """Validate the path before any work starts. Requiring .html keeps a typo from overwriting a data file."""
    path = Path(name)
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise argparse.ArgumentTypeError(f"expected a file name that ends in .html, found {name!r}")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{str(path.parent)!r} is not a writable directory")
    return path
