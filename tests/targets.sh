#!/bin/sh
# Type-checks the binary for macOS and for arm64 Linux. Nothing is linked, so no C compiler for them is needed.
set -eu
cd "$(dirname "$0")/.."

for target in aarch64-apple-darwin aarch64-unknown-linux-gnu; do
    sysroot=$(tests/tools.sh "rust-std-$target")
    # ring's build script would compile C. Cargo skips the script of a library that has settings of its own.
    ring=ring_core_$(cargo pkgid ring | sed 's/.*@//; s/[.]/_/g')_
    cargo check --locked --bin trimtab --target "$target" \
        --config "target.$target.rustflags=['--sysroot', '$sysroot', '--deny', 'warnings']" \
        --config "target.$target.$ring.rustc-cfg=[]"
    echo "$target: the types check"
done
