name: Android runner

on:
  workflow_dispatch:
    inputs:
      executorch:
        description: The tag of ExecuTorch, which is at least as new as the one that built the files
        default: v1.6.0

permissions: {}

concurrency:
  group: runner

jobs:
  build:
    name: Build the runner
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    env:
      NDK_VERSION: 28.2.13676358 # r28c, which aligns to the 16 KiB pages of newer phones
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          lfs: true
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: pytorch/executorch
          ref: ${{ inputs.executorch }}
          path: executorch
          submodules: recursive
          persist-credentials: false
      - name: Download the pinned QNN SDK, for its headers
        run: |
          pin='from toolchain.catalog.backends.qnn import SDK
          print(*map(SDK.releases["2.51.0.260929"].get, ("url", "sha256")))'
          read -r url sha256 < <(python3 -c "$pin")
          curl --fail --location --retry 5 --output "$RUNNER_TEMP/qnn.zip" "$url"
          echo "$sha256  $RUNNER_TEMP/qnn.zip" | sha256sum --check
          unzip -q "$RUNNER_TEMP/qnn.zip" '*/include/*' '*/sdk.yaml' -d "$RUNNER_TEMP/qnn"
          rm "$RUNNER_TEMP/qnn.zip"
      - name: Build
        run: |
          "$ANDROID_HOME/cmdline-tools/latest/bin/sdkmanager" "ndk;$NDK_VERSION"
          python3 -m venv "$RUNNER_TEMP/venv"
          PATH=$RUNNER_TEMP/venv/bin:$PATH
          (cd executorch && ./install_requirements.sh)
          QNN_SDK_ROOT=$(dirname "$(find "$RUNNER_TEMP/qnn" -name sdk.yaml)")
          export QNN_SDK_ROOT ANDROID_NDK=$ANDROID_HOME/ndk/$NDK_VERSION
          runner/build-android.sh executorch android-runner
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: android-runner
          path: android-runner
          if-no-files-found: error
