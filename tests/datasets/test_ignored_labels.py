"""`ignore_labels` drops the rows of mistyped or unknown labels."""

import pytest

from bernoullinet.births.user_files import read_table
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.errors import InvalidInput
from bernoullinet.settings.training import TrainSettings

RARE_ROWS = ["7,Yse", "8,Unknown", "9,unknown", "all of them,Total"]


@pytest.fixture
def path(tmp_path):
    rows = [f"{i % 17},{('No', 'Yes')[i % 2]}" for i in range(100)]
    (tmp_path / "rows.csv").write_text("\n".join(["x,label", *rows, *RARE_ROWS]))
    return tmp_path / "rows.csv"


def test_ignored_rows_are_dropped_even_if_their_other_cells_are_invalid(path):
    dataset = build_dataset(read_table(path), TrainSettings(ignore_labels="Yse,Unknown,Total"))
    assert (dataset.signature.labels, len(dataset.y), dataset.y.sum()) == (("No", "Yes"), 100, 50)
    assert dataset.notes["dropped"] == {"label in ignore_labels": 4}


def test_rare_labels_are_listed_with_a_remedy_that_keeps_earlier_ones(path):
    with pytest.raises(InvalidInput) as raised:
        build_dataset(read_table(path), TrainSettings(ignore_labels="Total"))
    assert (raised.value.code, [fault["row"] for fault in raised.value.faults]) == ("too_many_values", [102, 103])
    assert raised.value.remedies[0].settings == {"ignore_labels": ["Total", "Yse", "Unknown"]}
