#!/bin/sh
# Writes ca.crt, tls.crt and tls.key into DIR, for `trimtab run --tls-dir DIR`. HOST is an IP address
# or a DNS name (default: 127.0.0.1). A later run keeps the CA (ca.crt, ca.key) and replaces the rest.
set -eu

die() {
    echo "development-pair.sh: $*" >&2
    exit 1
}

[ $# = 1 ] || [ $# = 2 ] || die "usage: development-pair.sh DIR [HOST]"
command -v openssl >/dev/null || die "openssl is needed, and is not on the PATH"
case $1 in
    '' | -*) die "usage: development-pair.sh DIR [HOST]" ;;
    /*) dir=$1 ;;
    *) dir=$PWD/$1 ;;
esac
host=${2:-127.0.0.1}
case $host in
    *[!A-Za-z0-9.:-]*) die "'$host' is neither an IP address nor a DNS name" ;;
    *:*) name=IP:$host ;;
    *[!0-9.]*) name=DNS:$host ;;
    *) name=IP:$host ;;
esac

# Files are written to a temporary directory and then renamed, so that a running Trimtab never reads half of one.
mkdir -p "$dir"
work=$(mktemp -d "$dir/.partial.XXXXXX")
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
cd "$work"

# openssl gets its own configuration, because the system's would add extensions of its own.
cat >config <<END
[req]
distinguished_name = subject
[subject]
[authority]
basicConstraints = critical, CA:TRUE, pathlen:0
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[leaf]
basicConstraints = critical, CA:FALSE
keyUsage = critical, digitalSignature
extendedKeyUsage = serverAuth
authorityKeyIdentifier = keyid
subjectAltName = $name
END

# Runs openssl and shows its messages only if it fails, because it also writes to stderr when it succeeds.
quietly() {
    openssl "$@" 2>log || die "openssl $1 failed: $(cat log)"
}

new_key() {
    quietly genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -pkeyopt ec_param_enc:named_curve -out "$1"
    chmod 600 "$1"
}

if [ ! -e ../ca.crt ]; then
    new_key ca.key
    quietly req -config config -new -x509 -extensions authority -days 3650 \
        -subj '/CN=Trimtab development CA' -key ca.key -out ca.crt
    mv ca.key ca.crt ..
fi
[ -e ../ca.key ] || die "$dir has ca.crt but no ca.key; remove ca.crt to start a new CA"

new_key tls.key
quietly req -config config -new -subj /CN=trimtab -key tls.key -out request
quietly x509 -req -in request -extfile config -extensions leaf -days 365 \
    -CA ../ca.crt -CAkey ../ca.key -set_serial "0x$(openssl rand -hex 16)" -out tls.crt
mv tls.key tls.crt ..
