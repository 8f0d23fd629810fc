"""Scores a new version and the live version on the same rows. Both must have the same inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bernoullinet.encoding.inputs import list_feature_spans
from bernoullinet.encoding.layout import FeatureLayout, decode_category
from bernoullinet.encoding.signature import Signature
from bernoullinet.encoding.vocabulary import EMPTY_CODE, UNKNOWN_CODE, lookup_codes
from bernoullinet.inference.model import Model
from bernoullinet.inference.row_hashes import HoldoutSample, hash_grid_cells
from bernoullinet.stats.groups import is_in_sorted

SYNTHETIC_ROW_COUNT = 256

Logits = NDArray[np.float64]


@dataclass(frozen=True)
class PairedLogits:
    """Logits for the same rows. NaN marks a row that has none."""

    new: Logits
    live: Logits  # from the saved network, so optimistic on rows that it learned
    live_held_out: Logits  # from networks that did not learn the row; all NaN if the learned rows are unknown


def score_holdout_sample(new: Model, live: Model, sample: HoldoutSample) -> PairedLogits:
    values = _convert_features(sample.values, new.signature, live.signature)
    origin_by_name = dict(zip(new.signature.feature_names, sample.origin, strict=True))
    origin = np.array([origin_by_name.get(name, 0.0) for name in live.signature.feature_names])  # 0 if one-hot
    for index, name in enumerate(live.signature.time_features, live.signature.chart_offset):
        values[:, index] = sample.time_features[name] - origin[index]
    live_logits = _compute_logits(live, values + origin) - sample.log_sampling_rate
    held_out = np.full(len(values), np.nan)
    if hashes := live.row_hashes:
        has_same_layout = new.signature.feature_names == live.signature.feature_names
        keys_match = bool(live.signature.recipe) or (has_same_layout and np.array_equal(origin, hashes.origin))
        is_known, is_learned = keys_match, keys_match & is_in_sorted(sample.keys, hashes.keys)
        if hashes.grid is not None and hashes.cell_keys is not None and hashes.held_out_logits is not None:
            cell_keys = hash_grid_cells(values, origin, hashes.grid)
            is_match = is_in_sorted(cell_keys, hashes.cell_keys)
            if live.signature.time_features and is_match[sample.y == 0].mean() < 0.5:
                is_match[:] = False  # other days were sampled, so the matches would be events alone
            held_out[is_match] = hashes.held_out_logits[np.searchsorted(hashes.cell_keys, cell_keys[is_match])]
            is_known, is_learned = True, is_learned | is_match
        if not live.signature.recipe and not hashes.is_distinctive:
            held_out = live_logits
        elif is_known:
            held_out = np.where(np.isin(sample.groups, sample.groups[is_learned]), held_out, live_logits)
    return PairedLogits(sample.logits.astype(np.float64), live_logits, held_out)


def score_synthetic_rows(new: Model, live: Model) -> PairedLogits:
    """Score rows drawn around the centre of `new`'s scaling, for a version that comes without test rows."""
    rng = np.random.default_rng(0)
    X = rng.normal(new.scaling.mean, np.abs(new.scaling.scale), (SYNTHETIC_ROW_COUNT, new.dims[0]))
    for spec, span in zip(new.signature.inputs, list_feature_spans(new.signature.inputs), strict=True):
        if spec.kind == "category":
            codes = rng.integers(len(spec.categories) or 1, size=len(X), dtype=np.int32)
            X[:, span] = FeatureLayout([spec]).assemble_codes(X[:, :0], [codes])
    X_live = _convert_features(X, new.signature, live.signature)
    for index, name in enumerate(live.signature.time_features, live.signature.chart_offset):
        if name not in new.signature.time_features:  # each hazard model selects its own
            X_live[:, index] = live.scaling.mean[index]
    live_logits = _compute_logits(live, X_live)
    return PairedLogits(_compute_logits(new, X), live_logits, live_logits)


def _compute_logits(model: Model, X: NDArray[Any]) -> Logits:
    logits: Logits = model.predictor(model.encoder.layout.replace_codes(X), probabilities=False)[0].astype(np.float64)
    return logits


def _convert_features(X: NDArray[Any], source: Signature, target: Signature) -> NDArray[Any]:
    """Convert `X` [rows x features of `source`] to the levels of `target`. Level features hold codes in both."""
    indices = {name: index for index, name in enumerate(source.feature_names)}
    converted = X[:, [indices.get(name, 0) for name in target.feature_names]]
    spans = zip(list_feature_spans(source.inputs), list_feature_spans(target.inputs), strict=True)
    for source_input, target_input, (source_span, target_span) in zip(source.inputs, target.inputs, spans, strict=True):
        if source_input.kind == "category":
            target_codes = np.r_[
                lookup_codes(target_input.categories, source_input.categories), UNKNOWN_CODE, EMPTY_CODE
            ]
            codes = target_codes[decode_category(source_input, X[:, source_span])]
            converted[:, target_span] = FeatureLayout([target_input]).assemble_codes(X[:, :0], [codes])
    return converted
