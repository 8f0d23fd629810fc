"""A trained network with everything that prediction needs: its inputs, scaling and label values."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bernoullinet.encoding.encoder import EMPTY_CELL_HINT, Encoder, extract_parse_options
from bernoullinet.encoding.input_reader import MAX_MAGNITUDE
from bernoullinet.encoding.outliers import OutlierCollector, select_long_tail_categories
from bernoullinet.encoding.ranges import TrainingRanges
from bernoullinet.encoding.signature import Signature
from bernoullinet.errors import ErrorCode, InvalidInput, quote_value
from bernoullinet.inference.row_hashes import HoldoutSample, TrainingRowHashes
from bernoullinet.network.formulas import apply_threshold, flatten_layers
from bernoullinet.network.piecewise import PiecewiseLinearEncoding
from bernoullinet.reports.base import Label
from bernoullinet.reports.privacy import redact_report, redact_settings
from bernoullinet.reports.training import Report, make_empty_report
from bernoullinet.settings.base import parse_options
from bernoullinet.settings.reading import list_named_columns
from bernoullinet.tables.cells import fold_text

if TYPE_CHECKING:
    from bernoullinet.inference.explanations import Explainer
    from bernoullinet.network.predictor import Predictor

MAX_FLOAT32_DEVIATIONS = 16  # at this many standard deviations from 0, float32 still resolves a millionth of one
CLASS_WEIGHT_CAVEAT = (
    "The model was trained with class_weight, so its probabilities rank the rows but are not calibrated."
)


def format_utc_now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


@dataclass(frozen=True, eq=False)
class Scaling:
    """Standardization, (value - mean) / scale with float64 [features] arrays, followed by the `piecewise` encoding."""

    mean: NDArray[np.float64]
    scale: NDArray[np.float64]
    piecewise: PiecewiseLinearEncoding | None = None  # if None, scaled features feed layer 1, and none may be NaN


@dataclass(frozen=True, eq=False)
class Model:
    """A trained model, as returned by `train`, `load_model` and `Store.load`. Any number of threads may share one.

    `report` is its training report, `settings` its training settings and `threshold` its default threshold. `signature`
    has its `inputs`, `recipe`, `feature_names` and `labels` (negative, positive).
    """

    signature: Signature
    dims: tuple[int, ...]  # feature count, hidden layer widths, 1
    theta: NDArray[np.float32]  # flat parameters of layers of `widths`; see `network.formulas`
    scaling: Scaling
    settings: dict[str, Any] = field(default_factory=dict)
    report: Report = field(default_factory=make_empty_report)
    row_hashes: TrainingRowHashes | None = None
    created: str = field(default_factory=format_utc_now)
    device: str = "auto"  # the prediction device; not stored in the model file
    usual: TrainingRanges | None = None  # the ranges of the training data, if known
    threshold: float = 0.5  # the lowest probability that is labelled positive
    holdout: HoldoutSample | None = None  # set by training, for promotion; never stored or pickled

    @staticmethod
    def from_weights(
        W: Sequence[ArrayLike],
        b: Sequence[ArrayLike],
        *,
        feature_names: Sequence[str] | None = None,
        labels: Sequence[Label] = (0, 1),
        mean: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
    ) -> "Model":
        """Build a model from `W[l]` [n_out x n_in] and `b[l]` [n_out x 1], as in `BernoulliNet` and the article.

        `feature_names` defaults to x1, x2 and so on. `labels` is (negative, positive). `mean` and `scale`, scalars or
        [features], standardized the training data. Raises InvalidInput for an invalid shape or value.
        """
        dims, theta = _pack_weights(W, b)
        names = tuple(f"x{k + 1}" for k in range(dims[0])) if feature_names is None else tuple(feature_names)
        if len(names) != dims[0]:
            message = f"feature_names: expected {dims[0]} names, found {len(names)}"
            raise InvalidInput(message, code="wrong_shape", field="feature_names")
        inputs, label_pair = [{"name": name} for name in names], np.asarray(labels, object).tolist()
        values = [value.item() if isinstance(value, np.generic) else value for value in label_pair]
        signature = parse_options(Signature, {"inputs": inputs, "feature_names": names, "labels": values})
        validate_signature(signature)
        scaling = Scaling(_broadcast_values("mean", mean, dims[0]), _broadcast_values("scale", scale, dims[0]))
        if scaling.scale.min() < 1e-300:
            raise InvalidInput(f"scale: expected numbers above 0, found {scaling.scale.min():g}", field="scale")
        return Model(signature, dims, theta, scaling)

    def __getstate__(self) -> dict[str, Any]:
        """Omit caches bound to this process's memory and device: scikit-learn copies estimators across processes."""
        omitted = ("predictor", "explainer", "holdout")  # `holdout` has rows of the user's data
        return {name: value for name, value in vars(self).items() if name not in omitted}

    def __repr__(self) -> str:
        return f"Model(dims={self.dims}, labels={self.signature.labels}, created={self.created!r})"

    def _repr_html_(self) -> str:
        from bernoullinet.reports.html import render_model_page, wrap_in_iframe

        return wrap_in_iframe(render_model_page(self.to_report_document()))

    def to_report_document(self) -> dict[str, Any]:
        """Return the redacted JSON document that the HTML report embeds."""
        return {
            **self.signature.model_dump(mode="json"),
            "dims": self.dims,
            "settings": redact_settings(self.settings),
            "report": redact_report(self.report),
            "created": self.created,
        }

    @cached_property
    def notices(self) -> dict[str, str]:
        """The evidence `verdict` and a `caveat` on interpreting the probabilities. Both accompany predictions."""
        evidence: Mapping[str, Any] = self.report.get("evidence") or {}
        notices = {key: evidence[key] for key in ("verdict", "caveat") if evidence.get(key)}
        if self.settings.get("class_weight"):
            notices["caveat"] = f"{notices.get('caveat', '')} {CLASS_WEIGHT_CAVEAT}".lstrip()
        return notices

    @cached_property
    def encoder(self) -> Encoder:
        is_imputing = self.scaling.piecewise is not None and self.settings.get("missing") == "keep"
        imputed_names = frozenset(spec.name for spec in self.signature.inputs if is_imputing and not spec.may_be_empty)
        notes = self.report.get("data", {})
        long_tail_names = select_long_tail_categories(notes.get("rare_cells", {}), notes.get("rows", 0))
        options, label_column = extract_parse_options(self.settings), self.settings.get("label")
        return Encoder(self.signature, options, self.usual, label_column, imputed_names, long_tail_names)

    @cached_property
    def extra_birth_fields(self) -> tuple[str, ...]:
        """The further fields that a JSON birth may have: `id`, the inputs, and other columns named in training."""
        return ("id", *(spec.name for spec in self.signature.inputs), *list_named_columns(self.settings))

    @property
    def label_column(self) -> str | None:
        """The name of the training table's label column, or None if the labels were given separately."""
        return self.report.get("data", {}).get("label_column") or self.settings.get("label")

    @property
    def needs_float64(self) -> bool:
        """Whether float32 is too coarse for some feature, as it is for Julian days or timestamps."""
        mean, scale = self.scaling.mean, self.scaling.scale
        return bool((np.abs(mean) / MAX_FLOAT32_DEVIATIONS > scale).any() or np.abs(np.log10(scale)).max() > 30)

    @property
    def widths(self) -> tuple[int, ...]:
        """`dims`, but starting with the first layer's input count, which the piecewise encoding increases."""
        return (len(self.scaling.piecewise), *self.dims[1:]) if self.scaling.piecewise else self.dims

    @cached_property
    def piecewise(self) -> PiecewiseLinearEncoding | None:
        """The piecewise encoding for prediction: an empty cell yields NaN, unless the encoder accepts it."""
        if self.scaling.piecewise is None:
            return None
        return self.scaling.piecewise.with_required_features(~self.encoder.nullable_mask)

    @cached_property
    def predictor(self) -> "Predictor":
        from bernoullinet.network.predictor import Predictor, build_scaling

        scaling = build_scaling(self.dims[0], self.scaling.mean, self.scaling.scale)
        return Predictor(self.widths, self.theta, scaling, self.device, self.piecewise)

    @cached_property
    def explainer(self) -> "Explainer":
        from bernoullinet.inference.explanations import Explainer

        return Explainer(self.signature, self.widths, self.theta, self.scaling.mean, self.scaling.scale, self.piecewise)

    def compute_probabilities(self, X: NDArray[Any]) -> NDArray[np.float32]:
        """Return p_hat [rows] for `X` [rows x features], with NaN for a row that is not finite or overflows."""
        return self.predictor(X)[0]

    def predict_probability(self, X: ArrayLike) -> NDArray[np.float32]:
        """Return the positive class's probability, float32 [rows], for `X` [rows x features] or one row [features].

        Columns are `signature.feature_names`: in order or, in a data frame, by name. Raises InvalidInput for a wrong
        shape or dtype, and with the row and column for a value that is not finite or overflows the network.
        """
        rows = X if type(X) is np.ndarray else self._to_feature_matrix(X)
        rows = rows[None] if rows.ndim == 1 else rows
        if rows.shape[1:] != self.dims[:1] or rows.dtype.kind not in "biuf":
            message = f"expected numbers shaped [rows, {self.dims[0]}], found {rows.dtype} shaped {list(rows.shape)}"
            code: ErrorCode = "wrong_shape" if rows.dtype.kind in "biuf" else "wrong_type"
            raise InvalidInput(message, code=code, field="features")
        p_hat, is_finite = self.predictor(rows)
        if not is_finite:
            raise self.build_nan_error(rows, p_hat)
        return p_hat

    def predict_label(self, X: ArrayLike, threshold: float | None = None) -> NDArray[Any]:
        """Return a label per row of `X`, as for `predict_probability`. `threshold` defaults to the model's own."""
        return self.decode_labels(self.predict_probability(X), threshold)

    def decode_labels(self, p_hat: NDArray[np.float32], threshold: float | None = None) -> NDArray[Any]:
        negative, positive = self.signature.labels
        values = np.array([negative, positive], None if type(negative) is type(positive) else object)
        return values[apply_threshold(p_hat, self.resolve_threshold(threshold))]

    def resolve_threshold(self, threshold: float | None) -> float:
        """Return `threshold` after validating it, or the model's own if it is None."""
        if threshold is None:
            return self.threshold
        if not 0 <= threshold <= 1:
            raise InvalidInput(f"threshold: expected 0 to 1, found {quote_value(threshold)}", field="threshold")
        return threshold

    def invalidate_rows(self, X: NDArray[Any], p_hat: NDArray[np.float32], outliers: OutlierCollector) -> bool:
        """Set `p_hat` to NaN for rows with an oversized value or invalid chart features. Return whether any has."""
        has_oversized_rows = _invalidate_oversized_rows(X, p_hat, outliers)
        if (domain := self.encoder.chart_domain) and (row_indices := domain.find_invalid_rows(X)):
            p_hat[row_indices] = np.nan
            return True
        return has_oversized_rows

    def build_nan_error(self, X: NDArray[Any], p_hat: NDArray[np.float32]) -> InvalidInput:
        """Return the error for the first row of `X` whose `p_hat` is NaN."""
        row = int(np.isnan(p_hat).argmax())
        if (domain := self.encoder.chart_domain) and domain.find_invalid_rows(X[row : row + 1]):
            feature, detail, code = domain.describe_violation(X[row])
            name = self.signature.feature_names[feature]
            message = f"row {row + 1}, feature {name!r}: {detail}"
            return InvalidInput(message, code=code, field="features", row=row + 1, column=name)
        values = np.where(np.isnan(X[row]) & self.encoder.nullable_mask, self.scaling.mean, X[row])
        with np.errstate(all="ignore"):
            distances = np.abs((values - self.scaling.mean) / self.scaling.scale)
        column = int(distances.argmax() if np.isfinite(values).all() else np.isfinite(values).argmin())
        name, value = self.signature.feature_names[column], values[column]
        expected = "a number small enough not to overflow the network" if np.isfinite(value) else "a finite number"
        message = f"row {row + 1}, column {column + 1} ({name!r}): expected {expected}, found {value:g}"
        if np.isnan(value) and column < self.signature.chart_offset and self.scaling.piecewise:
            message += EMPTY_CELL_HINT
        code = "missing_value" if np.isnan(value) else "out_of_range"
        return InvalidInput(message, code=code, field="features", row=row + 1, column=name)

    def _to_feature_matrix(self, X: Any) -> NDArray[Any]:
        column_names = X.keys() if hasattr(X, "iloc") else getattr(X, "columns", ())  # a Series has only an index
        if any(isinstance(name, str) for name in column_names):
            names = list(self.signature.feature_names)
            if missing_names := [name for name in names if name not in column_names]:
                message = f"expected a column named {quote_value(missing_names[0])}, found none"
                raise InvalidInput(message, code="missing_column", column=missing_names[0])
            X = X[names]
        return _to_float_array("features", X)


