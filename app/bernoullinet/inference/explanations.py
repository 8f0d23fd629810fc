"""Attributes a prediction's log-odds to the model's inputs, relative to a reference row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.encoder import map_features_to_inputs
from bernoullinet.encoding.signature import Signature
from bernoullinet.jit.thread_pool import run_in_parallel
from bernoullinet.network import formulas
from bernoullinet.network.cpu.layout import pad_width
from bernoullinet.network.cpu.matmul import multiply_matrices
from bernoullinet.network.piecewise import PiecewiseLinearEncoding
from bernoullinet.network.predictor import build_scaling, scale_features
from bernoullinet.reports.explanation import Explanation

BLOCK_VALUES = 2**16  # first-layer input values per block, so that a block's arrays fit in cache
MAX_BLOCK_ACTIVATIONS = 2**19  # in all layers of a block, which bounds its memory

Effects = NDArray[np.float32]  # [rows x inputs]


@dataclass(frozen=True, eq=False)
class Explanations(Sequence[Explanation]):
    """A sequence of one `Explanation` per row, backed by `effects` [rows x inputs]."""

    inputs: tuple[str, ...]
    base: float
    effects: Effects

    def __len__(self) -> int:
        return len(self.effects)

    @overload
    def __getitem__(self, row: int) -> Explanation: ...
    @overload
    def __getitem__(self, row: slice) -> list[Explanation]: ...
    def __getitem__(self, row: int | slice) -> Explanation | list[Explanation]:
        if isinstance(row, slice):
            return [self[k] for k in range(len(self))[row]]
        return {"base": self.base, "effects": dict(zip(self.inputs, self.effects[row].tolist(), strict=True))}


class Explainer:
    """The reference row is `mean`. A column's one-hot features, sine and cosine, or bins are summed as one input."""

    def __init__(
        self,
        signature: Signature,
        widths: tuple[int, ...],
        theta: NDArray[np.float32],
        mean: NDArray[np.float64],
        scale: NDArray[np.float64],
        piecewise: PiecewiseLinearEncoding | None,
    ) -> None:
        self.inputs = signature.input_names
        self._W, self._b = formulas.split_layers(theta, widths)
        self._scaling = build_scaling(len(mean), mean, scale)
        self._piecewise = piecewise
        input_indices = map_features_to_inputs(signature)
        if piecewise is not None:
            input_indices = input_indices[piecewise.feature]
        block_rows = min(max(BLOCK_VALUES // widths[0], 128), MAX_BLOCK_ACTIVATIONS // sum(widths) + 1)
        self._block_rows = pad_width(block_rows) - 1
        self._first_units = np.unique(input_indices, return_index=True)[1]
        self._accumulation_rounds = _schedule_accumulation(input_indices, self._first_units)
        self._reference = scale_features(mean[None], self._scaling, np.float32, piecewise)[0].T
        self.base = float(formulas.forward(self._W, self._b, self._reference)[0][0, 0])

    def __call__(self, X: NDArray[Any]) -> Explanations:
        """Explain the features `X` [rows x features], whose predictions must be finite."""
        effects = np.empty((len(self.inputs), len(X)), np.float32)
        blocks = [slice(start, start + self._block_rows) for start in range(0, len(X), self._block_rows)]
        run_in_parallel(lambda rows: self._explain_block(X[rows], effects[:, rows]), blocks)
        return Explanations(self.inputs, self.base, effects.T)

    def _explain_block(self, X: NDArray[Any], effects: NDArray[np.float32]) -> None:
        """Fill `effects` [inputs x rows]. Column 0 of `H` and its padding columns hold the reference row."""
        H, data_columns = self._reference.repeat(pad_width(len(X) + 1), axis=1), slice(1, len(X) + 1)
        H[:, data_columns] = scale_features(X, self._scaling, np.float32, self._piecewise)[0].T
        unit_effects = formulas.compute_contributions(self._W, self._b, H, multiply_matrices)
        block = unit_effects[self._first_units]
        for input_indices, units in self._accumulation_rounds:
            block[input_indices] += unit_effects[units]
        effects[:] = block[:, data_columns]

    def concatenate_explanations(self, batches: Sequence[Explanations]) -> Explanations:
        effects = [np.empty((0, len(self.inputs)), np.float32), *(batch.effects for batch in batches)]
        return Explanations(self.inputs, self.base, np.concatenate(effects))


def _schedule_accumulation(
    input_indices: NDArray[np.intp], first_units: NDArray[np.intp]
) -> list[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Return (inputs, units) rounds covering the first-layer units not in `first_units`, each input once per round."""
    rounds = []
    remaining = np.delete(np.arange(len(input_indices)), first_units)
    while len(remaining):
        unique_inputs, first_indices = np.unique(input_indices[remaining], return_index=True)
        rounds.append((unique_inputs, remaining[first_indices]))
        remaining = np.delete(remaining, first_indices)
    return rounds
