"""Builds a model's row hashes and holdout sample."""

from dataclasses import replace

import numpy as np

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.datasets.splits import Split
from bernoullinet.inference.model import Model
from bernoullinet.inference.row_hashes import HoldoutSample, TrainingRowHashes, fit_grid, hash_grid_cells
from bernoullinet.settings.training import TrainSettings
from bernoullinet.training.fitting import FitResult

MAX_SAMPLE_ROWS = 20_000
MAX_SAMPLE_VALUES = 2**22


class RowRecorder:
    """Reads `dataset.values` on construction, because training may scale them in place."""

    def __init__(self, dataset: Dataset, split: Split, parent: Model | None) -> None:
        self._dataset, self._split, self._parent = dataset, split, parent
        parent_grid = parent.row_hashes.grid if parent and parent.row_hashes else None
        self._grid = fit_grid(dataset.values, dataset.origin) if parent_grid is None else parent_grid
        self._cell_keys = hash_grid_cells(dataset.values, dataset.origin, self._grid)
        sample_size = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // dataset.values.shape[1])
        self._sample_indices = np.sort(np.random.default_rng(0).permutation(len(split.test))[:sample_size])
        self.sample_rows = split.test[self._sample_indices]
        self._sample_values = dataset.values[self.sample_rows]

    def build_holdout_sample(self, fit: FitResult, settings: TrainSettings) -> HoldoutSample | None:
        dataset, split = self._dataset, self._split
        rows = self.sample_rows
        if not len(rows):
            return None
        return HoldoutSample(
            values=self._sample_values,
            origin=dataset.origin,
            y=dataset.y[rows],
            groups=np.unique(split.groups[rows], return_inverse=True)[1],
            keys=split.row_hashes[rows],
            is_calibrated=dataset.weights is None and settings.class_weight is None,
            logits=fit.test_logits[self._sample_indices],
        )

    def build_row_hashes(self, fit: FitResult) -> TrainingRowHashes | None:
        """Return the hashes of the fitted rows and the parent's. Return None if the parent's rows are unknown."""
        inherited = self._parent.row_hashes if self._parent else None
        if self._parent and not inherited:
            return None
        keys = np.concatenate([self._split.row_hashes[fit.fitted_rows], *([inherited.keys] if inherited else [])])
        hashes = TrainingRowHashes(np.sort(keys), self._dataset.origin)
        logits = np.full(len(self._cell_keys), np.nan, np.float32)
        logits[fit.validation_rows], logits[self._split.test] = fit.validation_logits, fit.test_logits
        cell_keys, logits = self._cell_keys[fit.fitted_rows], logits[fit.fitted_rows]
        if inherited:
            if inherited.cell_keys is None:
                return hashes
            logits[np.isin(cell_keys, inherited.cell_keys)] = np.nan
            cell_keys = np.append(cell_keys, inherited.cell_keys)
            logits = np.pad(logits, (0, len(inherited.cell_keys)), constant_values=np.nan)
        order = np.argsort(cell_keys)
        return replace(hashes, grid=self._grid, cell_keys=cell_keys[order], held_out_logits=logits[order])
