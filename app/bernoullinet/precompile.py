"""`python -m bernoullinet.precompile` fills the kernel cache, so that no request or job waits for compilation."""

import numpy as np

from bernoullinet.api.http import json_scan
from bernoullinet.births.geocoding.gazetteer import load_town_index
from bernoullinet.charts.domains import precompile_domain_scan
from bernoullinet.charts.recipes import precompile as precompile_charts
from bernoullinet.encoding.outliers import precompile_outlier_scan
from bernoullinet.evidence.study.permuted_positions import precompile as precompile_study
from bernoullinet.network.cpu import kernel, matmul
from bernoullinet.network.shuffle import shuffle_unseeded
from bernoullinet.stats.groups import compile_hash_kernel
from bernoullinet.stats.linalg import precompile as precompile_baseline
from bernoullinet.tables.formats import line_scan
from bernoullinet.tables.strings import compile_append_kernel
from bernoullinet.training.pipeline import warm_up_training


def precompile_all() -> None:
    """Compile every kernel except those for float64 networks, which only the `BernoulliNet` class supports."""
    float32 = np.dtype("f4")
    for input_dtype in (float32, np.dtype("f8")):
        kernel.compile_predict_kernel(input_dtype, float32)
        kernel.compile_scale_kernel(input_dtype, float32)
    matmul.compile_matmul_kernel()
    shuffle_unseeded(np.arange(2, dtype=np.int32), 1)
    warm_up_training("cpu")
    json_scan.load_kernels()
    for scanner in (line_scan.scan_csv, line_scan.scan_json_lines):
        line_scan.compile_scanner(scanner)
    compile_append_kernel()
    compile_hash_kernel()
    precompile_outlier_scan()
    load_town_index()
    precompile_charts()
    precompile_domain_scan()
    precompile_baseline()
    precompile_study()


if __name__ == "__main__":
    precompile_all()
