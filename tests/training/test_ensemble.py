"""The default ensemble training: accuracy, overfitting, holdout integrity and resumption."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bernoullinet
from bernoullinet import BernoulliClassifier
from bernoullinet.datasets.assembly import build_dataset
from bernoullinet.network import formulas
from bernoullinet.network.formulas import sigmoid
from bernoullinet.network.monitor import Monitor
from bernoullinet.network.task import MemberConfig, TrainingTask
from bernoullinet.network.trainer import Trainer
from bernoullinet.settings.training import TrainSettings
from bernoullinet.store.model_file import load_model, save_model
from bernoullinet.tables.memory import wrap_matrix
from bernoullinet.training.binning import MAX_SAVED_INPUTS
from bernoullinet.training.pipeline import train_model, validate_training
from bernoullinet.training.trials import build_validation_folds
from support.errors import raises_error

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 5))
Y = RNG.random(600) < sigmoid(2 * X[:, 0] - X[:, 1])


def prepare_training(X, y, **fields):
    train_settings = TrainSettings(**fields)
    return build_dataset(wrap_matrix(X), train_settings, labels=np.asarray(y, int)), train_settings


def compute_excess_loss(p_hat, probabilities):
    """Return the mean KL divergence from the true `probabilities` to `p_hat`."""
    return np.mean(
        probabilities * np.log(probabilities / p_hat) + (1 - probabilities) * np.log((1 - probabilities) / (1 - p_hat))
    )


class RecordingMonitor(Monitor):
    """Records each stage's trainer and state, resumes from `states`, and interrupts `interrupt_stage` at epoch 2."""

    def __init__(self, states=None, interrupt_stage=None):
        self.states, self.interrupt_stage, self.trainers = dict(states or {}), interrupt_stage, {}

    def on_stage_start(self, trainer, stage):
        self.trainers[stage] = trainer
        if stage in self.states:
            trainer.restore_state(self.states[stage])

    def on_launch(self, trainer, stage):
        if trainer.is_between_epochs:
            self.states[stage] = {name: array.copy() for name, array in trainer.get_state().items()}
            if stage == self.interrupt_stage and trainer.epoch == 2:
                raise KeyboardInterrupt


def make_customers(row_count, seed):
    """Return columns and true probabilities, which depend on an interval of `amount`, a missing `age` and `town`."""
    rng = np.random.default_rng(seed)
    amount = np.exp(rng.normal(5, 2, row_count))
    age = np.where(rng.random(row_count) < 0.2, np.nan, rng.uniform(20, 70, row_count))
    town = np.where(rng.random(row_count) < 0.03, rng.integers(100, 999, row_count), rng.integers(0, 4, row_count))
    probabilities = sigmoid(2.5 * ((amount > 100) & (amount < 400)) + 2 * np.isnan(age) + (town == 1) - 2)
    return {"amount": amount, "age": age, "town": np.char.add("t", town.astype(str))}, probabilities


@pytest.fixture(scope="module")
def model():
    columns, probabilities = make_customers(3000, 0)
    return bernoullinet.train(columns, np.random.default_rng(1).random(3000) < probabilities, device="cpu")


def test_learns_interval_of_skewed_feature_and_missingness(model):
    columns, probabilities = make_customers(3000, 2)
    p_hat = bernoullinet.predict(model, columns).probabilities
    assert (
        compute_excess_loss(p_hat, probabilities) < 0.025 < compute_excess_loss(probabilities.mean(), probabilities) / 5
    )
    is_missing = np.isnan(columns["age"])
    assert p_hat[is_missing].mean() == pytest.approx(probabilities[is_missing].mean(), abs=0.04)


def test_kernel_formulas_onnx_and_saved_model_agree(model, tmp_path):
    rows = bernoullinet.features(model, make_customers(500, 3)[0])
    rows[:2, 0] = -1e30, 1e30
    assert np.isnan(rows).any() and model.widths[0] > model.dims[0] == rows.shape[1]
    p_hat = model.predict_probability(rows)
    inputs = formulas.encode_piecewise(
        ((rows - model.scaling.mean) / model.scaling.scale).T, **model.piecewise.to_arrays()
    )
    z, _ = formulas.forward(*formulas.split_layers(model.theta.astype("f8"), model.widths), inputs)
    np.testing.assert_allclose(p_hat, sigmoid(z[0]), atol=1e-5)
    for dtype in ("float32", "float64"):
        session = onnxruntime.InferenceSession(bernoullinet.to_onnx(model, dtype))
        np.testing.assert_allclose(session.run(None, {"features": rows.astype(dtype)})[0], p_hat, atol=1e-5)
    save_model(model, tmp_path / "m")
    assert np.array_equal(load_model(tmp_path / "m").predict_probability(rows), p_hat)


