#!/bin/sh
# Type-checks the binary for macOS and for arm64 Linux. Nothing is linked, so no C compiler for them is needed.
set -eu
cd "$(dirname "$0")/.."

for target in aarch64-apple-darwin aarch64-unknown-linux-gnu; do
    sysroot=$(tests/tools.sh "rust-std-$target")
    # Some build scripts compile C or C++, whose output a type check does not need.
    TARGET_CC=true TARGET_CXX=true TARGET_AR=true cargo check --locked --bin trimtab --target "$target" \
        --config "target.$target.rustflags=['--sysroot', '$sysroot', '--deny', 'warnings']"
    echo "$target: the types check"
done
