"""Renders a report as one self-contained HTML file.

The file embeds the report as JSON, with the web page's rendering code. That code inserts only text nodes, and the
Content-Security-Policy blocks all other scripts, so user-supplied text cannot inject markup.
"""

import base64
import hashlib
import html
import json
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bernoullinet.reports.evidence import Study
from bernoullinet.reports.privacy import redact_report, redact_settings
from bernoullinet.reports.training import Report
from bernoullinet.version import __version__

WEB_DIRECTORY = Path(__file__).parent.parent / "web"
_STYLESHEETS = ("base", "controls", "figures", "report", "print")
_ENTRY_MODULE = "report/standalone.js"
_IMPORT_PATTERN = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT_PATTERN = re.compile(r"^export ((?:async function|function|class|const) (\w+))", re.MULTILINE)
_PAGE_TEMPLATE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{style}</style>
</head>
<body>
<main><h1>{title}</h1><p>{summary}</p><p>Open this file in a browser with JavaScript for the whole report.</p></main>
<script type="application/json" id="data">{data}</script>
<script type="module">{script}</script>
</body>
</html>
"""


def render_model_page(document: Mapping[str, Any], name: str | None = None, version: int | None = None) -> str:
    """Return the page for `document`, which comes from `Model.to_report_document`."""
    title = "A model's report" if name is None else f"{name}, version {version}"
    return _render_page(title, _summarize_report(document["report"]), {"model": document})


def render_study_page(study: Study) -> str:
    summary = f"{study['question']} {study['summary']}"
    redacted = {**redact_report(study), "settings": redact_settings(study["settings"])}
    return _render_page("A study against chance", summary, {"study": redacted})


def wrap_in_iframe(page: str) -> str:
    """Wrap `page` in a sandboxed iframe, which isolates its styles and script from a notebook's."""
    style = "width: 100%; height: 46rem; border: 0; resize: vertical"
    return f'<iframe title="Report" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'


def _summarize_report(report: Report) -> str:
    """Return the fallback text for viewers that run no JavaScript, such as email previews."""
    test = report.get("test")
    score = f"On {test['rows']:,} held-out rows, the AUC is {test['auc']:.3f}." if test else "It has not been tested."
    evidence = report.get("evidence")
    return f"{evidence['summary']} {score}" if evidence else score


def _render_page(title: str, summary: str, content: Mapping[str, Any]) -> str:
    style = "".join((WEB_DIRECTORY / "css" / f"{name}.css").read_text("utf-8") for name in _STYLESHEETS)
    script = _bundle_modules()
    style_hash, script_hash = _hash_for_csp(style), _hash_for_csp(script)
    data = json.dumps({"title": title, "release": __version__, **content})
    return _PAGE_TEMPLATE.format(
        policy=f"default-src 'none'; style-src {style_hash}; script-src {script_hash}; base-uri 'none'",
        title=html.escape(title),
        summary=html.escape(summary),
        style=style,
        script=script,
        data=data.replace("<", "\\u003c"),  # prevents the data from closing its <script> element
    )


def _hash_for_csp(text: str) -> str:
    digest = hashlib.sha256(text.encode()).digest()
    return f"'sha256-{base64.b64encode(digest).decode()}'"


def _bundle_modules() -> str:
    """Bundle the ES modules into one script, since a page opened from a file: URL cannot import modules."""
    blocks: dict[str, str] = {}
    _add_module(_ENTRY_MODULE, blocks)
    return "\nconst modules = {};\n" + "".join(blocks.values())


def _add_module(name: str, blocks: dict[str, str]) -> None:
    """Add module `name` to `blocks` after its imports, as a block statement that stores its exports in `modules`."""

    def rewrite_import(statement: re.Match[str]) -> str:
        names, path = statement.groups()
        dependency = posixpath.normpath(posixpath.join(posixpath.dirname(name), path))
        if dependency not in blocks:
            _add_module(dependency, blocks)
        return f'const {names} = modules["{dependency}"];'

    source = (WEB_DIRECTORY / "js" / name).read_text("utf-8")
    exports = ", ".join(match[2] for match in _EXPORT_PATTERN.finditer(source))
    body = _EXPORT_PATTERN.sub(r"\1", _IMPORT_PATTERN.sub(rewrite_import, source))
    blocks[name] = f'{{\n{body}modules["{name}"] = {{ {exports} }};\n}}\n'
