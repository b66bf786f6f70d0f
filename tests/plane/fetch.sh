#!/bin/sh
# Makes sure that the control plane's programs and Helm are in the cache, and prints their directory.
#
# They come from conda-forge if micromamba is on the PATH, else from the projects' releases.
#
#   TRIMTAB_KUBERNETES_VERSION  the version of Kubernetes, such as 1.30.3
#   TRIMTAB_HELM_VERSION        the version of Helm, such as 3.19.0
#   TRIMTAB_CACHE               the cache (default: trimtab in the user's cache directory)
#   TRIMTAB_KUBERNETES_URL      a mirror of the Kubernetes releases
#   TRIMTAB_ETCD_URL            a mirror of the etcd releases
#   TRIMTAB_HELM_URL            a mirror of the Helm releases
#   TRIMTAB_FETCH_SECONDS       how long the whole fetch may take (default: 600)
set -eu

kubernetes_version=${TRIMTAB_KUBERNETES_VERSION:-1.34.3}
kubernetes_programs='kube-apiserver kube-controller-manager kube-proxy kube-scheduler kubectl kubelet'
kubernetes_url=${TRIMTAB_KUBERNETES_URL:-https://dl.k8s.io/release}
etcd_version=3.4.16
etcd_url=${TRIMTAB_ETCD_URL:-https://github.com/etcd-io/etcd/releases/download}
helm_version=${TRIMTAB_HELM_VERSION:-4.2.0}
helm_url=${TRIMTAB_HELM_URL:-https://get.helm.sh}
cache=${TRIMTAB_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/trimtab}
seconds=${TRIMTAB_FETCH_SECONDS:-600}

die() {
    echo "fetch.sh: $*" >&2
    exit 1
}

need() {
    for tool; do
        command -v "$tool" >/dev/null || die "$tool is needed, and is not on the PATH"
    done
}

# Runs a command with the time that is left until the deadline, and sends its output to stderr.
bounded() {
    left=$((deadline - $(date +%s)))
    status=0
    # The limit is at least 1 s, because timeout treats 0 as no limit.
    timeout --foreground --kill-after=5 "$((left > 0 ? left : 1))" "$@" >&2 || status=$?
    [ "$status" -ne 124 ] || die "gave up on $1 after $seconds s; raise TRIMTAB_FETCH_SECONDS"
    return "$status"
}

is_complete() {
    for program in etcd etcdctl helm $kubernetes_programs; do
        [ -x "$1/bin/$program" ] || return 1
    done
}

# download URL FILE
download() {
    bounded curl --fail --silent --show-error --location --retry 2 --connect-timeout 20 \
        --output "$2" "$1" || die "could not download $1"
}

# download_verified URL FILE SHA256
download_verified() {
    [ -n "$3" ] || die "no checksum is published for $1"
    download "$1" "$2"
    actual=$(sha256sum <"$2" | awk '{ print $1 }')
    [ "$actual" = "$3" ] || die "wrong checksum for $1: expected $3, got $actual"
}

from_releases() {
    need awk curl gzip sha256sum tar
    case $(uname -m) in
        x86_64) arch=amd64 ;;
        aarch64 | arm64) arch=arm64 ;;
        *) die "there are no releases for $(uname -m), only for amd64 and arm64" ;;
    esac
    mkdir -p "$staged/bin"

    for program in $kubernetes_programs; do
        url=$kubernetes_url/v$kubernetes_version/bin/linux/$arch/$program
        download "$url.sha256" "$work/sums"
        download_verified "$url" "$staged/bin/$program" "$(awk '{ print $1 }' "$work/sums")"
    done

    release=etcd-v$etcd_version-linux-$arch
    download "$etcd_url/v$etcd_version/SHA256SUMS" "$work/sums"
    sum=$(awk -v file="$release.tar.gz" '$2 == file { print $1 }' "$work/sums")
    download_verified "$etcd_url/v$etcd_version/$release.tar.gz" "$work/etcd.tar.gz" "$sum"
    for program in etcd etcdctl; do
        tar -xzf "$work/etcd.tar.gz" -O "$release/$program" >"$staged/bin/$program" ||
            die "could not unpack $program from $release.tar.gz"
    done

    url=$helm_url/helm-v$helm_version-linux-$arch.tar.gz
    download "$url.sha256sum" "$work/sums"
    download_verified "$url" "$work/helm.tar.gz" "$(awk '{ print $1 }' "$work/sums")"
    tar -xzf "$work/helm.tar.gz" -O "linux-$arch/helm" >"$staged/bin/helm" || die "could not unpack helm from $url"

    chmod +x "$staged"/bin/*
}

from_conda_forge() {
    bounded micromamba create --yes --quiet --prefix "$staged" \
        --override-channels --channel conda-forge \
        "kubernetes-server=$kubernetes_version" "kubernetes-client=$kubernetes_version" \
        "etcd=$etcd_version" "kubernetes-helm=$helm_version" ||
        die "micromamba failed; take it off the PATH to use the projects' releases instead"
}

fetch() {
    echo "fetch.sh: fetching Kubernetes $kubernetes_version, etcd $etcd_version and Helm $helm_version" >&2
    work=$cache/partial
    staged=$work/staged
    trap 'rm -rf "$work"' EXIT
    trap 'exit 1' HUP INT TERM
    # A fetch that was killed with SIGKILL may have left files behind.
    rm -rf "$work"
    mkdir "$work"

    if command -v micromamba >/dev/null; then from_conda_forge; else from_releases; fi
    is_complete "$staged" || die "a program is missing from what was fetched"

    # One rename publishes everything, so the cache is never half full.
    rm -rf "$installed"
    mv "$staged" "$installed"
}

for version in "$kubernetes_version" "$helm_version"; do
    expr "$version" : '[0-9][0-9]*\.[0-9][0-9]*\.[0-9][0-9]*$' >/dev/null || die "write $version with three numbers, as in 1.30.3"
done
case $cache in /*) ;; *) cache=$PWD/$cache ;; esac
installed=$cache/kubernetes-$kubernetes_version-etcd-$etcd_version-helm-$helm_version

if ! is_complete "$installed"; then
    [ "$(uname -s)" = Linux ] || die "the control plane runs on Linux only"
    case $seconds in 0* | *[!0-9]*) die "TRIMTAB_FETCH_SECONDS must be a positive integer" ;; esac
    need flock timeout
    deadline=$(($(date +%s) + seconds))

    # Several control planes may start at once. One caller fetches while the others wait.
    mkdir -p "$cache" || die "could not create the cache; set TRIMTAB_CACHE"
    exec 9<"$cache"
    bounded flock 9 || die "could not lock $cache"
    is_complete "$installed" || fetch
fi

echo "$installed/bin"
