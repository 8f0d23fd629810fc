"""The selection of bins and layers on validation rows."""

from dataclasses import replace

import numpy as np
import pytest

import bernoullinet
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.encoding.signature import Signature
from bernoullinet.network.formulas import cross_entropy, sigmoid
from bernoullinet.network.monitor import Monitor
from bernoullinet.network.piecewise import PiecewiseLinearEncoding
from bernoullinet.network.trainer import Trainer
from bernoullinet.settings.training import TrainSettings
from bernoullinet.tables.memory import wrap_matrix
from bernoullinet.training import budget, trials
from bernoullinet.training.binning import KNOT_LEVELS, refine_bins
from bernoullinet.training.pipeline import train_model, validate_training
from bernoullinet.training.scaling import count_max_inputs
from support.errors import raises_error


def make_stripes(row_count, seed=0):
    """Return rows and labels. The logit is 5 or -5 in narrow stripes of the first feature, and ignores the others."""
    rng = np.random.default_rng(seed)
    X = rng.random((row_count, 3))
    return X, (rng.random(row_count) < sigmoid(5 * np.sign(np.sin(25 * X[:, 0] ** 2)))).astype(int)


def compute_test_loss(model):
    X, y = make_stripes(5000, seed=1)
    return cross_entropy(model.predictor(X, probabilities=False)[0], y).mean()


def list_candidate_layers(model):
    return [candidate["hidden_dims"] for candidate in model.report["population"]["penalties"]]


class StageRecorder(Monitor):
    def __init__(self, states=()):
        self.states, self.tasks = dict(states), {}

    def run_stage(self, trainer, stage="training"):
        if stage in self.states:
            trainer.restore_state(self.states[stage])
        self.states[stage], self.tasks[stage] = trainer.run().get_state(), trainer.task
        return trainer


def prepare_stripes(row_count=3000, **fields):
    X, y = make_stripes(row_count)
    settings = TrainSettings(**fields)
    return build_dataset(wrap_matrix(X), settings, labels=y), settings


def test_sharp_thresholds_select_refined_bins_and_deeper_layers(monkeypatch):
    model = train_model(*prepare_stripes(epochs=20))
    assert list_candidate_layers(model) == [[32, 16]] * 4 + [[64, 64, 32]] * 2
    assert model.report["population"]["hidden_dims"] == model.settings["hidden_dims"] == [64, 64, 32]
    assert model.widths == (model.report["population"]["inputs"], 64, 64, 32, 1)
    input_counts = np.bincount(model.piecewise.feature)
    assert input_counts[0] > 2 * input_counts[1:].max()
    monkeypatch.setattr(trials, "MIN_REFINEMENT_GAIN", np.inf)
    assert compute_test_loss(model) < 0.9 * compute_test_loss(train_model(*prepare_stripes(epochs=20)))


def test_search_reports_the_saved_layers():
    model = train_model(*prepare_stripes(epochs=20, search={"l2": [0.0, 1e-6]}, folds=2))
    assert model.report["search"]["chosen"]["hidden_dims"] == model.settings["hidden_dims"] == [64, 64, 32]


def test_small_table_and_random_labels_run_one_round():
    X, y = make_stripes(6000)
    small_model = bernoullinet.train(X[:1000], y[:1000], epochs=20)
    noise_model = bernoullinet.train(X, np.random.default_rng(1).permutation(y))
    assert list_candidate_layers(small_model) == list_candidate_layers(noise_model) == [[32, 16]] * 4
    np.testing.assert_allclose(noise_model.predict_probability(X), y.mean(), atol=0.02)


def test_explicit_settings_apply_to_both_rounds():
    monitor = StageRecorder()
    dataset, settings = prepare_stripes(hidden_dims=(32, 16), l1=1e-5, lr=0.01, epochs=15, patience=2, batch_size=50)
    model = train_model(dataset, settings, monitor=monitor)
    assert list_candidate_layers(model) == [[32, 16]] * 2 and model.dims[1:] == (32, 16, 1)
    for task in (monitor.tasks["training"], monitor.tasks["refining"]):
        assert (task.epochs, task.patience, task.batch_size) == (15, 2, 50)
        assert {(member.lr, member.l1[0]) for member in task.members} == {(0.01, 1e-5)}


