# A tag such as v0.1.0 publishes the binaries, the images and the chart. docs/install.md has the settings.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          # The history holds the last release.
          fetch-depth: 0

      - name: Check the settings, and that the tag is the version
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          version=${GITHUB_REF_NAME#v}
          grep -qx "version = \"$version\"" Cargo.toml
          grep -qx "version: $version" charts/regatta/Chart.yaml
          grep -qx "appVersion: $version" charts/regatta/Chart.yaml

      - name: Test
        run: |
          rustup toolchain install stable --profile minimal
          cargo test --workspace --locked
          cargo xtask compat controllers

  # Each on a machine of its own kind, which can also run what it has built.
  build:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4

      - name: Build the images
        run: |
          rustup toolchain install stable --profile minimal
          cargo xtask images

      - name: Check that the programs start
        run: |
          built=target/static/$(rustc --print host-tuple)
          "$built/release/regatta" --version
          # Outside a Pod, the sidecar gets as far as saying so.
          { "$built/sidecar/regatta-sidecar" 2>&1 || true; } | grep "runs in a game's Pod"

      - name: Pack the binary
        run: |
          deploy/pack binary out
          cp target/images/*.tar out

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: out
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4

      # Into a folder for each architecture.
      - uses: actions/download-artifact@v4
        with:
          path: built

      - name: Log in to the registry
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qqy skopeo
          skopeo login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"

      - name: Push the images
        run: |
          rustup toolchain install stable --profile minimal
          cargo xtask push "$REGISTRY" built/{amd64,arm64}/{regatta,regatta-sidecar}.tar

      - name: Pack the chart
        run: |
          deploy/pack chart dist "$REGISTRY" amd64,arm64
          cp built/*/*.tar.gz dist
          cd dist
          sha256sum -- *.tar.gz *.tgz >SHA256SUMS

      # Docker Hub has no nested names, and beside the image the chart would take its name and tag.
      - name: Push the chart
        if: ${{ !startsWith(env.REGISTRY, 'docker.io/') }}
        run: helm push dist/regatta-*.tgz "oci://$REGISTRY/charts"

      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --generate-notes
