#!/usr/bin/env bash
# Builds the runner for 64-bit Android: build-android.sh EXECUTORCH_SOURCE OUT
#
# ExecuTorch's source has to lie in a folder named executorch, with its submodules, and its
# install_requirements.sh has to have run. Without QNN_SDK_ROOT, the runner takes CPU files only.
set -euo pipefail

source=$(realpath "${1:?name the folder with the source of ExecuTorch}")
out=${2:?name a folder for the runner}
build=$source/cmake-out-ptebuild

options=(
  -DCMAKE_TOOLCHAIN_FILE="${ANDROID_NDK:?set it to the folder of the NDK}/build/cmake/android.toolchain.cmake"
  -DANDROID_ABI=arm64-v8a -DANDROID_PLATFORM=android-30 -DCMAKE_BUILD_TYPE=Release
  -DEXECUTORCH_SOURCE="$source" -DEXECUTORCH_ENABLE_LOGGING=ON -DPYTHON_EXECUTABLE="$(command -v python3)"
)
for part in XNNPACK KERNELS_{LLM,OPTIMIZED,QUANTIZED} \
  EXTENSION_{DATA_LOADER,FLAT_TENSOR,MODULE,NAMED_DATA_MAP,TENSOR}; do
  options+=("-DEXECUTORCH_BUILD_$part=ON")
done
if [ -n "${QNN_SDK_ROOT:-}" ]; then
  options+=(-DEXECUTORCH_BUILD_QNN=ON -DQNN_SDK_ROOT="$QNN_SDK_ROOT")
fi

cmake -S "$(dirname "$0")" -B "$build" "${options[@]}"
cmake --build "$build" --target ptebuild_runner --parallel "$(getconf _NPROCESSORS_ONLN)"

mkdir -p "$out"
cp "$build/ptebuild_runner" "$out"
# This is ExecuTorch's side of the backend. None of Qualcomm's libraries is copied.
find "$build" -name libqnn_executorch_backend.so -exec cp {} "$out" \;
