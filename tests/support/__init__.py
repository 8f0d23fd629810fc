"""Shared test helpers."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def skip_missing_prerequisite(reason):
    """Skip the test, or fail it in CI, where every prerequisite is installed."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def get_reference_file(name):
    """Return the path of reference file `name` in ../shared, or skip the test."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        skip_missing_prerequisite(f"reference file {name} not found in {path.parent}")
    return path
