#!/bin/sh
# Prints the path of promtool or cargo-deny. If the tool is not on the PATH, it is fetched into the cache.
# For rust-std-TARGET, it prints a sysroot that has Rust's standard library for that target.
#
#   TRIMTAB_CACHE  the cache (default: trimtab in the user's cache directory)
set -eu

die() {
    echo "tools.sh: $*" >&2
    exit 1
}

from_conda_forge() {
    timeout 600 micromamba create --yes --quiet --prefix "$1" \
        --override-channels --channel conda-forge --no-deps "${2:-$name}=$version"
}

# conda-forge lacks the standard library for some targets and releases, but always has its source. Without the
# dynamic library, building it takes no linker.
from_source() (
    target=${name#rust-std-} && library=$1/lib/rustlib/$target/lib
    from_conda_forge "$1" rust-src && cd "$1/lib/rustlib/src/rust/library" &&
        sed -i 's/"dylib", //' std/Cargo.toml &&
        RUSTC_BOOTSTRAP=1 RUSTFLAGS='-Zforce-unstable-if-unmarked --cap-lints=allow' CARGO_TARGET_DIR=$1/build \
            timeout 900 cargo build --quiet --locked --package sysroot --features backtrace --target "$target" \
            --config profile.dev.debug=false &&
        mkdir -p "$library" && mv "$1/build/$target/debug/deps/"*.r* "$library" && rm -r "$1/build"
)

# conda-forge's prometheus has no promtool. Debian's package is only unpacked, because installing it starts a server.
from_debian() (
    package=$(apt-cache pkgnames promtool | grep -x promtool || echo prometheus)
    mkdir "$1" && cd "$1" && timeout 600 apt-get download -qq "$package" &&
        dpkg-deb --extract ./*.deb root && mkdir bin && mv root/usr/bin/promtool bin && rm -r root ./*.deb
)

name=${1:-}
# `content` shows that a fetch is complete, and `answer` is printed. Both are relative to what was fetched.
content=/bin/$name answer=/bin/$name
case $name in
    cargo-deny) version=0.19.0 fetch=from_conda_forge client=micromamba ;;
    promtool) version=debian fetch=from_debian client=apt-get ;;
    rust-std-*)
        content=/lib/rustlib/${name#rust-std-} answer=
        [ -d "$(rustc --print sysroot)$content" ] && exec rustc --print sysroot
        version=$(rustc --version | cut -d ' ' -f 2) fetch=from_source client=micromamba
        command -v micromamba >/dev/null || die "run: rustup target add ${name#rust-std-}"
        ;;
    *) die "usage: tools.sh promtool|cargo-deny|rust-std-TARGET" ;;
esac
command -v "$1" && exit

cache=${TRIMTAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/trimtab}
case $cache in /*) ;; *) cache=$PWD/$cache ;; esac
prefix=$cache/$1-$version

if [ ! -e "$prefix$content" ]; then
    command -v "$client" >/dev/null || die "put $1 on the PATH, or $client to fetch it"
    # One caller fetches while the others wait, and one rename publishes it.
    mkdir -p "$cache"
    exec 9<"$cache"
    flock --timeout 600 9 || die "could not lock $cache"
    if [ ! -e "$prefix$content" ]; then
        rm -rf "$prefix" "$prefix.partial"
        "$fetch" "$prefix.partial" >&2 || die "$client could not fetch $1; put it on the PATH"
        [ -e "$prefix.partial$content" ] || die "what $client fetched has no $1; put it on the PATH"
        mv "$prefix.partial" "$prefix"
    fi
fi
echo "$prefix$answer"
