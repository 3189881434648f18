name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    name: Lint, types, the manual, and both builds
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  versions:
    runs-on: ubuntu-latest
    outputs:
      sets: ${{ steps.read.outputs.sets }}
    steps:
      - uses: actions/checkout@v4
      - id: read
        run: echo "sets=$(jq --compact-output . .ci/versions.json)" >> "$GITHUB_OUTPUT"

  matrix:
    name: ${{ matrix.os }}, Python ${{ matrix.versions.python }}, torch ${{ matrix.versions.torch }}
    needs: versions
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        versions: ${{ fromJSON(needs.versions.outputs.sets) }}
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.versions.python }}
      - run: python .ci/matrix.py --python ${{ matrix.versions.python }}
