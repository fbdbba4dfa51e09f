#!/usr/bin/env bash
# Usage: build-archive.sh BINARY [DIRECTORY]
# Packs a binary from this machine with the manual and the files for deploying it, and writes the archive and its
# checksum to DIRECTORY, or to target/dist. GZIP_LEVEL, from 1 to 9, trades time for size.
set -euo pipefail
[[ $# == [12] ]] || { echo "usage: $0 BINARY [DIRECTORY]" >&2; exit 2; }
binary=$(realpath --canonicalize-existing "$1")
output=$(realpath --canonicalize-missing "${2:-$(dirname "$0")/../target/dist}")
cd "$(dirname "$0")/.."

# These keep their paths, so that the manual's links and commands work in the archive too.
CONTENTS=(README.md CHANGELOG.md CONTRIBUTING.md SECURITY.md crates/warren-client deploy docs examples helm proto)

name=$("$binary" --version | tr ' ' -)-linux-$(uname -m)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
stage=$scratch/$name

mkdir -p "$stage/completions" "$output"
cp "$binary" "$stage/warren"
for shell in bash zsh fish; do
    "$binary" completions $shell >"$stage/completions/warren.$shell"
done
# Without what running the examples or Docker Compose leaves in a checkout.
tar --create --exclude={target,data,__pycache__,.venv,.env} "${CONTENTS[@]}" | tar --extract --directory "$stage"

tar --create --sort name --owner 0 --group 0 --mode u+w,go=rX --directory "$scratch" "$name" |
    gzip "-${GZIP_LEVEL:-6}" >"$scratch/$name.tar.gz"
mv "$scratch/$name.tar.gz" "$output"
cd "$output"
sha256sum "$name.tar.gz" | tee "$name.tar.gz.sha256"
echo "Built $output/$name.tar.gz."
