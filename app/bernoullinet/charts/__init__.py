"""Computes charts and feature vectors from births. Each exported name imports its module on first use."""

from importlib import import_module
from typing import Any

_MODULES = {
    "Charts": "charts.compute",
    "Recipe": "settings.births",
    "compute_charts": "charts.compute",
    "direction_arcs": "charts.timing",
    "feature_names": "charts.recipes",
    "features": "charts.recipes",
    "parse_births": "births.parsing",
    "read_records": "births.parsing",
    "return_days": "charts.timing",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"bernoullinet.{_MODULES[name]}"), name)
