#!/bin/sh
# Builds the Dockerfile with buildah and checks the result.
# It pulls no image: the base images are stand-ins, made from this host's toolchain and C library.
#
#   PROFILE  the cargo profile (default: dev)
#   ARCH     arm64, to build for that on x86-64; it needs crossbuild-essential-arm64 and qemu-user
set -eu
cd "$(dirname "$0")/.."

die() {
    echo "image.sh: $*" >&2
    exit 1
}

command -v buildah >/dev/null || die "buildah is needed, and is not on the PATH"
[ "$(id -u)" = 0 ] || exec buildah unshare tests/image.sh

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
export BUILDAH_ISOLATION=chroot TMPDIR="$work"

buildah() {
    timeout --foreground --kill-after=10 1800 \
        buildah --root "$work/storage" --runroot "$work/run" --storage-driver vfs "$@"
}

# stand_in NAME [CONFIG...] makes an image of the directory $work/NAME.
stand_in() {
    name=$1
    shift
    base=$(buildah from scratch)
    buildah copy --quiet "$base" "$work/$name" /
    buildah config "$@" "$base"
    buildah commit --quiet --rm "$base" "localhost/$name" >/dev/null
}

# The builder image is almost empty, because its programs and crates are mounted read-only from the host.
mkdir -p "$work/builder/tmp"
for directory in bin lib lib64; do ln -s "usr/$directory" "$work/builder/$directory"; done
stand_in builder --env PATH=/rust/bin:/usr/bin --env CARGO_HOME=/cargo --env CARGO_NET_OFFLINE=true

# The runtime image has only the libraries of distroless cc that Rust needs.
# Its user is root, so the check of the uid depends on the Dockerfile's USER.
mkdir "$work/runtime"
sysroot=$(rustc --print sysroot)
host=$(buildah info --format '{{.host.arch}}')
arch=${ARCH:-$host}
if [ -n "${ARCH:-}" ]; then
    [ "$ARCH" = arm64 ] || die "ARCH can only be arm64"
    mkdir "$work/runtime/lib"
    for library in ld-linux-aarch64.so.1 libc.so.6 libm.so.6 libgcc_s.so.1; do
        cp "/usr/aarch64-linux-gnu/lib/$library" "$work/runtime/lib" || die "crossbuild-essential-arm64 is needed"
    done
    # The builder cannot download the standard library for arm64, so its toolchain has that already.
    library=lib/rustlib/aarch64-unknown-linux-gnu
    mkdir "$work/rust" && cp -r "$sysroot/bin" "$sysroot/lib" "$work/rust"
    cp -rT "$(tests/tools.sh rust-std-aarch64-unknown-linux-gnu)/$library" "$work/rust/$library"
    sysroot=$work/rust
else
    ldd "$sysroot/bin/cargo" | grep -Eo '/[^ ]*/(ld-linux[^ ]*|lib(c|m|gcc_s)\.so[^ ]*)' |
        xargs cp --dereference --parents --target-directory "$work/runtime"
fi
stand_in runtime --user 0 --arch "$arch"

timeout 600 cargo fetch --locked
registry=${CARGO_HOME:-$HOME/.cargo}/registry
# Some versions of buildah leave BUILDPLATFORM empty in a FROM line, so it is given.
buildah build --pull-never --platform "linux/$arch" --tag localhost/trimtab --build-arg "PROFILE=${PROFILE:-dev}" \
    --build-arg "BUILDPLATFORM=linux/$host" \
    --build-arg BUILD_IMAGE=localhost/builder --build-arg RUNTIME_IMAGE=localhost/runtime \
    --volume /usr:/usr:ro --volume /etc/alternatives:/etc/alternatives:ro --volume "$sysroot:/rust:ro" \
    --volume "$registry/index:/cargo/registry/index:ro" --volume "$registry/cache:/cargo/registry/cache:ro" \
    . >&2

container=$(buildah from --pull-never localhost/trimtab)
root=$(buildah mount "$container")
user=$(buildah inspect --format '{{.OCIv1.Config.User}}' "$container")
entrypoint=$(buildah inspect --format '{{range .OCIv1.Config.Entrypoint}}{{.}}{{end}}' "$container")

if [ -n "${ARCH:-}" ]; then
    [ "$(buildah inspect --format '{{.OCIv1.Architecture}}' "$container")" = arm64 ] || die "the image is not for arm64"
    qemu-aarch64 -L "$root" "$root$entrypoint" crds | grep -q '^kind: CustomResourceDefinition' || die "crds failed"
    echo "arm64: the binary runs under qemu-aarch64"
    exit
fi

# works RUNNER... checks that the entrypoint runs under the command RUNNER.
works() {
    "$@" "$entrypoint" --version | grep -q '^trimtab [0-9]' || die "--version failed under $1"
    "$@" "$entrypoint" crds | grep -q '^kind: CustomResourceDefinition' || die "crds failed under $1"
}

read_only() {
    # shellcheck disable=SC2016 # The inner shell expands these.
    timeout 60 unshare --mount sh -c 'mount --bind -o ro "$0" "$0" && exec "$@"' "$root" "$@"
}

[ -z "$(find "$root" -name sh -o -name bash -o -name dash -o -name busybox)" ] || die "the image has a shell"
# The image has no program that can print a process's uid, so the host's cat is mounted into it.
uid=$(buildah run --volume "$(command -v cat):/cat:ro" "$container" /cat /proc/self/status | awk '/^Uid:/ { print $3 }')
[ "$uid" = 65532 ] || die "the image runs as uid '$uid', not 65532"
[ "$user" = 65532:65532 ] || die "the image's user is '$user', not 65532:65532"
works buildah run "$container"

# buildah has no flag for a read-only root.
if read_only true; then
    read_only test ! -w "$root" || die "the root did not become read-only"
    works read_only chroot --userspec "$user" "$root"
    echo "read-only root: works"
else
    echo "read-only root: NOT TRIED, as mounts are not permitted here"
fi
echo "user: $user, shell: none, entrypoint: $entrypoint"
echo "binary: $(wc -c <"$root$entrypoint") bytes, profile ${PROFILE:-dev}"
