"""What a model knows of its own rows: hashes of those that it learned, and a sample of those that tested it."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bernoullinet.network.predictor import build_scaling, scale_features
from bernoullinet.stats.arrays import BLOCK_VALUES, process_row_slices
from bernoullinet.stats.groups import GroupIds, hash_rows

GRID_CELLS = 2**16  # per standard deviation, divided among the features: rounding moves about 1 row in 300 across cells
GRID_OFFSET = 1 / np.pi  # in cells; keeps round numbers off the cell boundaries
MIN_GRID_SAMPLE_ROWS = 64


@dataclass(frozen=True, eq=False)
class TrainingRowHashes:
    """Hashes of a model's training rows, so that neither `continue_from` nor promotion tests the model on them.

    `keys` match only in a dataset with the same `origin`, which changes with the row order. `cell_keys` hash each row's
    cell in a fine grid, and so match in any dataset. Releases up to 0.2.0 stored no grid.
    """

    keys: NDArray[np.uint64]  # one hash per row, sorted
    origin: NDArray[np.float64]  # the dataset's origin, on which the hashes depend
    grid: NDArray[np.float64] | None = None  # [2 x features]: a corner of the grid, and the cell widths
    cell_keys: NDArray[np.uint64] | None = None  # one hash per row, sorted
    held_out_logits: NDArray[np.float32] | None = None  # per cell key: from networks not trained on that row, or NaN

    @property
    def is_distinctive(self) -> bool:
        """Whether at least half of `keys` are distinct. Otherwise (few categories) a match means nothing."""
        return 2 * int(np.count_nonzero(np.diff(self.keys))) >= len(self.keys)


@dataclass(frozen=True, eq=False)
class HoldoutSample:
    """A model's test rows, for the comparison with the live version. It exists only in memory."""

    values: NDArray[np.float32]  # [rows x features], relative to `origin`
    origin: NDArray[np.float64]
    y: NDArray[np.uint8]
    groups: GroupIds
    keys: NDArray[np.uint64]  # as in `TrainingRowHashes`, in row order
    is_calibrated: bool  # False if class or row weights shift the probabilities
    logits: NDArray[np.float32]  # from networks that were not trained on these rows
    # For a hazard model, whose rows are sampled days:
    log_sampling_rate: float = 0.0  # subtracted from a version's logit, it gives the logit of a row's label
    time_features: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # all, since each version selects some


def fit_grid(values: NDArray[np.float32], origin: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return a grid whose cells are much wider than the float32 rounding error of `values` [rows x features]."""
    sample = values[:: len(values) // max(BLOCK_VALUES // len(origin), MIN_GRID_SAMPLE_ROWS) + 1]
    std = np.where(np.isnan(sample), 0, sample).std(axis=0, dtype=np.float64)
    return np.array([origin, np.where(std > 0, std, 1) * len(origin) / GRID_CELLS])


def hash_grid_cells(
    values: NDArray[np.float32], origin: NDArray[np.float64], grid: NDArray[np.float64]
) -> NDArray[np.uint64]:
    """Return the hash of the cell of `grid` that holds each row of `origin + values`."""
    corner, widths = grid
    scaling = build_scaling(len(origin), corner - origin - GRID_OFFSET * widths, widths)
    keys = np.empty(len(values), np.uint64)

    def hash_block(block: slice) -> None:
        cells, is_finite = scale_features(values[block], scaling)
        if not is_finite:
            cells[np.isnan(cells)] = np.inf  # NaN has several bit patterns
        keys[block] = hash_rows(np.floor(cells, out=cells))

    process_row_slices(hash_block, values)
    return keys
