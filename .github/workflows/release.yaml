# A tag vVERSION builds the release, tries it, and makes a draft on GitHub for someone to publish.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    # The packages need a glibc as new as this machine's, and the image has Debian 12's.
    runs-on: ubuntu-22.04
    timeout-minutes: 120
    services:
      rabbitmq:
        image: rabbitmq:4.2-management
        ports: ["5672:5672", "15672:15672"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check the tag against Cargo.toml
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(tools/scripts/version)"
      - uses: ./.github/actions/tools
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: tools/scripts/release
      - run: tools/scripts/try-release
        env:
          TDS_BROKER: amqp://guest:guest@127.0.0.1:5672/%2f
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: target/dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
      - run: sha256sum --check SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "tds ${GITHUB_REF_NAME#v}" -- *
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
