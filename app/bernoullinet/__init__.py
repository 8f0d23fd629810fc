"""Train and serve a small yes/no neural network.

Each name loads its module when it is first used, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bernoullinet.version import __version__ as __version__

if TYPE_CHECKING:  # `as` marks a re-export for type checkers
    from bernoullinet import charts as charts
    from bernoullinet.errors import BernoulliError as BernoulliError
    from bernoullinet.errors import InvalidInput as InvalidInput
    from bernoullinet.estimator import BernoulliClassifier as BernoulliClassifier
    from bernoullinet.inference.model import Model as Model
    from bernoullinet.library import Forecast as Forecast
    from bernoullinet.library import Prediction as Prediction
    from bernoullinet.library import evaluate as evaluate
    from bernoullinet.library import features as features
    from bernoullinet.library import forecast as forecast
    from bernoullinet.library import predict as predict
    from bernoullinet.library import study as study
    from bernoullinet.library import train as train
    from bernoullinet.network.net import BernoulliNet as BernoulliNet
    from bernoullinet.store.model_file import load_model as load_model
    from bernoullinet.store.model_file import save_model as save_model
    from bernoullinet.store.model_store import Store as Store
    from bernoullinet.store.onnx_export import to_onnx as to_onnx

_EXPORTS = {
    "errors": ("BernoulliError", "InvalidInput"),
    "estimator": ("BernoulliClassifier",),
    "library": ("Forecast", "Prediction", "evaluate", "features", "forecast", "predict", "study", "train"),
    "inference.model": ("Model",),
    "network.net": ("BernoulliNet",),
    "store.model_store": ("Store",),
    "store.model_file": ("load_model", "save_model"),
    "store.onnx_export": ("to_onnx",),
}
# BernoulliClassifier is omitted, so that `import *` works without scikit-learn.
__all__ = ["charts", *(name for names in _EXPORTS.values() for name in names if name != "BernoulliClassifier")]


def __getattr__(name: str) -> Any:
    if name == "charts":
        return import_module(f"{__name__}.charts")
    for module, names in _EXPORTS.items():
        if name in names:
            return globals().setdefault(name, getattr(import_module(f"{__name__}.{module}"), name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
