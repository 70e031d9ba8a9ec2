name: Build in shards

on:
  workflow_call:
    inputs:
      recipes:
        description: One recipe on each line, as a path or a shipped recipe's name.
        type: string
        required: true
      artifact:
        description: The name of the artifact that holds the merged outputs.
        type: string
        default: ptebuild
      baseline:
        description: An earlier output in the calling repository, for the max_size_growth gate.
        type: string
        default: ""
      executor:
        description: auto, docker or native.
        type: string
        default: auto
      cache:
        description: With false, the Actions cache is neither read nor written.
        type: boolean
        default: true
      reuse-stages:
        description: With false, every stage runs again.
        type: boolean
        default: true
      max-jobs:
        description: Shards are joined beyond this many.
        type: number
        default: 256
      runs-on:
        description: The label of an x86-64 Linux runner.
        type: string
        default: ubuntu-24.04

permissions: {}

# `uses: ./` means the caller's checkout, so each job checks out this file's own commit beside it.
jobs:
  plan:
    name: Plan
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: 15
    permissions:
      contents: read
    outputs:
      matrix: ${{ steps.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .ptebuild
          persist-credentials: false
      - run: .ptebuild/action/install.sh
      - name: Plan
        id: plan
        env:
          RECIPES: ${{ inputs.recipes }}
          MAX_JOBS: ${{ inputs.max-jobs }}
        run: |
          mapfile -t recipes < <(sed -E 's/^\s+|\s+$//g; /^$/d' <<<"$RECIPES")
          matrix=$(ptebuild matrix --max-jobs="$MAX_JOBS" -- "${recipes[@]}")
          echo "matrix=$matrix" >>"$GITHUB_OUTPUT"

  shard:
    name: ${{ matrix.id }}
    needs: plan
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: 180
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          lfs: true
          persist-credentials: false
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .ptebuild
          persist-credentials: false
      - run: .ptebuild/action/make-room.sh
      - uses: ./.ptebuild
        with:
          recipes: ${{ matrix.recipe }}
          targets: ${{ matrix.targets }}
          out: ${{ runner.temp }}/shard
          baseline: ${{ inputs.baseline }}
          executor: ${{ inputs.executor }}
          cache: ${{ inputs.cache }}
          reuse-stages: ${{ inputs.reuse-stages }}
      # A failed shard's report and log are kept too. The merge runs only if none failed.
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ inputs.artifact }}.shard.${{ matrix.id }}
          path: ${{ runner.temp }}/shard
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
          retention-days: 7

  merge:
    name: Merge
    needs: shard
    runs-on: ${{ inputs.runs-on }}
    timeout-minutes: 30
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ job.workflow_repository }}
          ref: ${{ job.workflow_sha }}
          path: .ptebuild
          persist-credentials: false
      - run: .ptebuild/action/install.sh
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: ${{ inputs.artifact }}.shard.*
          path: ${{ runner.temp }}/shards
      - name: Merge
        run: ptebuild merge "$RUNNER_TEMP/shards" --out "$RUNNER_TEMP/merged"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ inputs.artifact }}
          path: ${{ runner.temp }}/merged
          if-no-files-found: error
          include-hidden-files: true
          overwrite: true
