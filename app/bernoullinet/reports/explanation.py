"""The schema of one prediction's feature attributions."""

from bernoullinet.reports.base import ReportSchema


class Explanation(ReportSchema):
    base: float
    """The log-odds of the reference row."""
    effects: dict[str, float]
    """Each input's contribution. `base` plus their sum is this row's log-odds."""
