#!/bin/sh
# Everything that needs a real GPU: the tests with the server, compute-sanitizer, and the benchmark.
# It makes its own environment in .peers/gpu, and the benchmark one for each peer.
# compute-sanitizer comes with the CUDA toolkit.
#
#   make gpu [ARGS=12]     # the CUDA version, 13 if left out; cards before sm_75 need 12
set -eu
cd "$(dirname "$0")/.."
cuda="${1:-13}"
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader
compute-sanitizer --version

python=.peers/gpu/bin/python
"${UV:-uv}" venv --quiet --clear .peers/gpu
"${UV:-uv}" pip install --quiet --python .peers/gpu --editable ".[dev,cuda$cuda]"

export REQUIRE_GPU=1
"$python" -m pytest tests/gpu --deselect tests/gpu/test_real_cupy.py
for tool in memcheck racecheck; do
    NO_MEMORY_POOL=1 RANDOM_SHAPES=6 compute-sanitizer --tool "$tool" --error-exitcode 1 --report-api-errors no \
        "$python" -m pytest tests/gpu/test_gpu_training.py tests/gpu/test_gpu_prediction.py
done
"$python" benchmarks/gpu.py "$cuda"
