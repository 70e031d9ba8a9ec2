#!/usr/bin/env bash
# GitHub promises 14 GB of disk, which a recipe with large data or with CUDA can outgrow.
# Deletes preinstalled SDKs until 25 GB are free, on GitHub's own runners only.
set -euo pipefail

[ "${RUNNER_ENVIRONMENT:-}" = github-hosted ] || exit 0
for folder in /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /usr/share/swift; do
  [ "$(df --output=avail --block-size=GB / | tr -dc 0-9)" -lt 25 ] || break
  sudo rm -rf "$folder"
done
df -h /
