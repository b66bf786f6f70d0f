#!/bin/sh
# Makes sure that QEMU, a kernel and the guests' root disk are in the cache, and prints their directory.
# They are made of Debian's packages, which are only unpacked. Nothing is installed, and root is not needed.
#
#   TRIMTAB_CACHE  the cache (default: trimtab in the user's cache directory)
set -eu
PATH=$PATH:/usr/sbin:/sbin

guest_packages='busybox-static conntrack containerd containernetworking-plugins iptables kmod mount runc tinyproxy-bin'
host_packages='busybox-static qemu-system-common qemu-system-data qemu-system-x86 seabios'

die() {
    echo "guests/fetch.sh: $*" >&2
    exit 1
}

dependencies() {
    apt-cache depends --important --no-pre-depends "$@" | awk '$1 == "Depends:" { print $2 }'
}

# unpack DIRECTORY PACKAGE... unpacks the packages, and the libraries that they need.
unpack() (
    root=$1
    shift
    libraries=$(apt-cache depends --recurse --important "$@" | grep '^lib' | grep -v -e perl -e pam-modules | sort -u)
    mkdir -p "$root/usr/bin" "$root/usr/sbin" "$root/usr/lib" "$root/usr/lib64" "$root.debs"
    for directory in bin sbin lib lib64; do ln -s "usr/$directory" "$root/$directory"; done
    cd "$root.debs"
    # shellcheck disable=SC2086 # Each word is a package.
    timeout --foreground 600 apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@" $libraries ||
        die "could not download the packages; run apt-get update"
    for package in *.deb; do dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"; done
)

make_root_disk() {
    root=$work/root
    # shellcheck disable=SC2086 # Each word is a package.
    unpack "$root" "$(dependencies linux-image-cloud-amd64)" $guest_packages
    mv "$root"/boot/vmlinuz-* "$staged/kernel"
    rm -r "$root/usr/share"

    # The packages' own scripts would do these steps.
    libraries=$root/usr/lib/x86_64-linux-gnu
    "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --argv0 depmod "$root/bin/kmod" \
        --basedir "$root" "$(ls "$root/lib/modules")"
    for name in iptables iptables-save iptables-restore; do ln -s xtables-nft-multi "$root/sbin/$name"; done
    for name in $("$root/bin/busybox" --list); do
        [ -L "$root/sbin/$name" ] || [ -e "$root/sbin/$name" ] || [ -e "$root/bin/$name" ] || ln -s busybox "$root/bin/$name"
    done

    # What differs between runs is on a second disk, which the kernel can read only after it has loaded modules.
    mkdir -p "$root/dev" "$root/mnt" "$root/proc" "$root/run" "$root/sys" "$root/tmp"
    cat >"$root/init" <<'INIT'
#!/bin/sh
export PATH=/usr/sbin:/usr/bin
mount -t proc proc /proc && mount -t sysfs sysfs /sys && { [ -e /dev/null ] || mount -t devtmpfs dev /dev; } &&
    modprobe -a virtio_pci virtio_blk && mount -o ro /dev/vda /mnt && exec /mnt/node.sh
INIT
    chmod +x "$root/init"
    mke2fs -q -t ext4 -d "$root" "$staged/root.img" 8G
}

fetch() {
    echo "guests/fetch.sh: fetching QEMU, a kernel and containerd" >&2
    work=$cache/guests-partial
    staged=$work/staged
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM
    # A fetch that was killed with SIGKILL may have left files behind.
    rm -rf "$work"
    mkdir -p "$staged"
    # shellcheck disable=SC2086 # Each word is a package.
    unpack "$work/host" $host_packages
    mv "$work/host" "$staged"
    make_root_disk
    # One rename publishes everything, so the cache is never half full.
    mv "$staged" "$installed"
}

cache=${TRIMTAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/trimtab}
case $cache in /*) ;; *) cache=$PWD/$cache ;; esac
# This script decides what is in the directory, so an edit of it leads to a new one.
installed=$cache/guests-$(sha256sum <"$0" | cut -c 1-12)

if [ ! -d "$installed" ]; then
    [ "$(dpkg --print-architecture 2>/dev/null)" = amd64 ] && [ -n "$(dependencies linux-image-cloud-amd64)" ] ||
        die "the guests need Debian on x86-64, with its package lists (apt-get update)"
    command -v mke2fs >/dev/null || die "mke2fs is needed; it is in the package e2fsprogs"
    mkdir -p "$cache"
    exec 9<"$cache"
    flock --timeout 1200 9 || die "could not lock $cache"
    [ -d "$installed" ] || fetch >&2
fi

echo "$installed"
