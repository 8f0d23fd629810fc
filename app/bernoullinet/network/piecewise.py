"""The piecewise-linear encoding, which maps scaled features to the first layer's inputs.

Each input is constant below `low`, linear up to `high`, and constant above it. The first inputs are the features
themselves, in order. Each later input covers one bin of a feature, or is a missing-value indicator.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from bernoullinet.network.formulas import Array

FLOAT32_MAX = float(np.finfo(np.float32).max)  # scaled features are clipped to this magnitude


@dataclass(frozen=True, eq=False)
class PiecewiseLinearEncoding:
    """The coefficients of `formulas.encode_piecewise`, each of shape [inputs]. Model files store the field names."""

    feature: Array  # int32 index of the feature that the input reads
    low: Array  # float32, as are the fields below
    high: Array
    centre: Array
    slope: Array
    empty: Array  # the input's value where its feature is NaN; NaN here makes the feature required

    def __len__(self) -> int:
        return len(self.feature)

    @property
    def feature_count(self) -> int:
        return int(self.feature.max()) + 1

    def to_arrays(self) -> dict[str, Array]:
        """Return the fields by name, in the parameter order of `formulas.encode_piecewise`."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def select_inputs(self, input_indices: Array) -> "PiecewiseLinearEncoding":
        return PiecewiseLinearEncoding(**{name: values[input_indices] for name, values in self.to_arrays().items()})

    def with_required_features(self, required_mask: Array) -> "PiecewiseLinearEncoding":
        """Return a copy that outputs NaN, rejecting the row, if a feature in `required_mask` [features] is missing."""
        return replace(self, empty=np.where(required_mask[self.feature], np.float32(np.nan), self.empty))


def concatenate_encodings(encodings: Sequence[PiecewiseLinearEncoding]) -> PiecewiseLinearEncoding:
    field_arrays = zip(*(encoding.to_arrays().values() for encoding in encodings), strict=True)
    return PiecewiseLinearEncoding(*map(np.concatenate, field_arrays))


def make_identity_encoding(fill_values: Array) -> PiecewiseLinearEncoding:
    """Return an encoding that passes each feature through, and replaces NaN with `fill_values` [features]."""
    ones = np.ones(len(fill_values), np.float32)
    feature_indices = np.arange(len(fill_values), dtype=np.int32)
    empty = fill_values.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32)
    return PiecewiseLinearEncoding(feature_indices, -FLOAT32_MAX * ones, FLOAT32_MAX * ones, 0 * ones, ones, empty)
