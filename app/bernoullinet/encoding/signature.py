"""The input and output schema of a model."""

from typing import Literal

from pydantic import Field

from bernoullinet.encoding.inputs import list_feature_names
from bernoullinet.reports.base import Label
from bernoullinet.settings.base import Options
from bernoullinet.settings.births import Recipe
from bernoullinet.settings.reading import Input

POSITIVE_SEPARATOR = " or "  # joins several positive values into the one label that predictions return

SeasonFeature = Literal["event_season_sin", "event_season_cos"]
WeekdayFeature = Literal[
    "event_monday",
    "event_tuesday",
    "event_wednesday",
    "event_thursday",
    "event_friday",
    "event_saturday",
    "event_sunday",
]
TimeFeature = Literal["event_age", "years_since_2000", "years_observed", SeasonFeature, WeekdayFeature]


class Signature(Options):
    """A model's inputs, features and label values."""

    inputs: tuple[Input, ...] = ()
    """The columns that a caller supplies, apart from a birth."""
    recipe: Recipe | None = None
    """The recipe that computes the chart features, for a model of births."""
    feature_names: tuple[str, ...]
    """The network's inputs, after angles, categories and births are encoded. Chart features come last."""
    labels: tuple[Label, Label]
    """The negative and the positive label value."""
    time_features: tuple[TimeFeature, ...] = Field((), exclude_if=lambda names: not names)
    """For a hazard model: the features that depend on the day. They come between the inputs' and the chart's."""

    @property
    def is_mixed(self) -> bool:
        """Whether the model takes both a chart and input columns."""
        return self.recipe is not None and bool(self.inputs)

    @property
    def chart_offset(self) -> int:
        """The index of the first chart feature, which is the number of features that `inputs` produce."""
        return len(self.feature_names if self.recipe is None else list_feature_names(self.inputs))

    @property
    def chart_feature_names(self) -> tuple[str, ...]:
        return self.feature_names[self.chart_offset :]

    @property
    def input_names(self) -> tuple[str, ...]:
        """The input column names, followed by the chart feature names."""
        return (*(column.name for column in self.inputs), *self.chart_feature_names)

    def with_nullable_inputs(self) -> "Signature":
        inputs = tuple(column.model_copy(update={"may_be_empty": True}) for column in self.inputs)
        return self.model_copy(update={"inputs": inputs})
