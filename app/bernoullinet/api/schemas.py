"""Request and response schemas. Rows are validated as arrays, and are declared here only for OpenAPI."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, GetJsonSchemaHandler, GetPydanticSchema

from bernoullinet.api.serving.fields import Name, PredictFields, Version
from bernoullinet.encoding.outliers import UnusualInput
from bernoullinet.encoding.ranges import TrainingRanges
from bernoullinet.reports.base import Label
from bernoullinet.reports.doubtful_times import DoubtfulTimes
from bernoullinet.reports.explanation import Explanation
from bernoullinet.reports.training import Report
from bernoullinet.settings.base import Options
from bernoullinet.settings.births import Birth as BirthFields
from bernoullinet.settings.births import Recipe
from bernoullinet.settings.reading import Input
from bernoullinet.settings.training import StudySettings, TrainSettings

type Cell = float | str | bool | None
type OrderedRow = list[Cell]
type NamedRow = dict[str, Cell]
type BirthId = int | str | None


class _BirthRow(BirthFields):
    model_config = ConfigDict(extra="allow")

    __pydantic_extra__: dict[str, Cell]
    id: BirthId = None
    """An identifier, which the response returns in `ids`."""


class UtcBirth(_BirthRow):
    """A birth in Universal Time. Further fields are the model's own columns, or those that the settings name."""

    utc: str
    """The date and time in Universal Time, such as 1924-04-24T19:00:00Z."""


class LocalBirth(_BirthRow):
    """A birth in local time. Further fields are the model's own columns, or those that the settings name."""

    date: str
    """The local date, such as 1924-04-24."""


type Birth = UtcBirth | LocalBirth


class Rows(Options):
    features: list[OrderedRow] | list[NamedRow] | None = None
    """One example per row: a list of values in the model's input order, or an object keyed by column name."""
    births: list[Birth] | None = None
    """One example per birth, as an alternative to `features`."""


class Upload(Options):
    file: Annotated[str, Field(json_schema_extra={"format": "binary"})]
    """A table as CSV, TSV, xlsx, Parquet, JSON Lines, .npy or Astro-Databank XML."""


class PredictRequest(PredictFields, Rows):
    """Rows to predict."""


class PredictForm(PredictFields, Upload):
    """A file of rows to predict."""


class ScoredRows(Options):
    """The fields that a prediction and a forecast share."""

    model: str
    version: int
    ids: list[BirthId] | None = None
    """Each birth's `id`. Absent if none has one."""
    verdict: str | None = None
    """Whether the chart adds predictive information beyond era, season, place, clock time and, for events, age."""
    caveat: str | None = None
    """A limitation on interpreting the probabilities."""
    unusual: list[UnusualInput] | None = None
    """The first 100 inputs far outside the training ranges, with a forecast's ages and years. Absent if none is."""
    unusual_rows: int | None = None
    """The number of rows with an unusual input."""
    doubtful_times: DoubtfulTimes | None = None
    """The number of births whose time may be wrong, by cause. Absent if there are none."""
    rows: list[int] | None = None
    """If rows may be dropped: the row numbers of the retained rows."""
    dropped: dict[str, int] | None = None
    """If rows may be dropped: the number of dropped rows, by reason."""


class Prediction(ScoredRows):
    probabilities: list[float]
    """The probability of the positive label, for each row."""
    labels: list[Label]
    """The label values that the model was trained with."""
    explanations: list[Explanation] | None = None
    """With `explain`: each row's log-odds, as a base value plus each input's contribution."""


class TrainFields(TrainSettings):
    model: Name
    """The name of the model to add a version to."""
    feature_names: tuple[str, ...] | None = None
    """The names of the values in each row. Defaults to x1, x2 and so on."""


class TrainRequest(TrainFields, Rows):
    """Training rows."""

    labels: list[Label] | None = None
    """One binary label per row. Omit it if `label` names a column, or for a list of events."""
    weights: list[float] | None = None
    """One sample weight per row."""


class TrainForm(TrainFields, Upload):
    """A file of training rows."""


class StudyFields(StudySettings):
    feature_names: tuple[str, ...] | None = None
    """The names of the values in each row of `features`, which can hold a birth's fields and a group column."""


class StudyRequest(StudyFields, Rows):
    """Births to study."""


class StudyForm(StudyFields, Upload):
    """A file of births to study."""


def _remove_required(schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
    json_schema = handler.resolve_ref_schema(handler(schema))
    return {key: value for key, value in json_schema.items() if key != "required"}


class ModelVersion(Options):
    version: int
    created: str | None = None
    dims: list[int] | None = None
    """The width of each layer, from the features to the output."""
    inputs: list[Input] | None = None
    """The columns that a prediction request must supply, apart from a birth."""
    recipe: Recipe | None = None
    feature_names: list[str] | None = None
    labels: list[Label] | None = None
    """The negative and positive label values."""
    usual: TrainingRanges | None = None
    """The ranges of the training inputs, if known."""
    threshold: float | None = None
    """The minimum probability for the positive label."""
    settings: dict[str, Any] | None = None
    report: Annotated[Report, GetPydanticSchema(get_pydantic_json_schema=_remove_required)] | None = None
    """Absent from a list without `reports`, and empty for a model created from weights alone."""
    held_back: str | None = None
    """Why this version did not go live when it was saved. Absent if it did, or has been promoted since."""
    error: str | None = None
    """Why this version's file cannot be read. The other fields are then absent."""


class ModelInfo(Options):
    name: str
    live: int | None
    ready: bool
    """Whether this server has the live version loaded."""
    error: str | None = None
    """Why the live version could not be loaded."""
    resident: dict[str, Literal["cpu", "cuda"]] = Field(default_factory=dict)
    """Where this server holds the weights of each version that it has loaded, by version number."""
    total: int
    """The model's total number of versions."""
    versions: list[ModelVersion]
    """One page of versions, oldest first. The first page holds the newest versions and the live version."""


class Promotion(Options):
    version: Version
    """The version to make live."""


class Health(Options):
    status: str
    models: int | None = None
    """The number of models being served."""
    damaged: int | None = None
    """The number of models that failed to load. `GET /models` lists them with their errors."""
