"""The Python API: training and prediction with the service's settings, without a server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bernoullinet.encoding.outliers import UnusualInput
from bernoullinet.errors import InvalidInput, quote_value
from bernoullinet.inference.model import Model
from bernoullinet.inference.scoring import Scorer
from bernoullinet.reports.doubtful_times import DoubtfulTimes, key_counts_by_code
from bernoullinet.reports.evaluation import Evaluation
from bernoullinet.reports.evidence import Study
from bernoullinet.reports.forecast import Period
from bernoullinet.settings.base import parse_options
from bernoullinet.settings.forecast import ForecastOptions
from bernoullinet.settings.reading import ReadOptions
from bernoullinet.settings.training import EvaluateOptions, PredictOptions, StudySettings, TrainSettings
from bernoullinet.tables.formats.dataframe import extract_values, is_frame, wrap_frame
from bernoullinet.tables.memory import wrap_columns, wrap_matrix, wrap_rows
from bernoullinet.tables.table import Table, Values

if TYPE_CHECKING:
    from bernoullinet.inference.explanations import Explanations

Data = Any  # a path, an array, a data frame, a list of rows, one row, or a dict of columns
_DEFAULT_OPTIONS = PredictOptions()  # validating the defaults on each call would take 20% of a small prediction


@dataclass(frozen=True, eq=False)
class Prediction:
    """The result of `predict`, with one probability and one label for each row that was scored."""

    probabilities: NDArray[np.float32]  # of the positive label
    labels: NDArray[Any]  # in the label values that the model was trained with
    rows: NDArray[np.int64]  # each prediction's 1-based row number in the data; a file's header counts as a row
    dropped: dict[str, int]  # with `missing="drop"`: the dropped row count per reason
    verdict: str | None = None  # whether the chart improved on a baseline of era, season, place and clock time
    caveat: str | None = None  # a warning on how to interpret the probabilities
    unusual: list[UnusualInput] = field(default_factory=list)  # the first inputs far outside the training range
    unusual_rows: int = 0  # the number of rows with such an input
    doubtful_times: DoubtfulTimes = field(default_factory=DoubtfulTimes)  # births with a suspect time, by cause
    explanations: "Explanations | None" = None  # with `explain=True`: one `{"base", "effects"}` per row
    ids: list[int | str | None] | None = None  # each birth's `id`, if the data has that field


@dataclass(frozen=True, eq=False)
class Forecast:
    """The result of `forecast`. The fields from `rows` on are as in `Prediction`."""

    periods: list[Period]  # each is `{"start", "end"}`, both inclusive
    probabilities: NDArray[np.float64]  # [births x periods]: of the first event, given none before `start`
    baseline: NDArray[np.float64]  # the same without the chart
    conditional: bool  # whether each row assumes an event in the range, and so sums to 1
    rows: NDArray[np.int64]
    dropped: dict[str, int]
    verdict: str | None = None
    caveat: str | None = None
    unusual: list[UnusualInput] = field(default_factory=list)
    unusual_rows: int = 0
    doubtful_times: DoubtfulTimes = field(default_factory=DoubtfulTimes)
    ids: list[int | str | None] | None = None


def train(
    data: Data,
    labels: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    feature_names: Sequence[str] | None = None,
    continue_from: Model | None = None,
    device: str = "auto",
    **settings: Any,
) -> Model:
    """Train a model on `data`, and return it without saving it.

    `data` is a file's path, an array [rows x columns], a pandas or Polars frame, an Arrow table, a dict of columns, or
    a list of rows or births. `feature_names` names its columns. `labels` and `weights` have one value per row; omit
    `labels` if `label=` names a column. `continue_from` is a model to train further, `device` is auto, cpu or cuda, and
    `settings` are the training settings. Raises InvalidInput for invalid data or settings, and TrainingFailedError if
    training diverges.
    """
    from bernoullinet.datasets.assembly import build_dataset
    from bernoullinet.network.devices import validate_device
    from bernoullinet.training import pipeline

    _validate_optional_model("continue_from", continue_from)
    if isinstance(class_weights := settings.get("class_weight"), Mapping):
        settings["class_weight"] = {str(label): weight for label, weight in class_weights.items()}
    options, device = parse_options(TrainSettings, settings), validate_device(device)
    table = to_table(data, feature_names, options)
    columns = {"labels": _to_column("labels", labels), "weights": _to_column("weights", weights)}
    dataset = build_dataset(table, options, parent=continue_from, **columns)
    return pipeline.train_model(dataset, options, parent=continue_from, device=device, overwrite=True)


def study(births: Data, *, feature_names: Sequence[str] | None = None, **settings: Any) -> Study:
    """Test `births` (see `train`), or each `by=` group of them, against chance. `settings` are the study settings."""
    from bernoullinet.evidence.study.reading import read_study_dataset
    from bernoullinet.evidence.study.result import run_study

    options = parse_options(StudySettings, settings)
    return run_study(read_study_dataset(to_table(births, feature_names, options), options), options)


def predict(model: Model, data: Data, *, feature_names: Sequence[str] | None = None, **options: Any) -> Prediction:
    """Predict each row of `data` (see `train`), or raise InvalidInput. `options` are the prediction settings."""
    parsed = parse_options(PredictOptions, options) if options else _DEFAULT_OPTIONS
    if feature_names is None and _is_feature_frame(data, model):
        data = data.to_numpy()
    if model.encoder.is_feature_matrix(data) and feature_names is None and parsed.missing == "refuse":
        p_hat = model.predict_probability(data)
        X = np.atleast_2d(data)
        dropped, ids = {}, None
        rows = np.arange(1, len(p_hat) + 1)
        outliers = model.encoder.find_outliers(X)
        if model.invalidate_rows(X, p_hat, outliers):
            raise model.build_nan_error(X, p_hat)
        explanations = model.explainer(X) if parsed.explain else None
    else:
        scorer = Scorer(to_table(data, feature_names, parsed), model, parsed)
        rows, p_hat, explanations = scorer.score_table()
        dropped, ids = dict(scorer.reader.drop_counts), scorer.reader.ids
        outliers = scorer.reader.outliers
    labels = model.decode_labels(p_hat, parsed.threshold)
    return Prediction(
        p_hat,
        labels,
        rows,
        dropped,
        unusual=outliers.entries,
        unusual_rows=outliers.row_count,
        doubtful_times=key_counts_by_code(outliers.uncertain_time_counts),
        explanations=explanations,
        ids=ids,
        **model.notices,
    )


def forecast(
    model: Model, births: Data, *, start: date | str, end: date | str, period: str = "month", **options: Any
) -> Forecast:
    """Return each birth's probability of the event in each `period` (day, week, month or year) from `start` to `end`.

    `births` is as `data` in `train`, and `options` are the other forecast settings.
    """
    from bernoullinet.forecasting.forecaster import Forecaster, collect_blocks

    parsed = parse_options(ForecastOptions, {"start": start, "end": end, "period": period, **options})
    forecaster = Forecaster(to_table(births, None, parsed), model, parsed)
    periods, outliers = forecaster.date_range.periods, forecaster.reader.outliers
    rows, probabilities, baseline = collect_blocks(forecaster, forecaster)
    return Forecast(
        periods,
        probabilities,
        baseline,
        forecaster.is_conditional,
        rows,
        dict(forecaster.reader.drop_counts),
        unusual=outliers.entries,
        unusual_rows=outliers.row_count,
        doubtful_times=key_counts_by_code(outliers.uncertain_time_counts),
        ids=forecaster.reader.ids,
        **forecaster.notices,
    )


def evaluate(
    model: Model,
    data: Data,
    labels: ArrayLike | None = None,
    *,
    against: Model | None = None,
    feature_names: Sequence[str] | None = None,
    **options: Any,
) -> Evaluation:
    """Return test metrics on new labelled rows (see `train`). `against` is a second model to compare on them."""
    from bernoullinet.evaluation.evaluate import evaluate_table

    _validate_optional_model("against", against)
    parsed = parse_options(EvaluateOptions, options)
    return evaluate_table(to_table(data, feature_names, parsed), model, parsed, _to_column("labels", labels), against)


def features(model: Model, data: Data, *, feature_names: Sequence[str] | None = None, **options: Any) -> NDArray[Any]:
    """Encode `data` as the unscaled matrix [rows x features] that `Model.predict_probability` and ONNX take."""
    parsed = parse_options(PredictOptions, options)
    return model.encoder.encode_table(to_table(data, feature_names, parsed), parsed)


def _validate_optional_model(field: str, value: object) -> None:
    if not isinstance(value, Model | None):
        raise InvalidInput(f"{field}: expected a Model, found {quote_value(value)}", code="wrong_type", field=field)


def _is_feature_frame(data: Data, model: Model) -> bool:
    """Return whether `data` is a float data frame whose columns are the model's features, in order."""
    names_match = is_frame(data) and data.columns.tolist() == list(model.signature.feature_names)
    all_floats = names_match and all(isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in set(data.dtypes))
    return all_floats and model.encoder.is_all_numeric and len(data) > 0


