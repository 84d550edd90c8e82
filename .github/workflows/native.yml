# Makes the first build of the native recipe, on request. See docs/native-recipe.md.
# A native-* tag can be released once the lock that this uploads has been committed.
name: Native build

on:
  workflow_dispatch:

permissions: {}

jobs:
  build:
    # The probe loads the compiler inside the recipe's image, so the runner's own glibc may be older.
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    permissions:
      contents: read
    env:
      HRX_ENGINE: docker
      HRX_APT_MIRROR: ${{ vars.HRX_APT_MIRROR }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Compile the command
        run: cargo build --release --locked --package hrx-bundle
      - name: Pin the image's packages
        run: target/release/hrx-bundle lock manifests/native.toml
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: lock
          path: container/ubuntu-26.04.lock
          if-no-files-found: error
      - name: Build twice, with nothing reused
        run: |
          for build in first second; do
            target/release/hrx-bundle build manifests/native.toml --out "stage-$build" --no-cache
            target/release/hrx-bundle pack "stage-$build" --out "builds/$build"
          done
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        if: ${{ !cancelled() }}
        with:
          name: builds
          path: builds
      - name: Compare the two
        run: target/release/hrx-bundle diff builds/first/*.json builds/second/*.json
