"""Redacts potentially identifying details from reports before they are exported as a model file or HTML page."""

from collections.abc import Mapping
from typing import Any, cast

from bernoullinet.reports.evidence import Study
from bernoullinet.reports.training import Report

MIN_DISCLOSED_ROWS = 5  # a value in fewer rows could identify a person, so no model stores it


def redact_report[AnyReport: (Report, Study)](report: AnyReport) -> AnyReport:
    """Return `report` without the data's file and sheet names, or places with fewer than MIN_DISCLOSED_ROWS rows."""
    if "data" not in report:
        return report
    data: dict[str, Any] = remove_rare_places(report["data"])
    if "file" in data:
        data["file"] = {key: value for key, value in data["file"].items() if key not in ("name", "sheet")}
    return cast(AnyReport, {**report, "data": data})


def remove_rare_places(data: Mapping[str, Any]) -> dict[str, Any]:
    if "places" not in data:
        return dict(data)
    return {**data, "places": [place for place in data["places"] if place["rows"] >= MIN_DISCLOSED_ROWS]}


def redact_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a model's `settings` with the sheet name set to None."""
    return settings | {"sheet": None} if "sheet" in settings else settings
