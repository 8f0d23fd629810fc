"""What a user would write instead: pandas and scikit-learn, as functions, as a command and as a FastAPI service."""

import io
import os
import sys
import warnings

import joblib
import pandas as pd
import pyarrow.csv
from sklearn import metrics
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

EPOCHS = 5
warnings.simplefilter("ignore")


def read_csv(file):
    return pd.read_csv(file, engine="pyarrow")


def fit(X, y):
    """The same network, optimiser, batch and epochs as ours, on as many rows, with a held-out AUC."""
    X, X_test, y, y_test = train_test_split(pd.DataFrame(X).to_numpy("f4"), y, test_size=0.3, stratify=y)
    model = make_pipeline(StandardScaler(), MLPClassifier((64, 32), batch_size=32, max_iter=EPOCHS)).fit(X, y)
    metrics.roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
    return model


def fit_file(file):
    frame = read_csv(file)
    return fit(frame.drop(columns="y"), frame["y"])


def predict_probabilities(model, rows):
    return model.predict_proba(pd.DataFrame(rows).to_numpy("f4"))[:, 1]


def score_file(model, file, target):
    """Arrow writes CSV several times as fast as `to_csv`."""
    frame = read_csv(file)
    p_hat = predict_probabilities(model, frame.drop(columns="y"))
    scored = pd.concat([frame, pd.DataFrame({"probability": p_hat, "label": p_hat >= 0.5})], axis=1)
    pyarrow.csv.write_csv(pyarrow.table(scored), target)


def evaluate(model, frame):
    """Our main figures, without their intervals, the calibration and the table of thresholds."""
    y, p_hat = frame["y"], predict_probabilities(model, frame.drop(columns="y"))
    scores = (metrics.roc_auc_score, metrics.average_precision_score, metrics.log_loss, metrics.brier_score_loss)
    return [score(y, p_hat) for score in scores] + [metrics.accuracy_score(y, p_hat >= 0.5)]


if os.environ.get("BERNOULLINET_MODELS") and __name__ != "__main__":  # started as a server
    from fastapi import FastAPI, Response, UploadFile
    from pydantic import BaseModel

    app, live = FastAPI(), {}

    class Rows(BaseModel):
        features: list[list[float]] | list[dict[str, float]]
        labels: list[int] | None = None

    @app.get("/health/live")
    def get_health():
        return {}

    @app.post("/train")
    def train(rows: Rows):
        live["model"] = fit(rows.features, rows.labels)

    @app.post("/train-file")
    def train_file(file: UploadFile):
        live["model"] = fit_file(io.BytesIO(file.file.read()))

    @app.post("/predict")
    def predict(rows: Rows) -> dict[str, list]:
        p_hat = predict_probabilities(live["model"], rows.features)
        return {"probabilities": p_hat.tolist(), "labels": (p_hat >= 0.5).tolist()}

    @app.post("/predict-file")
    def predict_file(file: UploadFile):
        score_file(live["model"], io.BytesIO(file.file.read()), scored := io.BytesIO())
        return Response(scored.getvalue(), media_type="text/csv")

    @app.post("/evaluate-file")
    def evaluate_file(file: UploadFile) -> list[float]:
        return evaluate(live["model"], read_csv(io.BytesIO(file.file.read())))


if __name__ == "__main__":
    action, file, saved = sys.argv[1:]
    if action == "train":
        joblib.dump(fit_file(file), saved)
    elif action == "evaluate":
        print(evaluate(joblib.load(saved), read_csv(file)))
    else:
        score_file(joblib.load(saved), file, sys.stdout.buffer)