@pytest.mark.parametrize("population", [True, False])
def test_inputs_are_clipped_to_the_training_range(population):
    model = bernoullinet.train(X, Y, population=population)
    low, high = model.usual.ranges["x1"]
    rows = np.zeros((7, 5))
    rows[:, 0] = high, high + 1, 1e300, low, low - 1, -1e300, 0
    p_hat = model.predict_probability(rows)
    np.testing.assert_allclose(p_hat[:6], np.repeat(p_hat[[0, 3]], 3), rtol=1e-5)
    assert p_hat[3] < p_hat[6] < p_hat[0]


@pytest.mark.parametrize(("value", "code"), [(np.nan, "missing_value"), (np.inf, "out_of_range")])
def test_non_nullable_column_rejects_nan_and_infinity(model, value, code):
    rows = bernoullinet.features(model, make_customers(3, 3)[0])
    rows[1, :2] = value, np.nan
    model = replace(model, settings=model.settings | {"missing": "refuse"})
    with raises_error(code, "row 2, column 1", "'amount'", value, row=2, column="amount") as raised:
        model.predict_probability(rows)
    assert ("`missing`" in str(raised.value)) == (code == "missing_value")


def test_knots_do_not_leak_training_values(model):
    amounts = make_customers(3000, 0)[0]["amount"]
    amount_bins = model.piecewise.select_inputs(model.piecewise.feature == 0)
    knots = np.concatenate([amount_bins.low, amount_bins.high, [0]]) * model.scaling.scale[0] + model.scaling.mean[0]
    assert len(knots) > 12
    assert all(knot == pytest.approx(float(f"{knot:.3g}"), rel=1e-5, abs=1e-4) for knot in knots)
    assert not np.isclose(knots[:, None], amounts, rtol=1e-7, atol=0).any()


@pytest.mark.parametrize("shape", [(200, 60), (1000, 10)])
def test_random_labels_predict_the_base_rate(shape):
    excess_losses = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        y = rng.random(shape[0]) < 0.3
        p_hat = bernoullinet.train(rng.normal(size=shape), y).predict_probability(rng.normal(size=(500, shape[1])))
        excess_losses.append(compute_excess_loss(p_hat, np.full(500, y.mean())))
    assert np.median(excess_losses) < 0.001  # the median, since random labels occasionally correlate with a feature


@pytest.mark.parametrize("row_count", [12, 24])
def test_small_random_dataset_is_not_overconfident(row_count):
    excess_losses = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(row_count + 200, 4))
        model = bernoullinet.train(rows[:row_count], rng.permutation(row_count) % 2)
        excess_losses.append(compute_excess_loss(model.predict_probability(rows[row_count:]).astype(float), 0.5))
    assert np.mean(excess_losses) < 0.02 and max(excess_losses) < 0.1


def test_small_separable_dataset_is_learned():
    rows = np.random.default_rng(0).normal(size=(224, 4))
    model = bernoullinet.train(rows[:24], rows[:24, 0] > 0)
    p_hat = model.predict_probability(rows[24:])
    assert np.mean(np.where(rows[24:, 0] > 0, p_hat, 1 - p_hat)) > 0.7


def test_balanced_rare_random_label_is_not_overconfident():
    excess_losses = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(1600, 6))
        model = bernoullinet.train(rows[:600], rng.random(600) < sigmoid(-3.5), class_weight="balanced")
        excess_losses.append(compute_excess_loss(model.predict_probability(rows[600:]).astype(float), 0.5))
    assert np.mean(excess_losses) < 0.05


def test_zero_weight_rows_do_not_reduce_penalties():
    weighted = bernoullinet.train(X, Y, weights=np.repeat([1, 0], [60, 540]), epochs=1)
    unweighted = bernoullinet.train(X[:60], Y[:60], epochs=1)
    l1_grids = [
        [penalty["l1"] for penalty in model.report["population"]["penalties"]] for model in (weighted, unweighted)
    ]
    assert l1_grids[0] == l1_grids[1]


def test_in_place_scaling_gives_same_model_and_preserves_caller_arrays():
    dataset, train_settings = prepare_training(X, Y, epochs=2)
    values = dataset.values.copy()
    copied = train_model(dataset, train_settings)
    assert np.array_equal(dataset.values, values)
    rows = X.astype("f4")
    bernoullinet.train(rows, Y, epochs=2)
    BernoulliClassifier(epochs=2).fit(rows, Y)
    assert np.array_equal(rows, X.astype("f4"))
    in_place = train_model(dataset, train_settings, overwrite=True)
    assert not np.array_equal(dataset.values, values)
    assert np.array_equal(in_place.theta, copied.theta)
    assert in_place.report == copied.report


