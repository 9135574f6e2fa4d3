#!/usr/bin/env bash
# Builds, tests and times catfast on a GPU, without a network, and saves each stage's output.
#
#   scripts/on_gpu.sh [build|test|memcheck|racecheck|benchmark[:TOPIC]|train]...    (default: all)
#
# A topic is the stem of a file in benchmarks/, such as adam.
#
# It needs torch with CUDA, nvcc, cmake, ninja, pybind11, pytest and pytest-benchmark; `train` also
# needs the package's dependencies. Results go to $OUT, by default gpu-results/.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
out=${OUT:-gpu-results}
site=$PWD/build/gpu/site
export CATFAST_CUDA=1 CATFAST_REQUIRE_CUDA=1 PYTHONPATH="$site${PYTHONPATH:+:$PYTHONPATH}"

stage_build() {
  nvidia-smi
  cmake -S . -B build/gpu -G Ninja -DCMAKE_BUILD_TYPE=Release \
    -DPython_EXECUTABLE="$(command -v "$python")" -Dpybind11_DIR="$("$python" -m pybind11 --cmakedir)"
  cmake --build build/gpu
  cmake --install build/gpu --prefix "$site"
  "$python" -c "from catfast.ops.info import describe; print(describe())"
}

stage_test() {
  "$python" -m pytest -q -m cuda --huge tests/kernels tests/training
}

# Without torch's caching allocator each tensor is an allocation whose bounds the tool knows.
sanitize() {
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$1" --error-exitcode 1 \
    --kernel-name kns=catfast "$python" -m pytest -q -m cuda tests/kernels -k "$2"
}

stage_memcheck() {
  sanitize memcheck "random or every_tail or every_size or every_width or layouts or one_launch or twice"
}

stage_racecheck() {
  sanitize racecheck "threads or one_launch or other_layouts or every_width or long_rows"
}

stage_benchmark() {
  "$python" -m pytest -q -m "cuda and not long" --benchmark "benchmarks/test_$1.py"
  cp .benchmarks/catfast.json "$out/benchmark-$1.json"
}

stage_train() {
  "$python" -m catfast.train --device cuda --out build/gpu/demo --overwrite
  cp build/gpu/demo/metrics.json "$out"
  grep -q '"device": "cuda' "$out/metrics.json"
}

if [ "${1-}" = --one ]; then
  "stage_${2%:*}" "${2#*:}"
  exit
fi

mkdir -p "$out"
[ $# -gt 0 ] || set -- build test memcheck racecheck benchmark train
# Compiling the peers takes minutes, so each topic has its own time limit.
stages=()
for stage in "$@"; do
  if [ "$stage" = benchmark ]; then
    stages+=(benchmark:{bce,adam,adam_8bit,sparse_adam,linear_bce,many_labels,pool_norm,training})
  else
    stages+=("$stage")
  fi
done
failed=()
for stage in "${stages[@]}"; do
  echo "== $stage"
  timeout 470 bash scripts/on_gpu.sh --one "$stage" 2>&1 | tee "$out/${stage/:/-}.log" || failed+=("$stage")
done
[ ${#failed[@]} -eq 0 ] || { echo "failed: ${failed[*]}" >&2; exit 1; }
