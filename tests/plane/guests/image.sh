#!/bin/sh
# Writes an archive that `ctr images import` takes. Its image has one program, with the libraries that it needs,
# at the path and with the user that the Dockerfile gives Trimtab.
#
#   image.sh ARCHIVE PROGRAM 'NAME...' [ARGUMENT...]
set -eu
archive=$1 program=$2 names=$3
shift 3
work=$archive.parts
entrypoint=/usr/local/bin/$(basename "$program")

json_list() {
    printf '"%s",' "$@" | sed 's/,$//'
}

mkdir -p "$work/root/usr/local/bin"
cp "$program" "$work/root$entrypoint"
ldd "$program" 2>/dev/null | grep -o '/[^ ]*' | xargs -r cp --dereference --parents --target-directory "$work/root"
tar -cf "$work/layer.tar" --owner=0 --group=0 --mode=a+rX -C "$work/root" .
cat >"$work/config.json" <<CONFIG
{
  "architecture": "amd64", "os": "linux",
  "config": {"User": "65532:65532", "Entrypoint": [$(json_list "$entrypoint" "$@")]},
  "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -d ' ' -f 1)"]}
}
CONFIG
# shellcheck disable=SC2086 # Each word is a name.
echo "[{\"Config\": \"config.json\", \"Layers\": [\"layer.tar\"], \"RepoTags\": [$(json_list $names)]}]" >"$work/manifest.json"
tar -cf "$archive" -C "$work" manifest.json config.json layer.tar
rm -r "$work"
