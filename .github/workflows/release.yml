name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

concurrency:
  group: release-${{ github.ref }}

jobs:
  build:
    name: Build
    permissions:
      contents: read
    uses: ./.github/workflows/build.yml
    with:
      recipes: resnet18
      artifact: outputs
      executor: docker
      cache: false
      reuse-stages: false

  rebuild:
    name: Rebuild and compare
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          lfs: true
          persist-credentials: false
      - run: action/make-room.sh
      - run: action/install.sh
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: outputs
          path: outputs
      - name: Rebuild and compare
        run: |
          for folder in outputs/*/; do
            ptebuild verify "$folder" --rebuild --executor docker
          done

  package:
    name: Wheel and sdist
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          lfs: true
          persist-credentials: false
      - id: install
        run: action/install.sh
      - name: Check the tag against the version
        run: diff <(ptebuild --version) <(echo "ptebuild ${GITHUB_REF_NAME#v}")
      - name: Build the sdist, and the wheel from it
        env:
          PYTHON: ${{ steps.install.outputs.python }}
        run: '"$PYTHON" -m uv build --python "$PYTHON" --no-build-isolation --out-dir package'
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: package
          path: package
          if-no-files-found: error
          overwrite: true

  # The only job that may write. It checks nothing out, and runs none of the project's code.
  publish:
    name: Attest and publish
    needs: [rebuild, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write # the release
      id-token: write # the signing certificate
      attestations: write # the attestation
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: outputs
          path: outputs
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          name: package
          path: assets
      # Assets have no folders, and `ptebuild verify` needs an output whole.
      - name: Pack the outputs
        run: |
          for folder in outputs/*/; do
            name=$(basename "$folder")
            tar --create --gzip --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner \
              --file "assets/$name.tar.gz" --directory outputs -- "$name"
          done
          cp outputs/*/*.pte assets/
          (cd assets && sha256sum -- *) >SHA256SUMS
          mv SHA256SUMS assets/
      - uses: actions/attest@1e69f48acb82d1966a394da916b4c1698aa569d6 # v4.2.2
        with:
          subject-path: assets/*
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes assets/*
