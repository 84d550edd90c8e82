# Pushing a tag such as portable-0.1.0 releases that recipe at that version, and one such as
# hrx-0.1.0 releases the two commands. See docs/contributing.md.
name: Release

on:
  push:
    tags: ["*-[0-9]+.[0-9]+.[0-9]+*"]

permissions: {}

env:
  TAG: ${{ github.ref_name }}

jobs:
  build:
    if: ${{ !startsWith(github.ref_name, 'hrx-') }}
    # The check loads the libraries, so the runner's glibc must be as new as the recipe's image's.
    runs-on: ${{ startsWith(github.ref_name, 'native-') && 'ubuntu-26.04' || 'ubuntu-24.04' }}
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Compile the commands
        run: cargo build --release --locked --package hrx-runtime --package hrx-bundle
      - name: Build twice, compare, audit and pack
        env:
          HRX_ENGINE: docker
          HRX_APT_MIRROR: ${{ vars.HRX_APT_MIRROR }}
        run: ci/release build "manifests/${TAG%%-[0-9]*.*}.toml" dist
      - name: Require the tag to name the recipe's version
        run: test -f "dist/$TAG-x86_64-linux.json"
      - name: Sign
        env:
          HRX_SECRET_KEY: ${{ secrets.HRX_SECRET_KEY }}
          HRX_KEY_PASSWORD: ${{ secrets.HRX_KEY_PASSWORD }}
        run: ci/release sign dist
      - name: Install offline and write the pin
        env:
          PUBLIC_KEY: ${{ vars.HRX_PUBLIC_KEY }}
        run: ci/release check dist "$PUBLIC_KEY" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$TAG"
      - name: Publish to the registry, and sign its index
        env:
          HRX_SECRET_KEY: ${{ secrets.HRX_SECRET_KEY }}
          HRX_KEY_PASSWORD: ${{ secrets.HRX_KEY_PASSWORD }}
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          site=oci://ghcr.io/$GITHUB_REPOSITORY/${TAG%%-[0-9]*.*}
          ci/release publish dist "${site,,}"
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: release
          path: dist
          if-no-files-found: error

  commands:
    if: startsWith(github.ref_name, 'hrx-')
    runs-on: ubuntu-24.04
    # Programs linked on Debian 12 run with glibc 2.34; linked on the runner, they would need 2.39.
    container: docker.io/library/rust:1.95-bookworm
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Compile and pack the commands
        run: |
          cargo build --release --locked --package hrx-runtime --package hrx-bundle
          ci/commands dist
      - name: Require the tag to name their version
        run: test -f "dist/$TAG-x86_64-linux.tar.gz"
      - uses: actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6.0.0
        with:
          name: release
          path: dist
          if-no-files-found: error

  # The only job that may write to the repository runs none of the repository's code.
  publish:
    needs: [build, commands]
    if: ${{ !cancelled() && contains(needs.*.result, 'success') }}
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@37930b1c2abaa49bbe596cd826c3c89aef350131 # v7.0.0
        with:
          name: release
          path: dist
      - name: Upload the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$TAG" dist/* --repo "$GITHUB_REPOSITORY" --title "$TAG" --notes "" --verify-tag
