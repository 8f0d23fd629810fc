"""Fits everything between a dataset and the first layer for one split: the report's own, or a fold."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bernoullinet.datasets.dataset import Dataset
from bernoullinet.datasets.splits import Split
from bernoullinet.encoding.ranges import TrainingRanges
from bernoullinet.encoding.signature import Signature
from bernoullinet.inference.model import Model, Scaling
from bernoullinet.network.monitor import Monitor
from bernoullinet.settings.training import TrainSettings
from bernoullinet.training.chart_selection import FeatureSubset, select_features
from bernoullinet.training.ensemble import TrainingData
from bernoullinet.training.scaling import fit_scaling, scale_dataset
from bernoullinet.training.target_encoding import TargetEncoding, fit_target_encoding


class PreparedData(NamedTuple):
    encoding: TargetEncoding
    scaling: Scaling
    subset: FeatureSubset
    data: TrainingData  # with the features of `subset`
    signature: Signature  # of `data`


@dataclass(frozen=True)
class Preparer:
    dataset: Dataset
    settings: TrainSettings
    weights: NDArray[np.float32] | None  # [N], with a mean of 1
    ranges: TrainingRanges | None
    parent: Model | None
    device: str
    monitor: Monitor

    @property
    def uses_labels(self) -> bool:
        """Whether the prepared data depends on the labels, so that folds cannot share it."""
        return self.dataset.signature.is_mixed or any(spec.level_features for spec in self.dataset.signature.inputs)

    def prepare_data(self, split: Split, *, overwrite: bool = False) -> PreparedData:
        """Return data that depends on no label outside `split.non_test`. `overwrite` reuses `dataset.values` for it."""
        dataset, settings, parent, monitor = self.dataset, self.settings, self.parent, self.monitor
        encoding = fit_target_encoding(
            dataset, split, self.weights, monitor, parent=parent, refit=settings.population, overwrite=overwrite
        )
        scaling = parent.scaling if parent else fit_scaling(encoding.dataset, settings, split, self.ranges)
        monitor.check_cancelled()
        X = scale_dataset(encoding.dataset, scaling, overwrite=overwrite)
        data = TrainingData(X, dataset.y.astype(np.float32), self.weights, scaling.piecewise, self.device, monitor)
        subset = select_features(data, dataset.signature, settings, split, parent)
        signature = subset.restrict_signature(dataset.signature)
        return PreparedData(encoding, scaling, subset, subset.restrict_data(data), signature)
