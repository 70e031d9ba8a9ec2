#!/usr/bin/env bash
# Installs the ptebuild that this file came with, once for each job, and puts it on the PATH.
set -euo pipefail

source=$(cd "$(dirname "$0")/.." && pwd)
home=$RUNNER_TEMP/ptebuild-$(cksum <<<"$source" | cut -d' ' -f1)

if [ ! -e "$home/bin/ptebuild" ]; then
  python3 -I -m venv "$home/venv"
  pip=("$home/venv/bin/python" -I -m pip install --quiet --no-compile)
  # Wheels only, and no isolated build: either kind of build would fetch tools without a pin.
  "${pip[@]}" --require-hashes --only-binary=:all: --requirement "$source/action/requirements.txt"
  "${pip[@]}" --no-index --no-deps --no-build-isolation "$source"
  # A folder of its own, so that the job's `python` stays what it was.
  mkdir -p "$home/bin"
  ln -s "$home/venv/bin/ptebuild" "$home/bin/ptebuild"
  echo "$home/bin" >>"$GITHUB_PATH"
fi
# Not the user's cache: on a shared runner, that holds other repositories' stages.
if [ -z "${PTEBUILD_CACHE_DIR:-}" ]; then
  echo "PTEBUILD_CACHE_DIR=$RUNNER_TEMP/ptebuild-cache" >>"$GITHUB_ENV"
fi
echo "python=$home/venv/bin/python" >>"$GITHUB_OUTPUT"
