name: ptebuild
description: Build ExecuTorch .pte files from locked recipes.

inputs:
  recipes:
    description: One recipe on each line, as a path or a shipped recipe's name.
    required: true
  targets:
    description: NAME or NAME:SOC, separated by white space. By default, all.
    default: ""
  out:
    description: Each output goes to OUT/<name>.
    default: dist
  baseline:
    description: An earlier output, for the max_size_growth gate.
    default: ""
  executor:
    description: auto, docker or native.
    default: auto
  cache:
    description: With false, the Actions cache is neither read nor written.
    default: "true"
  cache-size:
    description: The most to store of downloads, and the most of stages.
    default: 4GB
  reuse-stages:
    description: With false, every stage runs again and none is restored or stored.
    default: "true"

outputs:
  folder:
    description: The absolute path of `out`.
    value: ${{ steps.plan.outputs.folder }}
  manifests:
    description: A JSON list of each recipe's manifest.json, when all have passed.
    value: ${{ steps.finish.outputs.manifests }}

runs:
  using: composite
  steps:
    - name: Install ptebuild
      id: install
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"

    - name: Read the recipes
      id: plan
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        PTEBUILD_INPUTS: ${{ toJSON(inputs) }}
      run: exec "$PYTHON" -I "$GITHUB_ACTION_PATH/action/steps.py" plan

    - name: Restore downloads
      id: downloads
      if: steps.plan.outputs.downloads-path != ''
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.plan.outputs.downloads-path }}
        key: ${{ steps.plan.outputs.downloads-prefix }}
        restore-keys: ${{ steps.plan.outputs.downloads-prefix }}

    - name: Restore stages
      id: stages
      if: steps.plan.outputs.stages-path != ''
      uses: actions/cache/restore@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.plan.outputs.stages-path }}
        key: ${{ steps.plan.outputs.stages-prefix }}
        restore-keys: ${{ steps.plan.outputs.stages-prefix }}

    - name: Build
      id: build
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        PTEBUILD_INPUTS: ${{ toJSON(inputs) }}
      run: exec "$PYTHON" -I "$GITHUB_ACTION_PATH/action/steps.py" build

    # After a failed build too, so that the next one starts from the stages that did finish.
    - name: Choose what to store
      id: finish
      if: ${{ !cancelled() && steps.plan.outcome == 'success' }}
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        PTEBUILD_INPUTS: ${{ toJSON(inputs) }}
        BUILD_OUTCOME: ${{ steps.build.outcome }}
        RESTORED_DOWNLOADS: ${{ steps.downloads.outputs.cache-matched-key }}
        RESTORED_STAGES: ${{ steps.stages.outputs.cache-matched-key }}
      run: exec "$PYTHON" -I "$GITHUB_ACTION_PATH/action/steps.py" finish

    - name: Store downloads
      if: ${{ !cancelled() && steps.finish.outputs.downloads-key != '' }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.plan.outputs.downloads-path }}
        key: ${{ steps.finish.outputs.downloads-key }}

    - name: Store stages
      if: ${{ !cancelled() && steps.finish.outputs.stages-key != '' }}
      uses: actions/cache/save@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: ${{ steps.plan.outputs.stages-path }}
        key: ${{ steps.finish.outputs.stages-key }}
