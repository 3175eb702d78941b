# A tag such as v0.1.0 publishes the binaries, the images and the chart. docs/install.md has the settings.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

env:
  REGISTRY: ${{ vars.REGISTRY }}
  REGISTRY_USER: ${{ secrets.REGISTRY_USER }}

defaults:
  run:
    shell: bash

jobs:
  release:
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

      - name: Log in to the registry
        env:
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qqy skopeo
          skopeo login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USER" --password-stdin <<<"$PASSWORD"

      - name: Build and push the images
        run: cargo xtask images --push "$REGISTRY"

      - name: Pack the binary and the chart
        run: deploy/pack "$REGISTRY" dist

      - name: Publish them
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          helm push dist/regatta-*.tgz "oci://$REGISTRY/charts"
          gh release create "$GITHUB_REF_NAME" dist/* --generate-notes
