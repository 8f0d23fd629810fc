"""`BernoulliClassifier`: the service's training code behind scikit-learn's interface."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.datasets.dataset import Dataset, center_blocks
from bernoullinet.encoding.signature import Signature
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.library import features, to_table
from bernoullinet.network.formulas import apply_threshold, sigmoid
from bernoullinet.reports.training import DataNotes
from bernoullinet.settings.base import parse_options
from bernoullinet.settings.reading import Input
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables.formats.dataframe import is_frame
from bernoullinet.training.pipeline import train_model

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
    from sklearn.utils.class_weight import compute_class_weight
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ImportError("BernoulliClassifier needs scikit-learn: pip install scikit-learn") from error

_FLOAT_DTYPES = [np.float64, np.float32]


class BernoulliClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier whose parameters are the training settings, with `random_state` as `seed`.

    None selects the default. No test rows are held out, and NaN is a missing value. `early_stopping=False` trains one
    network on every row for all its epochs. `sample_weight` applies to the loss, and not to the scaling. After `fit`,
    `model_` is a `Model` that can be saved and served, whose positive label is `classes_[1]`.
    """

    def __init__(
        self,
        hidden_dims: Sequence[int] | None = None,
        *,
        population: bool | None = None,
        optimizer: Literal["sgd", "adam"] = "adam",
        lr: float | None = None,
        epochs: int = 200,
        batch_size: int | None = None,
        l1: float | None = None,
        l2: float | None = None,
        standardize: bool = True,
        early_stopping: bool | None = None,
        patience: int | None = None,
        validation_fraction: float | None = None,
        class_weight: Literal["balanced"] | Mapping[Any, float] | None = None,
        missing: Literal["keep", "fill"] = "keep",
        threshold: float | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        device: str = "auto",
    ) -> None:
        self.hidden_dims = hidden_dims
        self.population = population
        self.optimizer = optimizer
        self.lr = lr
        self.epochs = epochs
        self.batch_size = batch_size
        self.l1 = l1
        self.l2 = l2
        self.standardize = standardize
        self.early_stopping = early_stopping
        self.patience = patience
        self.validation_fraction = validation_fraction
        self.class_weight = class_weight
        self.missing = missing
        self.threshold = threshold
        self.random_state = random_state
        self.device = device

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on X [rows x columns]: numbers, or a data frame with text columns. Rows of weight 0 are dropped."""
        if self.missing not in ("keep", "fill"):
            raise InvalidInput(f"missing: expected keep or fill, found {quote_value(self.missing)}", field="missing")
        has_text = _has_text(X)
        if has_text:
            rows, labels = validate_data(self, X, y, skip_check_array=True)
            labels = column_or_1d(check_array(labels, dtype=None, ensure_2d=False, input_name="y"), warn=True)
            check_consistent_length(rows, labels)
        else:
            rows, labels = validate_data(self, X, y, dtype=_FLOAT_DTYPES, ensure_all_finite="allow-nan")
        check_classification_targets(labels)
        classes, codes = np.unique(labels, return_inverse=True)
        if len(classes) > 2:
            message = f"Only binary classification is supported. y has {len(classes)} classes."
            raise InvalidInput(message, code="invalid_label", field="y")
        weights = None if sample_weight is None else _validate_weights("sample_weight", sample_weight, len(rows))
        if isinstance(self.class_weight, Mapping):  # use scikit-learn's matching, in which "a" and "A" differ
            factors = compute_class_weight(dict(self.class_weight), classes=classes, y=classes)
            class_weights = _validate_weights("class_weight", factors[codes], len(rows))
            weights = class_weights if weights is None else class_weights * weights
        if weights is not None and not (keep_mask := weights > 0).all():
            rows = rows.filter(keep_mask) if has_text and not is_frame(rows) else rows[keep_mask]
            codes, weights = codes[keep_mask], weights[keep_mask]
        if codes.min() == codes.max():
            message = f"y: expected two classes, found 1 class: {quote_value(classes.tolist()[codes[0]])}"
            raise InvalidInput(message, code="single_class", field="y")
        settings = self._build_settings(codes)
        if has_text:
            dataset = build_dataset(to_table(rows, None, settings), settings, labels=codes, weights=weights)
        else:
            dataset = self._build_numeric_dataset(rows, codes, weights)
        signature = dataset.signature.model_copy(update={"labels": tuple(map(_to_label, classes.tolist()))})
        notes: DataNotes = {**dataset.notes, "positive_label": signature.labels[1]}
        dataset = replace(dataset, signature=signature, notes=notes)
        self.model_ = train_model(dataset, settings, device=self.device, overwrite=True)
        self._reads_text = has_text
        self.classes_ = classes
        self.n_iter_ = self.model_.report["epochs"]
        self.loss_curve_ = self.model_.report["history"]["train_loss"]
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return each row's logit, the log-odds of `classes_[1]`."""
        check_is_fitted(self)
        if self._reads_text:
            validate_data(self, X, skip_check_array=True, reset=False)
            rows = features(self.model_, X, feature_names=getattr(self, "feature_names_in_", None))
        else:
            rows = validate_data(self, X, dtype=_FLOAT_DTYPES, ensure_all_finite="allow-nan", reset=False)
        z, finite = self.model_.predictor(rows, probabilities=False)
        if not finite:
            raise self.model_.build_nan_error(rows, z)
        return z.astype(np.float64)

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the probabilities [rows x 2], in the order of `classes_`."""
        return sigmoid(np.outer(self.decision_function(X), (-1, 1)))

    def predict_log_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Return the natural logarithm of `predict_proba`."""
        return -np.logaddexp(0, np.outer(self.decision_function(X), (1, -1)))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return each row's class: `classes_[1]` where its probability is at least the model's threshold."""
        is_positive = apply_threshold(sigmoid(self.decision_function(X)), self.model_.threshold)
        return self.classes_[is_positive]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.input_tags.allow_nan = True
        return tags

    def _build_numeric_dataset(
        self, rows: NDArray[Any], codes: NDArray[np.intp], weights: NDArray[np.float64] | None
    ) -> Dataset:
        names = tuple(getattr(self, "feature_names_in_", (f"x{k + 1}" for k in range(rows.shape[1]))))
        has_missing = np.isnan(rows).any(axis=0).tolist()
        inputs = tuple(Input(name=name, may_be_empty=missing) for name, missing in zip(names, has_missing, strict=True))
        signature = Signature(inputs=inputs, feature_names=names, labels=(0, 1))
        return Dataset(signature, *center_blocks([rows]), codes.astype(np.uint8), weights)

    def _build_settings(self, codes: NDArray[np.intp]) -> TrainSettings:
        class_weight = None if isinstance(self.class_weight, Mapping) else self.class_weight  # `fit` applies a mapping
        state = self.random_state
        seed = state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31 - 1)
        can_stop_early = np.bincount(codes).min() > 1  # each class needs a training row and a validation row
        early_stopping = bool(can_stop_early) if self.early_stopping is None else self.early_stopping
        parameters = {name: getattr(self, name) for name in inspect.signature(BernoulliClassifier).parameters}
        del parameters["random_state"], parameters["device"]
        parameters |= {"early_stopping": early_stopping, "seed": int(seed)}
        if not early_stopping:
            parameters["validation_fraction"] = 0
        fields = {name: value for name, value in parameters.items() if value is not None}
        return parse_options(TrainSettings, fields | {"test_fraction": 0, "class_weight": class_weight})


def _has_text(X: Any) -> bool:
    """Return whether `X` is a pandas, Polars or Arrow table with a column that is not numeric."""
    if is_frame(X):
        return any(dtype.kind not in "biuf" for dtype in X.dtypes)
    if not hasattr(X, "__arrow_c_stream__") or len(getattr(X, "shape", ())) != 2:
        return False
    arrow_types = pa.RecordBatchReader.from_stream(X).schema.types
    return not all(pa.types.is_integer(t) or pa.types.is_floating(t) or pa.types.is_boolean(t) for t in arrow_types)


def _validate_weights(field: str, values: ArrayLike, row_count: int) -> NDArray[np.float64]:
    array = np.full(row_count, values) if np.isscalar(values) else values
    weights = check_array(array, dtype=np.float64, ensure_2d=False, ensure_non_negative=True, input_name=field)
    if weights.shape != (row_count,):
        message = f"{field}: expected shape [{row_count}], found {list(weights.shape)}"
        raise InvalidInput(message, code="wrong_shape", field=field)
    if not weights.any():
        raise InvalidInput(f"{field}: expected a weight above zero, found none", field=field)
    return weights


def _to_label(value: Any) -> Any:
    """Return `value` as a type that the model file can store."""
    return value if isinstance(value, bool | int | float | str) else str(value)
