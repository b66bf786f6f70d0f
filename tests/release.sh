#!/bin/sh
# Builds the release that the upgrade tests start from, and prints the path of its binary.
# The release's Helm chart is in the directory `chart`, beside the binary. Both are cached by commit.
set -eu
cd "$(dirname "$0")/.."

release=69f1a167467eb1c8b86d2bb85ad5c6c591752fa5

die() {
    echo "release.sh: $*" >&2
    exit 1
}

# Cargo gives the release's files the same names as this version's, so the two cannot share a target
# directory. The release gets a copy of the compiled dependencies, and of nothing that is Trimtab's.
copy_dependencies() {
    [ -d "$target/debug/deps" ] || return 0
    # Cargo holds this lock while it builds. The posix format keeps the exact times, which Cargo compares.
    flock --timeout 1800 "$target/debug/.cargo-lock" \
        tar -c --format=posix -C "$target" --exclude='*trimtab*' --exclude='e2e-*' \
        debug/.fingerprint debug/build debug/deps | tar -x -C "$work/target"
}

build() {
    git cat-file -e "$release^{commit}" 2>/dev/null ||
        die "the git history lacks the release's commit $release; in a shallow clone, run: git fetch --unshallow"
    echo "release.sh: building $release" >&2
    work=$cache/partial
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM
    # A build that was killed outright could not clean up.
    rm -rf "$work"
    mkdir -p "$work/source" "$work/target" "$work/staged"

    git archive --output "$work/source.tar" "$release"
    tar -xf "$work/source.tar" -C "$work/source"
    copy_dependencies
    CARGO_TARGET_DIR=$work/target CARGO_BUILD_BUILD_DIR=$work/target timeout --foreground --kill-after=10 1800 \
        cargo build --locked --manifest-path "$work/source/Cargo.toml" --bin trimtab >&2 ||
        die "could not build $release"

    # One rename publishes everything, so the cache is never half full.
    mv "$work/target/debug/trimtab" "$work/source/deploy/chart" "$work/staged"
    rm -rf "$installed"
    mv "$work/staged" "$installed"
}

target=${CARGO_TARGET_DIR:-target}
case $target in /*) ;; *) target=$PWD/$target ;; esac
cache=$target/upgrade-from
installed=$cache/$release

if [ ! -x "$installed/trimtab" ]; then
    # One caller builds while the others wait.
    mkdir -p "$cache"
    exec 9<"$cache"
    flock --timeout 3600 9 || die "could not lock $cache"
    [ -x "$installed/trimtab" ] || build
fi

echo "$installed/trimtab"
