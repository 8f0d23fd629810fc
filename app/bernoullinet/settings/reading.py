"""Settings for reading a table and selecting its columns, and the schema of a model's input columns."""

from collections.abc import Mapping
from operator import not_
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BeforeValidator, Field

from bernoullinet.settings.base import CommaSeparated, Options


def _parse_tab_alias(value: object) -> object:
    return "\t" if value in ("tab", "\\t") else value


LabelValue = str | bool | int | float
FieldOrder = Literal["day_first", "month_first", "year_first"]
ColumnNames = Annotated[tuple[str, ...], CommaSeparated]


class Input(Options):
    """One input column of a model."""

    name: str
    kind: Literal["number", "angle", "category", "timestamp", "duration"] = "number"
    categories: tuple[str, ...] = ()
    """The frequent values of a categorical column. Any other value is scored as rare."""
    extra_levels: tuple[Literal["rare", "empty"], ...] = ()
    """The one-hot levels that follow `categories`: one for all rare values, and one for an empty cell."""
    one_hot_count: Annotated[int, Field(ge=0)] | None = Field(default=None, exclude_if=lambda count: count is None)
    """If set, only this many of `categories`, from the first, have a one-hot feature."""
    level_features: dict[str, tuple[float, ...]] = Field(default_factory=dict, exclude_if=not_)
    """Features that follow the one-hot ones. Each lists its value for `categories`, a rare value and an empty cell."""
    may_be_empty: bool = False
    decimal: Literal[".", ","] | None = Field(default=None, exclude_if=not_)
    """The column's decimal mark in training, if the columns had different marks."""
    date_order: FieldOrder | None = Field(default=None, exclude_if=not_)
    """The order of a timestamp's fields in training, if it was given or the dates showed it."""

    @property
    def one_hot_categories(self) -> tuple[str, ...]:
        return self.categories[: self.one_hot_count]

    @property
    def is_scalar(self) -> bool:
        """Whether the input is one feature, which has a training range."""
        return self.kind in ("number", "duration")

    @property
    def is_temporal(self) -> bool:
        return self.kind in ("timestamp", "duration")


class ReadOptions(Options):
    """File parsing. These apply in both training and prediction."""

    encoding: str | None = None
    """The encoding of a text file that is not UTF-8, such as cp1252 or utf-16."""
    sheet: str | None = None
    """The worksheet to read, if the workbook has several."""
    separator: Annotated[str, BeforeValidator(_parse_tab_alias), Field(pattern=r"^[\t !#-~]$")] | None = None
    """The delimiter of a CSV file: one character, or the word tab. By default it is detected from the first rows."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. By default it is detected from the file's numbers."""
    header_row: Annotated[int, Field(ge=0, le=200)] | None = None
    """The row number of the header, counted from 1, or 0 for none. By default it is detected, skipping any title."""


class ColumnOptions(Options):
    """Labels and columns."""

    label: str | None = None
    """The column that holds the label. By default, the column named label."""
    positive_label: LabelValue | Annotated[tuple[LabelValue, ...], Field(min_length=1, max_length=1000)] | None = Field(
        default=None, validation_alias=AliasChoices("positive_label", "positive")
    )
    """The label value of the positive class, or a list of them. Every other value is negative. By default it is the
    larger number, the word that means yes (yes, true, case) or, with a warning, the later word in the alphabet."""
    ignore_labels: Annotated[tuple[LabelValue, ...], Field(max_length=1000), CommaSeparated] = ()
    """Label values whose rows are dropped, such as Unknown or a typo."""
    label_separator: Annotated[str, Field(min_length=1)] | None = None
    """The delimiter between several values in one label cell, such as the + in physician+writer."""
    columns: ColumnNames | None = None
    """The columns to train on, beside any `recipe`. By default, all but identifiers and copies of the label."""
    ignore: ColumnNames = ()
    """Columns to exclude."""
    angles: ColumnNames = ()
    """Columns of angles in degrees. Each is encoded as a sine and a cosine, so that 359 is close to 1."""
    categories: ColumnNames = ()
    """Columns to treat as categories even though they hold numbers, or look like identifiers or free text."""
    group: str | None = None
    """A column of group ids, such as a person or a family. Rows with the same value stay in one split."""
    split_by: str | None = None
    """A date or number column to split by. The latest rows are the test set; early stopping uses those before them."""
    observed_from_column: str | None = None
    """In a table of events, the column of each person's first observed date, if it is not named observed_from."""
    observed_until_column: str | None = None
    """In a table of events, the column of each person's last observed date, if it is not named observed_until."""
    weight: str | None = None
    """A column of sample weights, one per row."""
    missing: Literal["keep", "refuse", "drop", "fill"] = "keep"
    """keep trains on empty feature cells and rejects invalid rows. fill trains on empty cells and drops invalid rows.
    drop drops the rows of both, and refuse rejects both."""

    @property
    def explicit_input_names(self) -> tuple[str, ...]:
        return (*(self.columns or ()), *self.angles, *self.categories)


def list_named_columns(settings: Mapping[str, Any]) -> list[str]:
    """Return the columns to which `settings` give a role. A JSON birth may have these beside its own fields."""
    lists = [settings.get(option) for option in ("columns", "angles", "categories", "covariates", "ignore")]
    names = [settings.get(option) for option in ("label", "group", "split_by", "weight")]
    names += [name for values in lists if isinstance(values, list | tuple) for name in values]
    return [name for name in names if isinstance(name, str)]
