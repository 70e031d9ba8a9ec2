name: DeepLabV3

on:
  schedule:
    - cron: "23 3 * * 1,4" # GitHub evicts a cache after seven days without use
  workflow_dispatch:

permissions: {}

concurrency:
  group: deeplabv3

jobs:
  build:
    name: ${{ matrix.recipe }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    permissions:
      contents: read
    strategy:
      fail-fast: false
      matrix:
        recipe: [deeplabv3-voc, deeplabv3-voc-et1.4]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          lfs: true
          persist-credentials: false
      - run: action/make-room.sh
      - run: action/install.sh
      - name: Lock the recipe that ships without a lock
        if: matrix.recipe == 'deeplabv3-voc-et1.4'
        run: ptebuild lock deeplabv3-voc-et1.4
      - uses: ./
        with:
          recipes: ${{ matrix.recipe }}
          executor: docker
          reuse-stages: false
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.recipe }}
          path: dist
          include-hidden-files: true
          overwrite: true
          retention-days: 14
