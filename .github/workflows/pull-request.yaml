# The checks that need only Rust. `.ci/run` has the rest, and needs root.
name: Pull request

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

env:
  CARGO_INCREMENTAL: 0

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4

      # Not the latest, whose new lints would fail a change that has nothing to do with them.
      - name: Install the workspace's Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"

      - name: Format, lints and unit tests
        run: .ci/quick

      - name: All tests that need only Rust
        run: cargo test --workspace
