# Qualifies the AMD back ends on real hardware. See docs/amd.md.
# It runs only on request: a self-hosted runner must never run the code of a pull request.
name: AMD hardware

on:
  workflow_dispatch:
    inputs:
      manifest:
        description: The URL of a native bundle's manifest, or its path on the runner
        required: true
      sha256:
        description: The manifest's SHA-256
        required: true

permissions: {}

concurrency: amd-hardware

jobs:
  selftest:
    runs-on: [self-hosted, linux, gfx1151]
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      HRX_BUNDLE_MANIFEST: ${{ inputs.manifest }}
      HRX_BUNDLE_SHA256: ${{ inputs.sha256 }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Compile the commands
        run: cargo build --release --locked --package hrx-runtime --package hrx-conformance
      - name: Install the bundle in an empty cache
        id: install
        run: |
          export HRX_CACHE_DIR=$RUNNER_TEMP/hrx
          echo "HRX_CACHE_DIR=$HRX_CACHE_DIR" >> "$GITHUB_ENV"
          target/release/hrx prepare
      - name: Check the machine
        run: target/release/hrx doctor
      - name: Run the corpus on the GPU and the NPU
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: target/release/hrx selftest --report selftest.json
      - name: Run the conformance suite
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: target/release/hrx-conformance --device gfx1151 --kernel manifests/native/clang/gfx1151.hsaco
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: ${{ !cancelled() }}
        with:
          name: selftest
          path: selftest.json
