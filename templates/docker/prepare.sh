#!/bin/sh
# Usage: prepare.sh PYTHON MACHINE GLIBC [PACKAGE...]
# Check that the base image fits the lock, add the Debian packages that it lacks, and make the venv and the user.
# Besides packages, `python-dev` and `libpython` stand for the headers and the shared library of the base's Python.
set -eu
version=$1 machine=$2 glibc=$3
shift 3

refuse() {
    echo "unfit base image: $1 [envforge:unfit-base]" >&2 # envforge looks for the marker in brackets
    exit 1
}

[ "$(uname -m)" = "$machine" ] || refuse "the lock is for $machine, and this is $(uname -m)"
libc=$(getconf GNU_LIBC_VERSION 2>/dev/null) || refuse "it has no glibc, which torch needs"
python=$(command -v "python$version") || refuse "the lock is for Python $version, and it has no python$version"
if [ "${libc##*.}" -lt "${glibc##*.}" ]; then
    echo "The lock is for glibc $glibc, and this base has $libc: pip will refuse any wheel that needs more."
fi

if command -v apt-get >/dev/null; then
    prefix=$("$python" -c 'import sys; print(sys.base_prefix)')
    missing=
    for package in python-venv "$@"; do
        case $prefix:$package in
            /usr:python-dev | /usr:python-venv) package=python$version-${package#python-} ;;
            /usr:libpython) package=libpython$version ;;
            *:python-dev | *:python-venv | *:libpython) continue ;; # only Debian's own Python comes in pieces
        esac
        dpkg -s "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    if [ -n "$missing" ]; then
        apt-get update
        # The versions are not pinned, because Debian's mirrors drop each one that is superseded.
        # shellcheck disable=SC2086
        DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends $missing
        rm -rf /var/lib/apt/lists/* /var/cache/apt/archives/*.deb
    fi
elif [ $# -gt 0 ]; then
    echo "This base has no apt-get, so it must bring these itself: $*"
fi

[ -e /opt/envforge/venv ] || "$python" -m venv /opt/envforge/venv
getent passwd 1000 >/dev/null || useradd --uid 1000 --no-create-home --home-dir /home/trainer trainer
# Any user can write here, since `docker run --user` and Apptainer bring their own.
install -d -o 1000 -g 1000 -m 1777 /home/trainer /home/trainer/.cache /home/trainer/.cache/huggingface /workspace
