#!/bin/sh
# Installs the committed tree in both ways that a user can, from git and from the packaged crate,
# and runs the demo with each binary. Changes that are not committed are not tested.
set -eu
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM

bounded() {
    timeout --foreground --kill-after=10 1800 "$@"
}

# The demo and both installs share one target directory, so the dependencies are built at most once.
target=${CARGO_TARGET_DIR:-target}
case $target in /*) ;; *) target=$PWD/$target ;; esac
bounded cargo build --locked --example demo

# A clone has no untracked files, so a file that was never committed is noticed.
git clone --quiet . "$work/clone"
cd "$work/clone"
bounded cargo package --locked --no-verify --target-dir "$work"
cd "$work"
mkdir unpacked
tar -xzf package/trimtab-*.crate -C unpacked --strip-components 1

# installs NAME SOURCE... runs `cargo install` from SOURCE into $work/NAME.
installs() {
    name=$1
    shift
    bounded cargo install --debug --locked --target-dir "$target" --root "$work/$name" "$@"
}
installs git --git "file://$work/clone"
installs crate --path unpacked
rm -rf clone unpacked

for name in git crate; do
    # The output goes to a file, because on a terminal the demo would keep running.
    bounded "$target/debug/examples/demo" "$work/$name/bin/trimtab" >log 2>&1 || {
        cat log >&2
        echo "package.sh: the demo failed with the binary from the $name install" >&2
        exit 1
    }
    echo "$name install: the demo passes"
done
echo "crate: $(cat package/trimtab-*.crate | wc -c) bytes"