def to_table(data: Data, names: Sequence[str] | None, options: ReadOptions) -> Table:
    """Convert `data` to a Table. Its column names are kept, since matching by position could misassign values."""
    names = None if names is None else list(names)
    if isinstance(data, str | PathLike):
        from bernoullinet.births.user_files import read_table

        if names is not None:
            message = "feature_names: cannot be combined with a file, which defines its own column names"
            raise InvalidInput(message, code="conflicting_settings", field="feature_names")
        return read_table(data, options)
    if is_frame(data):
        return wrap_frame(data, names, options.decimal)
    if hasattr(data, "__arrow_c_stream__") and not hasattr(data, "iloc"):
        from bernoullinet.tables.formats.binary import wrap_arrow_table

        return wrap_arrow_table(data, names, options.decimal)
    data = _normalize_row(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, Mapping):
        if data and all(map(np.ndim, data.values())):
            return wrap_columns(list(map(extract_values, data.values())), names or list(data), options.decimal)
        data = [dict(data)]
    if not isinstance(data, list | tuple | np.ndarray) or not len(data):
        actual = "no rows" if isinstance(data, list | tuple | np.ndarray) else type(data).__name__
        message = f"expected a path, an array, a data frame, rows or a dict of columns, found {actual}"
        raise InvalidInput(message, code="no_rows" if actual == "no rows" else "wrong_type")
    if not isinstance(data, np.ndarray) and _normalize_row(data[0]) is not data[0]:
        data = list(map(_normalize_row, data))
    if isinstance(data[0], dict | list | tuple):
        return wrap_rows(data, names, options.decimal)
    X = np.atleast_2d(data)
    return wrap_matrix(X, names) if X.dtype.kind in "biuf" else wrap_rows(X.tolist(), names, options.decimal)


def _normalize_row(row: Any) -> Any:
    """Convert a named tuple or a Series to a dict (a list, if its index has no names). Pass anything else through."""
    if hasattr(row, "iloc"):
        values = extract_values(row).tolist()
        return dict(zip(row.index, values, strict=True)) if any(isinstance(key, str) for key in row.index) else values
    return row._asdict() if hasattr(row, "_asdict") else row


def _to_column(field: str, values: ArrayLike | None) -> Values | None:
    if values is None:
        return None
    column = extract_values(values)
    if column.ndim != 1 and column.shape[1:] != (1,):
        hint = f"; `{field[:-1]}=` names a column" if isinstance(values, str) else ""
        message = f"{field}: expected one value per row, found shape {list(column.shape)}{hint}"
        raise InvalidInput(message, code="wrong_shape", field=field)
    if column.dtype != object:
        return column.ravel()
    return [value.item() if isinstance(value, np.generic) else value for value in column.ravel().tolist()]
