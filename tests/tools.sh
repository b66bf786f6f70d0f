#!/bin/sh
# Prints the path of promtool or cargo-deny. If the tool is not on the PATH, it is fetched into the cache.
#
#   TRIMTAB_CACHE  the cache (default: trimtab in the user's cache directory)
set -eu

die() {
    echo "tools.sh: $*" >&2
    exit 1
}

from_conda_forge() {
    timeout 600 micromamba create --yes --quiet --prefix "$1" \
        --override-channels --channel conda-forge "cargo-deny=$version"
}

# conda-forge's prometheus has no promtool. Debian's package is only unpacked, because installing it starts a server.
from_debian() (
    package=$(apt-cache pkgnames promtool | grep -x promtool || echo prometheus)
    mkdir "$1" && cd "$1" && timeout 600 apt-get download -qq "$package" &&
        dpkg-deb --extract ./*.deb root && mkdir bin && mv root/usr/bin/promtool bin && rm -r root ./*.deb
)

case ${1:-} in
    cargo-deny) version=0.19.0 fetch=from_conda_forge client=micromamba ;;
    promtool) version=debian fetch=from_debian client=apt-get ;;
    *) die "usage: tools.sh promtool|cargo-deny" ;;
esac
command -v "$1" && exit

cache=${TRIMTAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/trimtab}
case $cache in /*) ;; *) cache=$PWD/$cache ;; esac
prefix=$cache/$1-$version

if [ ! -x "$prefix/bin/$1" ]; then
    command -v "$client" >/dev/null || die "put $1 on the PATH, or $client to fetch it"
    # One caller fetches while the others wait, and one rename publishes it.
    mkdir -p "$cache"
    exec 9<"$cache"
    flock --timeout 600 9 || die "could not lock $cache"
    if [ ! -x "$prefix/bin/$1" ]; then
        rm -rf "$prefix" "$prefix.partial"
        "$fetch" "$prefix.partial" >&2 || die "$client could not fetch $1; put it on the PATH"
        [ -x "$prefix.partial/bin/$1" ] || die "what $client fetched has no $1; put it on the PATH"
        mv "$prefix.partial" "$prefix"
    fi
fi
echo "$prefix/bin/$1"
