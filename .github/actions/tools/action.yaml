name: Tools
description: Installs the Rust that Cargo.toml names. The scripts fetch the rest.

runs:
  using: composite
  steps:
    - shell: bash
      run: |
        rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
        rustup toolchain install "$rust" --profile default
        rustup default "$rust"
