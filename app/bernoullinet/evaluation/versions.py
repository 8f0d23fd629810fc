"""Evaluates stored model versions. Only the store holds the hashes of their training rows."""

from collections.abc import Sequence
from typing import Any

from bernoullinet.evaluation.evaluate import evaluate_table
from bernoullinet.reports.evaluation import Evaluation
from bernoullinet.settings.training import EvaluateOptions
from bernoullinet.store.model_store import Store
from bernoullinet.tables.table import CancellationCheck, Table


class VersionEvaluator:
    """Loads `version` (default: the live one) and the optional version to compare it `against`, on construction."""

    def __init__(self, store: Store, name: str, version: int | None, against: int | None, device: str) -> None:
        self._name = name
        self._version = store.get_live_version(name) if version is None else version
        self._other_version = against
        self._model = store.load(name, self._version, device)
        self._other_model = None if against is None else store.load(name, against, device)

    @property
    def extra_birth_fields(self) -> list[str]:
        return [name for model in (self._model, self._other_model) if model for name in model.extra_birth_fields]

    def evaluate(
        self, table: Table, options: EvaluateOptions, labels: Sequence[Any] | None, check_cancelled: CancellationCheck
    ) -> Evaluation:
        evaluation = evaluate_table(table, self._model, options, labels, self._other_model, check_cancelled)
        if evaluation["comparison"] and self._other_version is not None:
            evaluation["comparison"]["version"] = self._other_version
        return {"model": self._name, "version": self._version, **evaluation}
