#!/usr/bin/env bash
# Builds for 64-bit Android: build-android.sh EXECUTORCH_SOURCE OUT [runner|chat]
#
# `runner` is the program of `ptebuild device`, and `chat` the library behind Chat.java.
# ExecuTorch's source has to lie in a folder named executorch, with its submodules, and its
# install_requirements.sh has to have run. Without QNN_SDK_ROOT, only CPU files can be run.
set -euo pipefail

source=$(realpath "${1:?name the folder with the source of ExecuTorch}")
out=${2:?name a folder for the result}
what=${3:-runner}
build=$source/cmake-out-ptebuild-$what

options=(
  -DCMAKE_TOOLCHAIN_FILE="${ANDROID_NDK:?set it to the folder of the NDK}/build/cmake/android.toolchain.cmake"
  -DANDROID_ABI=arm64-v8a -DANDROID_PLATFORM=android-30 -DCMAKE_BUILD_TYPE=Release
  -DEXECUTORCH_SOURCE="$source" -DEXECUTORCH_ENABLE_LOGGING=ON -DPYTHON_EXECUTABLE="$(command -v python3)"
)
for part in XNNPACK KERNELS_{LLM,OPTIMIZED,QUANTIZED} \
  EXTENSION_{DATA_LOADER,FLAT_TENSOR,MODULE,NAMED_DATA_MAP,TENSOR}; do
  options+=("-DEXECUTORCH_BUILD_$part=ON")
done
case $what in
  runner) made=ptebuild_runner ;;
  chat)
    made=libptebuild_chat.so
    options+=(-DEXECUTORCH_BUILD_EXTENSION_LLM=ON -DSUPPORT_REGEX_LOOKAHEAD=ON)
    ;;
  *) echo "The third argument is runner or chat." >&2 && exit 2 ;;
esac
if [ -n "${QNN_SDK_ROOT:-}" ]; then
  options+=(-DEXECUTORCH_BUILD_QNN=ON -DQNN_SDK_ROOT="$QNN_SDK_ROOT")
fi

cmake -S "$(dirname "$0")" -B "$build" "${options[@]}"
cmake --build "$build" --target "ptebuild_$what" --parallel "$(getconf _NPROCESSORS_ONLN)"

mkdir -p "$out"
cp "$build/$made" "$out"
# This is ExecuTorch's side of the backend. None of Qualcomm's libraries is copied.
find "$build" -name libqnn_executorch_backend.so -exec cp {} "$out" \;
