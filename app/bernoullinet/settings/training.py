"""The settings of training and of prediction, shared by the library, the command line and HTTP."""

from collections.abc import Callable
from itertools import pairwise, product
from math import log2, prod
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, WrapValidator, model_validator

from bernoullinet.errors import InvalidInput
from bernoullinet.settings.base import CommaSeparated, Options
from bernoullinet.settings.births import BirthOptions, HouseSystem, RecipeOptions, SectorCount, Zodiac
from bernoullinet.settings.reading import ColumnNames, ColumnOptions, ReadOptions

MAX_BATCH_ACTIVATIONS = 2**28
MAX_CANDIDATES = 256
SINGLE_NETWORK_DEFAULTS = {"population": False, "patience": 20, "validation_fraction": 0.1}

HiddenDims = Annotated[tuple[Annotated[int, Field(ge=1, le=65_536)], ...], Field(max_length=32), CommaSeparated]
LearningRate = Annotated[float, Field(gt=0, le=1e6)]
Penalty = Annotated[float, Field(ge=0, le=1e6)]
Fraction = Annotated[float, Field(ge=0, le=0.5)]
Threshold = Annotated[float, Field(ge=0, le=1)]
_THRESHOLD_RULE_PATTERN = r"^(best_f1|(recall|precision)=(0?\.\d+|1(\.0*)?))$"


def _validate_threshold(value: Any, handler: Callable[[Any], Any]) -> Any:
    try:
        return handler(value)
    except ValidationError:
        raise ValueError("expected a number from 0 to 1, best_f1, or a minimum such as recall=0.8") from None


ThresholdOrRule = Annotated[
    Threshold | Annotated[str, Field(pattern=_THRESHOLD_RULE_PATTERN)], WrapValidator(_validate_threshold)
]


