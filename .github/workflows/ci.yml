# Runs everything that must pass before a change is merged.
name: CI

on:
  push:
    branches: ["**"]
  pull_request:

permissions: {}

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The tests are written for Debian 12's packages, and some start container engines.
    container:
      image: docker.io/library/rust:1.95-bookworm
      options: --privileged
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - run: .ci/run
