#!/bin/sh
# Prints the path of promtool or cargo-deny. If the tool is not on the PATH, it is fetched into the cache.
# For rustc, it prints a compiler that has the standard library for macOS and for arm64 Linux.
#
#   TRIMTAB_CACHE  the cache (default: trimtab in the user's cache directory)
set -eu

die() {
    echo "tools.sh: $*" >&2
    exit 1
}

from_conda_forge() {
    # shellcheck disable=SC2086 # Each word is a package.
    timeout 600 micromamba create --yes --quiet --prefix "$1" \
        --override-channels --channel conda-forge --no-deps $packages
}

# conda-forge's prometheus has no promtool. Debian's package is only unpacked, because installing it starts a server.
from_debian() (
    package=$(apt-cache pkgnames promtool | grep -x promtool || echo prometheus)
    mkdir "$1" && cd "$1" && timeout 600 apt-get download -qq "$package" &&
        dpkg-deb --extract ./*.deb root && mkdir bin && mv root/usr/bin/promtool bin && rm -r root ./*.deb
)

name=${1:-}
case $name in
    cargo-deny) version=0.19.0 fetch=from_conda_forge client=micromamba packages=cargo-deny=$version ;;
    promtool) version=debian fetch=from_debian client=apt-get ;;
    rustc)
        # A standard library works only with its own compiler, and conda-forge does not have every release.
        version=1.96.0 fetch=from_conda_forge client=micromamba packages=rust=$version is_complete=true
        for target in "$(rustc --print host-tuple)" aarch64-apple-darwin aarch64-unknown-linux-gnu; do
            packages="$packages rust-std-$target=$version"
            [ -d "$(rustc --print sysroot)/lib/rustlib/$target" ] || is_complete=false
        done
        ;;
    *) die "usage: tools.sh promtool|cargo-deny|rustc" ;;
esac
${is_complete:-true} && command -v "$1" && exit

cache=${TRIMTAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/trimtab}
case $cache in /*) ;; *) cache=$PWD/$cache ;; esac
prefix=$cache/$1-$version

if [ ! -e "$prefix/bin/$name" ]; then
    command -v "$client" >/dev/null || die "put $1 on the PATH, or $client to fetch it"
    # One caller fetches while the others wait, and one rename publishes it.
    mkdir -p "$cache"
    exec 9<"$cache"
    flock --timeout 600 9 || die "could not lock $cache"
    if [ ! -e "$prefix/bin/$name" ]; then
        rm -rf "$prefix" "$prefix.partial"
        "$fetch" "$prefix.partial" >&2 || die "$client could not fetch $1; put it on the PATH"
        [ -e "$prefix.partial/bin/$name" ] || die "what $client fetched has no $1; put it on the PATH"
        mv "$prefix.partial" "$prefix"
    fi
fi
echo "$prefix/bin/$name"
