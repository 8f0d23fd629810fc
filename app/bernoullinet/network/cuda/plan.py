"""Plans a network's layout in a thread block's shared memory, and generates its kernel source. Needs no GPU."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.resources import files
from itertools import pairwise
from typing import Any

import numpy as np

from bernoullinet.network.formulas import BETA1, BETA2, EPSILON, count_parameters
from bernoullinet.network.packing import WeightPacker
from bernoullinet.network.shuffle import FEISTEL_ROUNDS

TILE_HEIGHTS = (64, 32, 16, 8, 4)
MAX_DEPTH = 16  # each layer is a template instantiation, so deeper networks compile too slowly
MAX_PREFETCH_BYTES = 256  # register bytes per thread for the next tile's inputs
BARRIER_STRIDE = 32  # int32 values between two networks' barrier counters, so that each has its own cache line
SMALL_TILE_WORK = 2**15  # multiply-adds up to which a tile cannot use more than four warps


def build_source(dtype: np.dtype[Any], *file_names: str, **constants: object) -> str:
    """Concatenate common.cuh and `file_names` into one program, preceded by a `#define` for each of `constants`."""
    adam_constants = {"BETA1": BETA1, "BETA2": BETA2, "LOG_BETA1": math.log(BETA1), "LOG_BETA2": math.log(BETA2)}
    lines = [f"#define {name} {value}" for name, value in (adam_constants | {"EPSILON": EPSILON} | constants).items()]
    lines.append(f"typedef {'float' if dtype == np.float32 else 'double'} real;")
    for name in ("common.cuh", *file_names):
        lines += [f'#line 1 "{name}"', (files("bernoullinet.network.cuda") / name).read_text("utf-8")]
    return "\n".join(lines)


def build_steps_source(dtype: np.dtype[Any]) -> str:
    return build_source(dtype, "steps.cu", FEISTEL_ROUNDS=FEISTEL_ROUNDS)


@dataclass(frozen=True)
class KernelPlan:
    """The compile-time parameters of one fused kernel. block.cuh and train.cu describe the memory layout."""

    dims: tuple[int, ...]
    dtype: np.dtype[Any]
    tile_rows: int
    training: bool = False
    adam: bool = False
    multi_tile: bool = False  # whether a batch spans several tiles
    shared_arrays: int = 1  # how many of (weights, m, v, gradient) are in shared memory
    encoded_features: int = 0  # the number of features encoded into `dims[0]` inputs; 0 for no encoding
    block_count: int = 1  # thread blocks per network, each of which takes `tile_rows` rows of a tile

    @property
    def feature_count(self) -> int:
        return self.encoded_features or self.dims[0]

    @cached_property
    def _layout(self) -> tuple[list[tuple[int, ...]], int, int]:
        """The template arguments of each `Layer`, the padded weight count and the workspace size."""
        layers, size, activations = list[tuple[int, ...]](), 0, 0
        for index, (n_in, n_out) in enumerate(pairwise(-(-n // 4) * 4 for n in self.dims)):
            biases, delta = size + n_out * (n_in | 4), activations + self.tile_rows * (n_in | 4)
            layers.append((index, n_in, n_out, size, biases, activations, delta))
            size, activations = biases + n_out, delta + self.training * self.tile_rows * (n_out | 4)
        return layers, size, activations

    @property
    def size(self) -> int:
        return self._layout[1]

    @property
    def thread_count(self) -> int:
        return 128 if self.tile_rows * count_parameters(self.dims) <= SMALL_TILE_WORK else 256

    @cached_property
    def shared_bytes(self) -> int:
        value_count = self._layout[2] + self.shared_arrays * self.size + 4
        return value_count * self.dtype.itemsize + self.tile_rows * 12

    def is_feasible(self, shared_bytes: int) -> bool:
        prefetch_bytes = self.tile_rows * self.feature_count * self.dtype.itemsize / self.thread_count
        fits_memory = prefetch_bytes <= MAX_PREFETCH_BYTES and self.shared_bytes <= shared_bytes
        return fits_memory and len(self.dims) - 1 <= MAX_DEPTH

    @cached_property
    def source(self) -> str:
        layers, size, activations = self._layout
        has_encoding = int(self.encoded_features > 0)
        inputs = {"FEATURE_COUNT": self.feature_count, "INPUT_COUNT": self.dims[0], "HAS_ENCODING": has_encoding}
        sizes = {"DEPTH": len(layers), "THETA_SIZE": size, "WORKSPACE_SIZE": activations}
        block = {"TILE_ROWS": self.tile_rows, "THREAD_COUNT": self.thread_count, "SHARED_BYTES": self.shared_bytes}
        state = {"ADAM": int(self.adam), "MULTI_TILE": int(self.multi_tile), "SHARED_ARRAYS": self.shared_arrays}
        state |= {"BLOCK_COUNT": self.block_count, "BARRIER_STRIDE": BARRIER_STRIDE}
        layer_types = ", ".join(f"Layer<{', '.join(map(str, layer))}>" for layer in layers)
        file_name = "train.cu" if self.training else "predict.cu"
        return build_source(self.dtype, "block.cuh", file_name, LAYERS=layer_types, **inputs, **sizes, **block, **state)

    @cached_property
    def packer(self) -> WeightPacker:
        layers = [(start, n_in | 4, 1, biases) for _, n_in, _, start, biases, *_ in self._layout[0]]
        return WeightPacker(self.dims, self.size, layers)


@lru_cache(maxsize=64)
def plan_training(
    dims: tuple[int, ...],
    dtype: np.dtype[Any],
    batch_size: int,
    adam: bool,
    shared_bytes: int,
    encoded_features: int = 0,
    block_count: int = 1,
) -> KernelPlan | None:
    """Return the fastest plan that fits, or None. Shared memory holds all state, else the weights, else neither."""
    block_rows = -(-batch_size // block_count)
    heights = [rows for rows in TILE_HEIGHTS if rows < 2 * block_rows or rows == TILE_HEIGHTS[-1]]
    candidates = [(rows, 1 + 2 * adam + (block_rows > rows)) for rows in heights[:2] if rows >= min(heights[0], 32)]
    candidates = candidates if block_count == 1 else []  # several blocks exchange their state through global memory
    candidates += [(rows, 1) for rows in heights if rows >= min(heights[0], 8)] + [(rows, 0) for rows in heights]
    plans = (
        KernelPlan(dims, dtype, rows, True, adam, block_rows > rows, shared_arrays, encoded_features, block_count)
        for rows, shared_arrays in candidates
    )
    return next((plan for plan in plans if plan.is_feasible(shared_bytes)), None)


@lru_cache(maxsize=64)
def plan_prediction(
    dims: tuple[int, ...], dtype: np.dtype[Any], shared_bytes: int, encoded_features: int = 0
) -> KernelPlan | None:
    plans = (KernelPlan(dims, dtype, rows, encoded_features=encoded_features) for rows in TILE_HEIGHTS[1:])
    return next((plan for plan in plans if plan.is_feasible(shared_bytes)), None)