class NetworkSettings(Options):
    """Network and optimizer."""

    population: bool = True
    """Train an ensemble and distill it into one network. Defaults to false with continue_from or no early_stopping."""
    hidden_dims: HiddenDims | None = None
    """The layer widths; [] gives logistic regression. By default 32,16 or 64,64,32 (64,32 if population is false)."""
    optimizer: Literal["sgd", "adam"] = "adam"
    """Stochastic gradient descent or Adam."""
    lr: LearningRate | None = None
    """The learning rate. By default 0.05 for SGD and 0.006 for Adam (0.002 if population is false)."""
    epochs: Annotated[int, Field(ge=1, le=100_000)] = 200
    """The maximum number of passes over the training rows."""
    batch_size: Annotated[int, Field(ge=1, le=2**24)] | None = None
    """The rows per step. By default about sqrt(training rows), from 8 to 1,024, or 32 if population is false."""
    l1: Penalty | None = None
    """Adds l1 times the sum of the absolute weights to the loss. By default the ensemble cross-validates it."""
    l2: Penalty | None = None
    """Adds l2 / 2 times the sum of the squared weights to the loss. By default 1 / rows (one network: at most 0.01)."""
    standardize: bool = True
    """Scale each feature by the training rows' statistics, and clip values outside their range."""
    early_stopping: bool = True
    """Stop when the validation loss stops decreasing, and keep the best weights."""
    patience: Annotated[int, Field(ge=1, le=100_000)] = 6
    """The epochs without a lower validation loss after which training stops; 20 if population is false."""
    validation_fraction: Fraction = 0.16
    """The fraction of rows used for early stopping; 0.1 if population is false."""
    test_fraction: Fraction = 0.2
    """The fraction of rows held out for the report's test metrics."""
    class_weight: Literal["balanced"] | dict[str, Annotated[float, Field(gt=0, le=1e9)]] | None = None
    """A weight per label value, or `balanced`. Class weights bias the probabilities away from the true rates."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The seed of the splits, initial weights and row order. The model also depends on the device and thread count."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if not self.population or not self.early_stopping or getattr(self, "continue_from", None):
            vars(self).update(self.get_single_network_defaults())
        if self.early_stopping and not self.validation_fraction:
            raise ValueError("validation_fraction: expected a value above 0, or early_stopping=false")
        if (holdout_fraction := self.validation_fraction + self.test_fraction) > 0.9:
            raise ValueError(f"validation_fraction + test_fraction: expected 0.9 at most, found {holdout_fraction:g}")
        return self

    def get_single_network_defaults(self) -> dict[str, Any]:
        """Return the single-network defaults for the fields that the caller did not set."""
        if self.population and "population" in self.model_fields_set:
            message = "population: an ensemble requires early_stopping, and cannot be combined with continue_from"
            raise InvalidInput(message, code="conflicting_settings", field="population")
        return {name: value for name, value in SINGLE_NETWORK_DEFAULTS.items() if name not in self.model_fields_set}

    def resolve_hidden_dims(self) -> tuple[int, ...]:
        """Return `hidden_dims` or its default, from which an ensemble may select deeper layers on validation rows."""
        if self.hidden_dims is None:
            return (32, 16) if self.population else (64, 32)
        return self.hidden_dims

    def resolve_lr(self) -> float:
        if self.optimizer == "sgd":
            return self.lr or 0.05
        return self.lr or (0.006 if self.population else 0.002)

    def resolve_batch_size(self, row_count: int) -> int:
        default = 2 ** min(max(round(log2(row_count) / 2 + 0.4), 3), 10) if self.population else 32
        return min(self.batch_size or default, row_count)

    def resolve_penalties(self, row_count: int, strength: float | None = None) -> tuple[float, float]:
        """Return the first layer's (l1, l2). The defaults increase as `row_count` decreases.

        `strength` is an ensemble member's L1 before division by sqrt(row_count).
        """
        strength = strength or (0.1 if self.population else 0.02)
        l1 = strength / row_count**0.5 if self.l1 is None else self.l1
        l2 = 1 / (row_count if self.population else max(row_count, 100)) if self.l2 is None else self.l2
        return l1, l2

    def count_max_parameters(self, input_count: int) -> int:
        return sum((n_in + 1) * n_out for n_in, n_out in pairwise((input_count, *self.resolve_hidden_dims(), 1)))


class Search(Options):
    """A grid of values to search. An omitted setting keeps its single value."""

    hidden_dims: tuple[HiddenDims, ...] = ()
    lr: tuple[LearningRate, ...] = ()
    l1: tuple[Penalty, ...] = ()
    l2: tuple[Penalty, ...] = ()

    @model_validator(mode="after")
    def _check_grid_size(self) -> Self:
        if not self._build_grid():
            raise ValueError("expected a list of values for at least one of hidden_dims, lr, l1 and l2")
        if (count := prod(map(len, self._build_grid().values()))) > MAX_CANDIDATES:
            raise ValueError(f"expected at most {MAX_CANDIDATES} combinations, but the lists give {count:,}")
        return self

    def list_combinations(self) -> list[dict[str, Any]]:
        return [dict(zip(self._build_grid(), values, strict=True)) for values in product(*self._build_grid().values())]

    def _build_grid(self) -> dict[str, tuple[Any, ...]]:
        return {name: tuple(dict.fromkeys(values)) for name, values in self if values}


class SelectionSettings(Options):
    """Cross-validation and search."""

    folds: Annotated[int, Field(ge=2, le=20)] | None = None
    """The number of cross-validation folds. With split_by, each is a period and is trained only on earlier rows."""
    search: Search | None = None
    """A grid of up to 256 combinations, such as {"hidden_dims": [[16], [64, 32]], "lr": [0.001, 0.01]}; also l1 and l2.
    With folds, they are compared on folds without the test rows, which slightly flatters only cross_validation."""


class Hypothesis(Options):
    """A claim, specified before seeing the labels, that `features` change the odds."""

    name: str | None = Field(None, max_length=200)
    features: tuple[str, ...] = Field(min_length=1, max_length=100)
    """A row is exposed if any of these is 1. Non-binary features are summed, and tested per standard deviation."""


def _parse_hypothesis(value: Any) -> Any:
    if isinstance(value, str):
        value = [name.strip() for name in value.split("+")]
    return {"features": value} if isinstance(value, list | tuple) else value


def _wrap_in_list(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


Hypotheses = Annotated[
    tuple[Annotated[Hypothesis, BeforeValidator(_parse_hypothesis)], ...],
    BeforeValidator(_wrap_in_list),
    CommaSeparated,
]


class EvidenceSettings(Options):
    """Evidence for chart effects."""

    evidence: bool = True
    """If the rows have births, test the features against a baseline of era, season, place and clock time."""
    hypotheses: Hypotheses = Field((), max_length=100)
    """Up to 100 features to test by name. Combine several into one with +, as in mars_sector_1+mars_sector_4."""
    covariates: ColumnNames = Field((), max_length=20)
    """Up to 20 columns to add to the baseline, such as source, country or sex. They are not features of the model."""
    simulations: Annotated[int, Field(ge=0, le=1000)] = 0
    """The number of reruns on simulated labels, per effect size, to estimate the test's power. Each effect is planted
    in a random feature of at most a sixth of the rows. Simulations times rows may be at most 50 million."""


class TrainSettings(
    EvidenceSettings, SelectionSettings, RecipeOptions, BirthOptions, ReadOptions, ColumnOptions, NetworkSettings
):
    """The saved version. With its base classes, this holds every setting of a training run."""

    threshold: ThresholdOrRule | None = None
    """The minimum probability of a positive label: a number, best_f1, recall=0.8 or precision=0.9. By default 0.5."""
    activate: bool = True
    """Make the new version live, unless requests would mean something else to it, or it is clearly worse."""
    continue_from: Annotated[int, Field(ge=1, lt=2**31)] | Literal["live"] | None = None
    """A version of the same model, or live, to continue training, reusing its layers, inputs, labels and scaling."""

    def list_candidates(self) -> list[Self]:
        """Return the settings of each search candidate, or `[self]` without a search."""
        return [self.model_copy(update=values) for values in self.search.list_combinations()] if self.search else [self]

    def count_max_parameters(self, input_count: int) -> int:
        return max(NetworkSettings.count_max_parameters(candidate, input_count) for candidate in self.list_candidates())


class StudyOptions(Options):
    """Study design."""

    hypotheses: Hypotheses = Field((), max_length=100)
    """Houses, sectors or transits to count. Combine several with +, as in mars_sector_1+mars_sector_4."""
    by: str | None = None
    """A column of up to 500 groups, such as occupation. Each is tested separately, with one joint correction."""
    by_separator: Annotated[str, Field(min_length=1)] | None = None
    """The separator between several groups in one cell, such as the + in physician+writer."""
    houses: HouseSystem = "regiomontanus"
    """The house system."""
    zodiac: Zodiac = "tropical"
    """The zodiac that defines the signs."""
    outer_planets: bool = False
    """Also test the sectors of Uranus, Neptune and Pluto."""
    sector_count: SectorCount = 12
    """The number of Gauquelin sectors. With 12, each is three of the 36 that charts show."""
    missing: Literal["refuse", "drop"] = "refuse"
    """Whether a row with an invalid birth or no group is an error or is dropped."""
    ignore: ColumnNames = ()
    """Columns to exclude from birth detection, regardless of their names."""


class StudySettings(StudyOptions, BirthOptions, ReadOptions):
    """All settings of a study."""


class ScoringOptions(BirthOptions, ReadOptions):
    """Scoring."""

    threshold: Threshold | None = None
    """The minimum probability of a positive label. By default the model's threshold."""
    missing: Literal["refuse", "drop"] = "refuse"
    """Whether a row with an invalid cell or birth is an error or is dropped."""


class PredictOptions(ScoringOptions):
    """Prediction output."""

    explain: bool = False
    """Also return each input's contribution to the log-odds, relative to a typical row."""


class EvaluateOptions(ScoringOptions):
    """True labels."""

    label: str | None = None
    """The label column. By default the one that the model was trained with."""