def have_different_label_columns(model: Model, other: Model) -> bool:
    """Return whether both models record a label column, and the names differ by more than case and spacing."""
    name, other_name = model.label_column, other.label_column
    return bool(name and other_name and fold_text(name) != fold_text(other_name))


def _invalidate_oversized_rows(X: NDArray[Any], p_hat: NDArray[np.float32], outliers: OutlierCollector) -> bool:
    """Set `p_hat` to NaN for rows with a value beyond MAX_MAGNITUDE, and return whether there are any."""
    # The piecewise encoding would silently clip such values. Only the rows in `outliers` need to be checked.
    if not outliers.row_count:
        return False
    is_too_large = np.abs(X[outliers.last_row_indices]) > np.float64(MAX_MAGNITUDE)
    if not is_too_large.any():
        return False
    p_hat[outliers.last_row_indices[is_too_large.any(axis=1)]] = np.nan
    return True


def validate_signature(signature: Signature) -> None:
    """Require unique feature names and two distinct labels that both JSON and tensors can represent."""
    counts = Counter(signature.feature_names)
    if len(counts) < len(signature.feature_names):
        name, count = counts.most_common(1)[0]
        message = f"feature_names: expected unique names, found {quote_value(name)} {count} times"
        raise InvalidInput(message, code="duplicate_column", field="feature_names")
    negative, positive = signature.labels
    has_overflow = any(isinstance(label, int) and not -(2**63) <= label < 2**64 for label in signature.labels)
    if negative == positive or has_overflow:
        actual = f"{quote_value(negative)} and {quote_value(positive)}"
        message = f"labels: expected two distinct values, with integers of up to 64 bits, found {actual}"
        raise InvalidInput(message, code="invalid_label", field="labels")


