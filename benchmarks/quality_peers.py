"""Runs the peers of `quality.py`, in their own environment.

python quality_peers.py losses DIRECTORY SET      # stores the set's tables and results, but for those that are there
python quality_peers.py large DIRECTORY           # LightGBM, with every core, on its rows.npz
"""

import json
import sys
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from quality_tables import SETS

SPLITS = 2
LARGE_SETS = ("large", "large_untouched")  # one split each, and no logistic regression


def list_text_columns(X):
    return [name for name in X if X[name].dtype == object]


def predict_catboost(X, y, X_test, seed):
    """With its defaults."""
    learner = CatBoostClassifier(verbose=0, thread_count=1, random_seed=seed, allow_writing_files=False)
    return learner.fit(X, y, cat_features=list_text_columns(X)).predict_proba(X_test)[:, 1]


def predict_lightgbm(X, y, X_test, seed, trees=2000, rate=0.03, threads=1):
    """With early stopping on a fifth of the rows."""
    dtypes = dict.fromkeys(list_text_columns(X), "category")
    X, X_validation, y, y_validation = train_test_split(
        X.astype(dtypes), y, test_size=0.2, random_state=seed, stratify=y
    )
    learner = lightgbm.LGBMClassifier(
        n_estimators=trees, learning_rate=rate, n_jobs=threads, random_state=seed, verbose=-1
    )
    learner.fit(X, y, eval_set=[(X_validation, y_validation)], callbacks=[lightgbm.early_stopping(50, verbose=False)])
    return learner.predict_proba(X_test.astype(dtypes))[:, 1]


def predict_logistic(X, y, X_test, seed):
    """With its penalty chosen on 5 folds."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((one_hot, list_text_columns(X)), remainder=numbers)
    learner = LogisticRegressionCV(Cs=np.logspace(-3, 2, 6), scoring="neg_log_loss", max_iter=300, random_state=seed)
    return make_pipeline(columns, learner).fit(X, y).predict_proba(X_test)[:, 1]


PEERS = {"CatBoost": predict_catboost, "LightGBM": predict_lightgbm, "logistic regression": predict_logistic}
BOOSTING_PEERS = ("CatBoost", "LightGBM")


def split_rows(y, seed):
    return train_test_split(np.arange(len(y)), test_size=0.3, random_state=seed, stratify=y)


@threadpool_limits.wrap(1)
def run_split(peer, X, y, seed):
    """A peer's log-loss and CPU seconds."""
    train, test = split_rows(y, seed)
    start = time.process_time()
    p_hat = PEERS[peer](X.iloc[train], y[train], X.iloc[test], seed)
    return log_loss(y[test], p_hat), time.process_time() - start


def store_losses(directory, set_name):
    """Writes each table with its splits, and then each peer's figures, summed over the splits."""
    Path(directory, set_name).mkdir(parents=True, exist_ok=True)
    seeds = range(1 if set_name in LARGE_SETS else SPLITS)
    peers = BOOSTING_PEERS if set_name in LARGE_SETS else PEERS
    for name, load in SETS[set_name].items():
        path = Path(directory, set_name, f"{name}.json")
        if path.exists():
            continue
        X, y = load()
        arrays = {
            f"column.{column}": X[column].to_numpy(str if column in list_text_columns(X) else float) for column in X
        }
        trains, tests = zip(*(split_rows(y, seed) for seed in seeds), strict=True)
        np.savez(path.with_suffix(".npz"), y=y, trains=trains, tests=tests, **arrays)
        totals = {peer: np.sum([run_split(peer, X, y, seed) for seed in seeds], axis=0) for peer in peers}
        path.write_text(json.dumps({peer: total.tolist() for peer, total in totals.items()}))


def run_large(directory):
    rows = np.load(Path(directory, "rows.npz"))
    X, y, X_test = pd.DataFrame(rows["X"], copy=False), rows["y"], pd.DataFrame(rows["new"], copy=False)
    start, cpu_start = time.perf_counter(), time.process_time()
    p_hat = predict_lightgbm(X, y, X_test, 0, trees=1000, rate=0.1, threads=-1)  # its default rate suits many rows
    seconds = time.perf_counter() - start, time.process_time() - cpu_start
    np.savez(Path(directory, "answers.npz"), seconds=seconds, p_hat=p_hat)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"losses": store_losses, "large": run_large}[sys.argv[1]](*sys.argv[2:])