def test_holdout_networks_exclude_test_rows_and_refit_uses_all_rows():
    dataset, train_settings = prepare_training(X, Y)
    test_rows = validate_training(dataset, train_settings).test
    monitor = RecordingMonitor()
    model = train_model(dataset, train_settings, monitor=monitor)
    for member in monitor.trainers["training"].task.members:
        assert not np.isin(test_rows, [*member.rows, *member.validation_rows]).any()
        assert not np.isin(member.validation_rows, member.rows).any()
    assert all(len(set(member.rows)) == 600 for member in monitor.trainers["refitting"].task.members)
    assert model.report["population"]["rows"] == len(model.row_hashes.keys) == 600
    assert model.report["test"]["auc"] == pytest.approx(0.88, abs=0.07)


def test_reported_loss_is_not_biased_by_refitting_on_test_rows():
    rng = np.random.default_rng(0)
    X_wide = rng.normal(size=(400, 100))
    probabilities = sigmoid(2 * X_wide[:, 0])
    dataset, train_settings = prepare_training(X_wide, rng.random(400) < probabilities, l1=0, l2=0)
    test_rows = validate_training(dataset, train_settings).test
    model = train_model(dataset, train_settings)
    in_sample_losses = formulas.cross_entropy(
        model.predictor(X_wide[test_rows], probabilities=False)[0], dataset.y[test_rows]
    )
    assert in_sample_losses.mean() < model.report["test"]["log_loss"] - 0.1


@pytest.mark.parametrize("stage", ["training", "refitting", "distilling"])
def test_interrupted_stage_resumes_to_the_same_weights(stage):
    interrupted_monitor = RecordingMonitor(interrupt_stage=stage)
    with pytest.raises(KeyboardInterrupt):
        train_model(*prepare_training(X, Y), monitor=interrupted_monitor)
    resumed = train_model(*prepare_training(X, Y), monitor=RecordingMonitor(interrupted_monitor.states))
    uninterrupted = train_model(*prepare_training(X, Y))
    assert np.array_equal(resumed.theta, uninterrupted.theta)
    assert resumed.report == uninterrupted.report


def test_explicit_settings_apply_to_every_ensemble_member():
    overrides = {
        "hidden_dims": (7, 3),
        "optimizer": "sgd",
        "lr": 0.1,
        "epochs": 4,
        "batch_size": 20,
        "l1": 0.001,
        "l2": 0,
    }
    monitor = RecordingMonitor()
    model = train_model(*prepare_training(X, Y, **overrides), monitor=monitor)
    for stage, trainer in monitor.trainers.items():
        task = trainer.task
        assert (task.dims[1:], task.optimizer, task.batch_size, task.epochs <= 4) == ((7, 3, 1), "sgd", 20, True)
        if stage != "distilling":
            assert {(member.lr, member.l1, member.l2) for member in task.members} == {(0.1, (0.001,) * 3, (0,) * 3)}
    assert sorted(model.report["changed_settings"]) == sorted(overrides)


def test_article_settings_train_one_network_on_unscaled_features():
    dataset, train_settings = prepare_training(
        X, Y, optimizer="sgd", l1=0, l2=0, early_stopping=False, standardize=False, epochs=20
    )
    member = MemberConfig(Y, validate_training(dataset, train_settings).train, 0.05, 0)
    reference = Trainer(TrainingTask(X.astype("f4"), (5, 64, 32, 1), [member], 20, 32), device="cpu").run()
    model = train_model(dataset, train_settings)
    assert (model.piecewise, model.report["population"]) == (None, None)
    np.testing.assert_allclose(model.theta, reference.get_weights()[0], atol=1e-3)


def test_no_hidden_layer_stays_linear():
    z, _ = bernoullinet.train(X, Y, hidden_dims=[]).predictor(
        np.linspace(-2, 2, 9)[:, None] * np.ones(5), probabilities=False
    )
    assert np.ptp(np.diff(z)) < 1e-5 < np.diff(z).min()


def test_population_setting_conflicts_with_single_network_settings(model):
    with raises_error("conflicting_settings", "population", field="population"):
        bernoullinet.train(X, Y, population=True, early_stopping=False)
    columns, probabilities = make_customers(600, 5)
    with raises_error("conflicting_settings", "population", field="population"):
        bernoullinet.train(columns, probabilities > 0.5, population=True, continue_from=model)
    child = bernoullinet.train(columns, np.random.default_rng(6).random(600) < probabilities, continue_from=model)
    assert child.widths == model.widths and child.report["beats_base_rate"]


