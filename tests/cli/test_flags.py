import argparse

import pytest

from bernoullinet.cli.common.flags import add_option_flags, parse_option_flags
from bernoullinet.settings.training import TrainSettings
from support.errors import raises_error


def parse_flags(*arguments):
    parser = argparse.ArgumentParser()
    add_option_flags(parser, TrainSettings)
    return parse_option_flags(parser.parse_args(arguments), TrainSettings)


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [
        ([], {}),
        (["--hidden-dims", "16,9"], {"hidden_dims": [16, 9]}),
        (["--hidden-dims", "16", "9"], {"hidden_dims": [16, 9]}),
        (["--hidden-dims", "[16, 9]"], {"hidden_dims": [16, 9]}),
        (["--hidden-dims", ""], {"hidden_dims": []}),
        (["--ignore", "a b", "--ignore", "c"], {"ignore": ["a b", "c"]}),
        (["--columns", '["height, cm"]'], {"columns": ["height, cm"]}),
        (["--no-standardize", "--lr", "1e-2"], {"standardize": False, "lr": 0.01}),
        (["--positive", "-1", "--zone", "-05:00"], {"positive_label": "-1", "zone": "-05:00"}),
        (["--class-weight", '{"yes": 2}'], {"class_weight": {"yes": 2}}),
        (["--class-weight", "balanced", "--separator", "tab"], {"class_weight": "balanced", "separator": "\t"}),
    ],
)
def test_flags_parse_to_the_same_settings_as_json(arguments, settings):
    assert parse_flags(*arguments) == TrainSettings(**settings)


def test_invalid_value_names_its_setting():
    with raises_error("invalid_value", "'-1'", field="batch_size"):
        parse_flags("--batch-size", "-1")
