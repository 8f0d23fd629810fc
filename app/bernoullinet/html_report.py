"""The report of a model or a study, as one self-contained HTML file."""

from bernoullinet.inference.model import Model
from bernoullinet.reports.evidence import Study
from bernoullinet.reports.html import render_model_page, render_study_page


def model_page(model: Model, name: str | None = None, version: int | None = None) -> str:
    """Return the model's report as an HTML document. Pass `name` and `version` to title it for a stored model."""
    return render_model_page(model.to_report_document(), name, version)


def study_page(study: Study) -> str:
    """Return the result of `bernoullinet.study` as an HTML document."""
    return render_study_page(study)