def test_wide_table_prunes_uninformative_bins():
    rng = np.random.default_rng(0)
    X_wide = rng.normal(size=(1000, 128))
    model = bernoullinet.train(X_wide, rng.random(1000) < sigmoid(4 * (np.abs(X_wide[:, 7]) > 0.7) - 2))
    assert model.widths[0] <= MAX_SAVED_INPUTS
    assert np.bincount(model.piecewise.feature).argmax() == 7
    assert model.report["importance"]["features"][0]["name"] == "x8"


@given(st.integers(40, 400), st.sampled_from([0.05, 0.16, 0.3, 0.5]), st.integers(0, 99))
def test_validation_folds_are_disjoint_and_do_not_split_groups(row_count, fraction, seed):
    dataset, train_settings = prepare_training(X[:row_count], Y[:row_count], validation_fraction=fraction, seed=seed)
    groups = np.arange(row_count) // 2
    split = validate_training(replace(dataset, groups=groups), train_settings)
    folds = build_validation_folds(dataset.y, split, 5, seed)
    validation_rows = np.concatenate([fold_rows for _, fold_rows in folds])
    assert len(set(validation_rows)) == len(validation_rows)
    for train_rows, fold_rows in folds:
        assert sorted([*train_rows, *fold_rows, *split.test]) == list(range(row_count))
        assert not set(groups[train_rows]) & set(groups[fold_rows])


@pytest.mark.parametrize("fold_count", [1, 2, 5])
def test_validation_set_may_exceed_training_set(fold_count):
    dataset, train_settings = prepare_training(X, Y, validation_fraction=0.5, test_fraction=0.3)
    assert len(build_validation_folds(dataset.y, validate_training(dataset, train_settings), fold_count, 0)) == min(
        fold_count, 2
    )


COLUMN_GENERATORS = {
    "constant": lambda rng, n: np.full(n, 0.1),
    "one filled cell": lambda rng, n: np.where(np.arange(n) == 3, 7.3, np.nan),
    "nearly all zero": lambda rng, n: np.where(np.arange(n) < 3, rng.random(n) * 1e9, 0),
    "timestamps": lambda rng, n: 1.7e12 + rng.integers(0, 1000, n),
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-42,
    "huge": lambda rng, n: rng.normal(size=n) * 1e37,
    "every magnitude": lambda rng, n: 10 ** rng.uniform(-35, 35, n) * rng.choice([-1, 1], n),
    "few values": lambda rng, n: rng.choice([1, 2, 1000], n),
    "one outlier": lambda rng, n: np.where(np.arange(n) == 5, 1e38, rng.normal(size=n) * 1e-5),
}


@settings(max_examples=25, deadline=None)
@given(st.lists(st.sampled_from(list(COLUMN_GENERATORS)), min_size=1, max_size=4), st.integers(8, 300), st.booleans())
def test_edge_case_columns_give_a_model_that_saves_and_predicts(
    tmp_path_factory, generator_names, row_count, population
):
    rng = np.random.default_rng(row_count)
    rows = np.column_stack([COLUMN_GENERATORS[name](rng, row_count) for name in generator_names])
    estimator = BernoulliClassifier(population=population, epochs=3, random_state=0).fit(rows, np.arange(row_count) % 2)
    path = tmp_path_factory.mktemp("edge-cases") / "m"
    save_model(estimator.model_, path)
    p_hat = load_model(path).predict_probability(rows)
    assert ((p_hat > 0) & (p_hat < 1)).all()


def test_estimator_defaults_to_ensemble_and_accepts_missing_values():
    columns, probabilities = make_customers(2000, 0)
    rows = np.column_stack([columns["amount"], columns["age"], columns["town"] == "t1"])
    estimator = BernoulliClassifier(random_state=0).fit(
        rows[:1500], np.random.default_rng(1).random(1500) < probabilities[:1500]
    )
    assert estimator.model_.report["population"]["rows"] == 1500
    assert compute_excess_loss(estimator.predict_proba(rows[1500:])[:, 1], probabilities[1500:]) < 0.035


def test_training_succeeds_when_a_dominant_group_empties_a_fold():
    groups = np.where(np.arange(60) < 48, 0, np.arange(60) // 2)
    model = bernoullinet.train({"x": X[:60, 0], "g": groups}, np.arange(60) % 2, group="g", epochs=1)
    assert sum(model.report["rows"].values()) == 60