def _to_float_array(field: str, values: ArrayLike) -> NDArray[np.float64]:
    try:
        return np.asarray(values, np.float64)
    except (ValueError, TypeError) as error:
        message = f"{field}: expected an array of numbers: {str(error)[:200]}"
        raise InvalidInput(message, code="wrong_type", field=field) from None


def _broadcast_values(field: str, values: ArrayLike, feature_count: int) -> NDArray[np.float64]:
    numbers = _to_float_array(field, values).ravel()
    if len(numbers) not in (1, feature_count) or not np.isfinite(numbers).all():
        actual = quote_value(numbers.tolist())
        raise InvalidInput(f"{field}: expected 1 or {feature_count} finite numbers, found {actual}", field=field)
    return np.broadcast_to(numbers, feature_count).copy()


def _pack_weights(W: Sequence[ArrayLike], b: Sequence[ArrayLike]) -> tuple[tuple[int, ...], NDArray[np.float32]]:
    """Validate `W` and `b`, and return the layer widths and the flat parameter vector."""
    if not 0 < len(W) == len(b):
        message = f"W and b: expected one array per layer in each, found {len(W)} and {len(b)}"
        raise InvalidInput(message, code="wrong_shape", field="W")
    weights = [_to_float_array(f"W[{k}]", array) for k, array in enumerate(W)]
    biases = [_to_float_array(f"b[{k}]", array) for k, array in enumerate(b)]
    for k, (W_k, b_k) in enumerate(zip(weights, biases, strict=True)):
        n_in, n_out = len(weights[k - 1]) if k else "n_in", 1 if k == len(W) - 1 else "n_out"
        is_valid_shape = W_k.ndim == 2 and W_k.size and n_out in ("n_out", len(W_k)) and n_in in ("n_in", W_k.shape[1])
        if not is_valid_shape:
            message = f"W[{k}]: expected shape [{n_out} x {n_in}], found {list(W_k.shape)}"
            raise InvalidInput(message, code="wrong_shape", field="W")
        if b_k.shape not in ((len(W_k), 1), (len(W_k),)):
            message = f"b[{k}]: expected shape [{len(W_k)} x 1], found {list(b_k.shape)}"
            raise InvalidInput(message, code="wrong_shape", field="b")
        for name, array in (("W", W_k), ("b", b_k)):
            if not (max_magnitude := np.abs(array).max()) <= np.finfo(np.float32).max:
                raise InvalidInput(f"{name}[{k}]: expected finite float32 numbers, found {max_magnitude:g}", field=name)
    return (weights[0].shape[1], *map(len, weights)), flatten_layers(weights, biases).astype(np.float32)
