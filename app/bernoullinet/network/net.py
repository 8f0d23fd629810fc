"""`BernoulliNet`: the network with the original article's interface, in which one example is one column."""

from collections.abc import Collection, Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from bernoullinet.errors import InvalidInput, TrainingFailedError, quote_value
from bernoullinet.network import formulas
from bernoullinet.network.devices import Device, to_host, validate_device
from bernoullinet.network.formulas import Array
from bernoullinet.network.predictor import Predictor, build_scaling, scale_features
from bernoullinet.network.task import MemberConfig, TrainingTask
from bernoullinet.network.trainer import Trainer

PRINT_INTERVAL_EPOCHS = 10


class BernoulliNet:
    """A bare network: ReLU layers, a sigmoid output, cross-entropy loss and mini-batch gradient descent.

    `W[l]` is [n_out x n_in] and `b[l]` is [n_out x 1]; both are NumPy arrays that may be read, modified or replaced.
    One example is one column, and inputs are not scaled. With `seed=None`, the initial weights and the example order
    come from NumPy's global generator. An invalid argument raises InvalidInput.
    """

    def __init__(
        self,
        input_dim: int,
        hidden_dims: Sequence[int],
        lr: float = 0.01,
        epochs: int = 100,
        batch_size: int = 32,
        *,
        optimizer: Literal["sgd", "adam"] = "sgd",
        l1: float = 0.0,
        l2: float = 0.0,
        seed: int | None = None,
        device: Device = "auto",
        dtype: DTypeLike = "float32",
    ) -> None:
        self.lr, self.epochs, self.batch_size = lr, epochs, batch_size
        self.optimizer, self.l1, self.l2, self.seed = optimizer, l1, l2, seed
        self.device, self.dtype = validate_device(device), np.dtype(dtype)
        _check_argument("input_dim", input_dim, _is_integer(input_dim, 1), "a positive integer")
        is_valid = isinstance(hidden_dims, Collection) and all(_is_integer(n, 1) for n in hidden_dims)
        _check_argument("hidden_dims", hidden_dims, is_valid, "a list of positive integers")
        _check_argument("dtype", dtype, self.dtype in (np.float32, np.float64), "float32 or float64")
        self._check_settings()
        dims = [input_dim, *hidden_dims, 1]
        self.W, self.b = formulas.split_layers(formulas.initial_weights(dims, seed, self.dtype), dims)
        self._training_count = 0

    @property
    def dims(self) -> tuple[int, ...]:
        """The layer widths: `(input_dim, *hidden_dims, 1)`."""
        return (self.W[0].shape[1], *(len(W) for W in self.W))

    def forward(self, X: ArrayLike) -> tuple[Array, list[Array]]:
        """Return the probabilities `p_hat` [1 x N] of X [input_dim x N], and each layer's input as `H_cache`."""
        z, H_cache = formulas.forward(self.W, self.b, self._validate_rows(X).T)
        return formulas.sigmoid(z), H_cache

    def loss(self, p_hat: Array, y: Array) -> float:
        """Return the mean cross-entropy of `p_hat` and `y` [1 x N]. The 1e-9 caps an example's loss at 20.72."""
        p_hat = np.asarray(p_hat, np.float64)
        y = _validate_labels(y, p_hat.size).reshape(p_hat.shape)
        return float(-np.mean(y * np.log(p_hat + 1e-9) + (1 - y) * np.log(1 - p_hat + 1e-9)))

    def backward(self, p_hat: Array, y: Array, H_cache: list[Array]) -> tuple[list[Array], list[Array]]:
        """Return the mean loss's gradients `dW` and `db`, shaped like `W` and `b`, given `forward`'s results."""
        delta = ((p_hat - _validate_labels(y, p_hat.size)) / p_hat.size).astype(p_hat.dtype)
        dW, db = formulas.split_layers(np.empty(formulas.count_parameters(self.dims), p_hat.dtype), self.dims)
        formulas.backward(self.W, delta, H_cache, dW, db)
        return dW, db

    def train(self, X: ArrayLike, y: ArrayLike, verbose: bool = True) -> None:
        """Train on X [input_dim x N] and y [1 x N] from the current weights. `verbose` prints every 10th epoch's loss.

        Raises InvalidInput unless X is finite and y has both 0 and 1, and TrainingFailedError if training diverges.
        """
        self._check_settings()
        rows = self._validate_shape(X).T
        if not (rows.dtype == self.dtype and rows.flags.c_contiguous and rows.flags.aligned):
            rows = self._validate_rows(X)  # otherwise X is not copied, and is checked only if training diverges
        labels = _validate_labels(y, len(rows))
        if (invalid_indices := np.flatnonzero((labels != 0) & (labels != 1))).size:
            message = f"y[0, {invalid_indices[0]}]: expected 0 or 1, found {labels[invalid_indices[0]]}"
            raise InvalidInput(message, code="invalid_label", field="y")
        if (positive_count := int(labels.sum())) in (0, len(rows)):
            message = f"y: expected both classes, found {len(rows) - positive_count} zeros and {positive_count} ones"
            raise InvalidInput(message, code="single_class", field="y")
        seed = None if self.seed is None else int(self.seed) + self._training_count * 0x9E3779B9
        member = MemberConfig(labels, np.arange(len(rows), dtype=np.int32), self.lr, seed, l1=self.l1, l2=self.l2)
        task = TrainingTask(rows, self.dims, [member], self.epochs, min(self.batch_size, len(rows)), self.optimizer)
        trainer = Trainer(task, self._flatten_weights()[None], self.device)
        for epoch in range(PRINT_INTERVAL_EPOCHS, self.epochs + 1, PRINT_INTERVAL_EPOCHS) if verbose else ():
            self._load_weights(trainer.run(epoch))
            print(f"Epoch {epoch:4d} | loss = {self.loss(self.predict_probability(rows.T), labels):.4f}")
        self._load_weights(trainer.run())
        self._training_count += 1

    def predict_probability(self, X: ArrayLike) -> Array:
        """Return the probability [1 x N] of each column of X [input_dim x N]. A 1-D X is one example."""
        columns = self._validate_shape(X)
        p_hat, all_finite = Predictor(self.dims, self._flatten_weights(), device=self.device)(columns.T)
        if not all_finite:
            self._validate_rows(columns)
            example_index = np.flatnonzero(np.isnan(p_hat))[0]
            raise InvalidInput(f"X[:, {example_index}]: the forward pass overflows", code="out_of_range", field="X")
        return p_hat[None]

    def predict_label(self, X: ArrayLike, threshold: float = 0.5) -> Array:
        """Return [1 x N]: 1.0 where the probability is at least `threshold`, else 0.0."""
        return formulas.apply_threshold(self.predict_probability(X), threshold).astype(np.float64)

    def _flatten_weights(self) -> Array:
        return formulas.flatten_layers(self.W, self.b).astype(self.dtype, copy=False)

    def _load_weights(self, trainer: Trainer) -> None:
        if trainer.epoch and trainer.get_diverged_mask()[0]:
            self._validate_rows(trainer.task.X.T)
            message = f"The weights overflowed by epoch {trainer.epoch}. Reduce lr, or scale the features."
            raise TrainingFailedError(message, code="training_diverged")
        self.W, self.b = formulas.split_layers(trainer.get_weights()[0], self.dims)

    def _validate_shape(self, X: ArrayLike) -> Array:
        array, input_dim = np.asarray(to_host(X)), self.W[0].shape[1]
        columns = array[:, None] if array.ndim == 1 else array
        if columns.ndim != 2 or len(columns) != input_dim:
            message = f"X: expected shape [{input_dim} x N], one example per column, found {list(array.shape)}"
            raise InvalidInput(message, code="wrong_shape")
        return columns

    def _validate_rows(self, X: ArrayLike) -> Array:
        """Check that X [input_dim x N] is finite, and return it as [N x input_dim] of the network's dtype."""
        columns = self._validate_shape(X)
        rows, all_finite = scale_features(columns.T, build_scaling(len(columns)), self.dtype)
        if not all_finite:
            example, feature = np.argwhere(~np.isfinite(rows))[0]
            location = f"X[{feature}, {example}] (row {feature + 1}, column {example + 1})"
            message = f"{location}: expected a finite {self.dtype} number, found {columns[feature, example]}"
            raise InvalidInput(message, code="not_a_number", field="X")
        return rows

    def _check_settings(self) -> None:
        _check_argument("lr", self.lr, 0 < self.lr < np.inf, "a positive number")
        _check_argument("epochs", self.epochs, _is_integer(self.epochs, 0), "a non-negative integer")
        _check_argument("batch_size", self.batch_size, _is_integer(self.batch_size, 1), "a positive integer")
        _check_argument("optimizer", self.optimizer, self.optimizer in ("sgd", "adam"), "sgd or adam")
        _check_argument("l1", self.l1, 0 <= self.l1 < np.inf, "a non-negative number")
        _check_argument("l2", self.l2, 0 <= self.l2 < np.inf, "a non-negative number")
        _check_argument("seed", self.seed, self.seed is None or _is_integer(self.seed, 0), "a non-negative integer")


def _is_integer(value: Any, minimum: int) -> bool:
    return isinstance(value, Integral) and int(value) >= minimum


def _check_argument(name: str, value: object, is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise InvalidInput(f"{name}: expected {expected}, found {quote_value(value)}", field=name)


def _validate_labels(y: ArrayLike, example_count: int) -> Array:
    """Return y, of shape [1 x N] or [N], as float64 [N]."""
    labels = np.asarray(to_host(y))
    if labels.shape not in ((1, example_count), (example_count,)) or labels.dtype.kind not in "biuf":
        message = (
            f"y: expected numbers of shape [1 x {example_count}], found {labels.dtype} of shape {list(labels.shape)}"
        )
        raise InvalidInput(message, code="wrong_shape" if labels.dtype.kind in "biuf" else "wrong_type", field="y")
    return labels.ravel().astype(np.float64)
