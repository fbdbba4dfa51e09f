#!/usr/bin/env bash
# Usage: install-program.sh PACKAGE PROGRAM [NAME]
# Puts PROGRAM from conda-forge's PACKAGE at .venv/bin/NAME, unless that is there or on the PATH. It needs micromamba.
set -euo pipefail
package=$1 program=$2 name=${3:-$2}

link=$(cd "$(dirname "$0")/.." && pwd)/.venv/bin/$name
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/warren/${package//[^[:alnum:].]/-}

[[ ! -x $link ]] || exit 0
mkdir -p "${link%/*}"
if installed=$(command -v "$name"); then
    ln -sf "$installed" "$link"
elif command -v micromamba >/dev/null; then
    [[ -x $prefix/bin/$program ]] ||
        micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package"
    ln -sf "$prefix/bin/$program" "$link"
else
    echo "Put $name on the PATH, or micromamba to install it with. What needs it will not run." >&2
fi
