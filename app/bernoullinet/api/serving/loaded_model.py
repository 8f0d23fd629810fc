"""A model version in memory, with the batch limits that follow from its size."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bernoullinet.api.serving.metrics import Metrics
from bernoullinet.inference.model import Model
from bernoullinet.network.cpu.layout import pad_width
from bernoullinet.store.backends import Revision
from bernoullinet.store.model_store import hash_weights

EXAMPLE_MODEL = "example"
EXAMPLE_WEIGHT_DIGESTS = ("cbf2be5036e6e2ed",)  # the digest of each release's models/example/1.safetensors
MAX_INLINE_ROWS = 8192  # the event loop serializes this many rows in about 1 ms
MAX_INLINE_MULTIPLY_ADDS = 2e7  # the most that runs on the event loop: about 0.5 ms
MAX_BATCH_MULTIPLY_ADDS = 5e8  # per batch: about 15 ms
MAX_BATCHED_EFFECTS = 1000  # per batched request

Probabilities = NDArray[np.float32]


class LoadedModel:
    """The constructor loads the kernels, so that no request waits for the JIT."""

    def __init__(self, name: str, version: int, model: Model, revision: Revision | None, metrics: Metrics) -> None:
        self.name = name
        self.version = version
        self.model = model
        self.revision = revision  # of the model file at load time
        self._metrics = metrics
        self.max_inline_rows = MAX_INLINE_MULTIPLY_ADDS / len(model.theta)
        self.max_batch_rows = min(MAX_INLINE_ROWS, int(MAX_BATCH_MULTIPLY_ADDS / len(model.theta)) + 1)
        self.explainer_loaded = False
        for dtype in (np.float64, np.float32):
            X = np.zeros((1, len(model.signature.feature_names)), dtype)
            model.invalidate_rows(X, model.compute_probabilities(X), model.encoder.find_outliers(X))

    @cached_property
    def is_example(self) -> bool:
        """Whether this is the bundled example version, which holds no personal data."""
        return self.name == EXAMPLE_MODEL and hash_weights(self.model) in EXAMPLE_WEIGHT_DIGESTS

    def can_predict_inline(self, row_count: int) -> bool:
        return row_count <= self.max_inline_rows and self.model.predictor.select_device(row_count) == "cpu"

    def can_explain_inline(self, row_count: int) -> bool:
        """Return whether `row_count` explanations, at two passes each, fit in a batch. The first loads their kernel."""
        within_limit = row_count * len(self.model.signature.input_names) <= MAX_BATCHED_EFFECTS
        return self.explainer_loaded and within_limit and 2 * pad_width(row_count + 1) <= self.max_inline_rows

    def record_batch(self, request_count: int, p_hat: Probabilities, unusual_row_count: int) -> None:
        device = self.model.predictor.select_device(len(p_hat))
        self._metrics.record_batch(self.name, self.version, device, request_count, p_hat, unusual_row_count)
