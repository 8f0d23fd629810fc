"""The memory layout of a network's weights and activations in the CPU kernels."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, product
from operator import mul

import numpy as np

from bernoullinet.network.cpu.simd import PAD_WIDTH
from bernoullinet.network.formulas import Array
from bernoullinet.network.packing import WeightPacker

BLOCK_ROWS = 128  # rows that one thread passes through all layers at once, so that activations stay in cache
MAX_CHUNK_WEIGHTS = 2**15  # weights updated at once, so that they stay in cache
CHUNK_COLUMNS = 64  # a multiple of every tile's width
CHUNK_ROW_MULTIPLE = 48  # of `PAD_WIDTH` and of every tile's height
ALIASING_WIDTH = 256  # rows that are a multiple of this far apart compete for a few sets of the L1 cache
MIN_CHUNKS_PER_THREAD = 8  # balances the load when threads share a step

# Column indices of `Layout.table`, which has one row per layer and a final row for the output.
WIDTH = 0  # the layer's input width
PADDED = 1  # `WIDTH` rounded up to whole panels; 1 for the output
STRIDE = 2  # between the rows of the input activations; also the number of rows in a panel of the weights
WEIGHTS = 3  # offset of the weights in `theta`
BIASES = 4  # offset of the biases in `theta`
H = 5  # offset of the input activations in the workspace
DELTA = 6  # offset of the loss's gradient with respect to them
TRANSPOSED = 7  # offset of the transposed weights in the workspace
FIELD_COUNT = 8


def pad_width(n: int) -> int:
    return -(-n // PAD_WIDTH) * PAD_WIDTH


class Layout(WeightPacker):
    """Offsets of a network's arrays. Widths are zero-padded to `PAD_WIDTH`; padding has no gradient and stays zero.

    A layer's weights [n_in x n_out] are followed by its biases. They are panel-major: each `PAD_WIDTH` columns are
    contiguous, so that a matrix product reads them sequentially. The workspace holds one block of rows for each of
    `thread_count` threads. Prediction needs only the workspace's prefix, up to the output's `H` offset.
    """

    def __init__(self, dims: Sequence[int], thread_count: int = 1) -> None:
        padded = [*map(pad_width, dims[:-1]), 1]
        strides = [width if width % ALIASING_WIDTH else width + PAD_WIDTH for width in padded]
        matrix_sizes = list(map(mul, strides, padded[1:]))
        layer_sizes = [size + pad_width(n_out) for size, n_out in zip(matrix_sizes, padded[1:], strict=True)]
        weights = _compute_offsets(layer_sizes)
        biases = [start + size for start, size in zip(weights, [*matrix_sizes, 0], strict=True)]
        block_sizes = [thread_count * BLOCK_ROWS * stride for stride in strides]
        activations = _compute_offsets(block_sizes[:-1])
        *deltas, end = _compute_offsets([0, *block_sizes[1:]], activations[-1])  # the input needs no delta
        transposes = _compute_offsets([0, *map(mul, padded[1:], strides[2:])], end)
        columns = [dims, padded, strides, weights, biases, activations, deltas, transposes]
        self.table = np.array(columns, np.int64).T.copy()
        layers = []
        for k, n_out in enumerate(dims[1:]):
            panel, column = np.divmod(np.arange(n_out)[:, None], PAD_WIDTH)
            column_offsets = weights[k] + panel * strides[k] * PAD_WIDTH + column
            layers.append((column_offsets, 0, min(padded[k + 1], PAD_WIDTH), biases[k]))
        super().__init__(dims, weights[-1], layers)
        self.workspace_size = transposes[-1]
        chunk_size = MAX_CHUNK_WEIGHTS if thread_count == 1 else self.size // (MIN_CHUNKS_PER_THREAD * thread_count)
        self.weight_chunks = _split_weights(dims, padded, min(chunk_size, MAX_CHUNK_WEIGHTS))


def _compute_offsets(sizes: Sequence[int], first: int = 0) -> list[int]:
    """Return the start offset of each consecutive segment, followed by the end of the last."""
    return list(accumulate(sizes, initial=first))


def _split_weights(dims: Sequence[int], padded: Sequence[int], chunk_size: int) -> Array:
    """Split each weight matrix but the output's. Return [chunks x 5]: layer, top, bottom, left, right."""
    chunks = []
    for layer, (n_in, n_out) in enumerate(zip(dims, padded[1:], strict=False)):
        width = min(n_out, CHUNK_COLUMNS)
        height = n_in if n_out == 1 else (chunk_size // (width * CHUNK_ROW_MULTIPLE) + 1) * CHUNK_ROW_MULTIPLE
        for left, top in product(range(0, n_out, width), range(0, n_in, height)):
            chunks.append((layer, top, min(top + height, n_in), left, min(left + width, n_out)))
    return np.array(chunks, np.int64)


get_layout = lru_cache(maxsize=16)(Layout)