@pytest.mark.long
def test_rounds_exclude_test_rows_and_resume_to_the_same_weights():
    dataset, settings = prepare_stripes(epochs=12)
    monitor = StageRecorder()
    model = train_model(dataset, settings, monitor=monitor)
    for member in monitor.tasks["refining"].members:
        assert not np.isin(validate_training(dataset, settings).test, [*member.rows, *member.validation_rows]).any()
    resumed = train_model(dataset, settings, monitor=StageRecorder(monitor.states))
    assert np.array_equal(resumed.theta, model.theta)
    assert np.array_equal(train_model(dataset, settings).theta, model.theta)


def test_checkpoint_of_other_knots_is_rejected():
    monitor = StageRecorder()
    train_model(*prepare_stripes(300, epochs=2), monitor=monitor)
    task, state = monitor.tasks["refitting"], monitor.states["refitting"]
    assert Trainer(task, device="cpu").accepts_state(state)
    trainer = Trainer(replace(task, encoding=replace(task.encoding, low=task.encoding.low - 0.01)), device="cpu")
    assert not trainer.accepts_state(state)
    del state["knots"]  # as in release 0.2.0
    assert trainer.accepts_state(state)


def test_many_rows_get_a_sampled_first_round_and_one_fine_tuned_network(monkeypatch):
    monkeypatch.setattr(trials, "MAX_PILOT_ROWS", 1500)
    monkeypatch.setattr(trials, "MAX_RETRAINED_ROWS", 1500)
    monitor = StageRecorder()
    model = train_model(*prepare_stripes(5000, epochs=12), monitor=monitor)
    row_counts = {stage: len(task.members[0].rows) for stage, task in monitor.tasks.items()}
    assert [row_counts[stage] for stage in ("training", "refining", "refitting")] == pytest.approx(
        [1500, 3200, 5000], abs=2
    )
    assert monitor.tasks["refitting"].epochs <= 3
    assert list_candidate_layers(model) == [[64, 64, 32]] and "distilling" not in monitor.tasks
    assert compute_test_loss(model) < 0.15


def test_parameter_limit_covers_the_deeper_layers():
    validate_training(*prepare_stripes(1000), max_parameters=20_000)
    validate_training(*prepare_stripes(hidden_dims=(32, 16)), max_parameters=20_000)
    with raises_error("too_large", "20,000", field="hidden_dims"):
        validate_training(*prepare_stripes(), max_parameters=20_000)


def test_refining_does_not_lower_the_input_bound_of_a_wide_table():
    signature = Signature(feature_names=tuple(f"x{index}" for index in range(2000)), labels=(0, 1))
    assert count_max_inputs(signature, TrainSettings(), refined=True) == 2500


def test_bins_are_split_by_weight_at_grid_points():
    X = np.random.default_rng(0).uniform(0, 3, (2000, 1)).astype("f4")
    X[::10] = np.nan
    low, high = np.array([[0, 0, 1, 2], [3, 1, 2, 3]], "f4")
    piecewise = PiecewiseLinearEncoding(np.zeros(4, "i4"), low, high, (low + high) / 2, np.ones(4, "f4"), 0 * low)
    bins = refine_bins(piecewise, np.array([1, 1e-4, 1, 0.03]), X).select_inputs(slice(1, None))
    assert np.histogram(bins.low, [0, 1, 2, 3])[0].tolist() == [0, 16, 9]
    assert np.array_equal(bins.low[1:], bins.high[:-1]) and not (bins.low * KNOT_LEVELS % 1).any()


def test_large_tables_get_fewer_networks():
    counts = [
        len(budget.select_strengths(*shape)) * budget.count_folds(*shape) + budget.count_teachers(*shape)
        for shape in [(1000, 20_000), (50_000, 20_000), (1_000_000, 20_000)]
    ]
    assert counts == [28, 8, 4]


def test_log_odds_features_get_no_bins():
    rng = np.random.default_rng(0)
    levels = rng.integers(60, size=1200)
    columns = {"amount": rng.normal(size=1200), "town": np.char.add("t", levels.astype(str))}
    model = bernoullinet.train(columns, rng.random(1200) < sigmoid(levels / 15 - 2), epochs=3)
    names = np.array(model.signature.feature_names)
    assert "town (log-odds)" in names
    assert set(names[model.piecewise.feature[len(names) :]]) == {"amount", "town (log count)"}


@pytest.mark.parametrize(("row_count", "expected"), [(5, 5), (30, 8), (200_000, 512), (720_000, 1024), (10**8, 1024)])
def test_default_batch_size_grows_with_the_row_count(row_count, expected):
    assert TrainSettings().resolve_batch_size(row_count) == expected
