#!/usr/bin/env bash
# Usage: build-release.sh COMMIT OUTPUT
# Builds an earlier release from git's history, and copies its binary to OUTPUT.
#
# It shares this checkout's target directory, so that the dependencies are compiled once.
set -euo pipefail
[[ $# == 2 ]] || { echo "usage: $0 COMMIT OUTPUT" >&2; exit 2; }
commit=$1
output=$(realpath --canonicalize-missing "$2")
cd "$(dirname "$0")/.."

fail() { echo "error: $*" >&2; exit 1; }
version_in() { grep --max-count 1 '^version = ' "$1/Cargo.toml"; }

git cat-file -e "$commit^{commit}" 2>/dev/null || fail "this clone lacks $commit: try \`git fetch --unshallow\`"

export CARGO_TARGET_DIR=$PWD/target
binary=$CARGO_TARGET_DIR/release/warren
source=$CARGO_TARGET_DIR/releases/source-$(git rev-parse --short=7 "$commit^{commit}")
rm -rf "$source"
mkdir -p "$source"
trap 'rm -rf "$source"' EXIT
git archive "$commit" | tar --extract --touch --directory "$source"

# Cargo tells the crates of the two trees apart only by their versions, and would take one's build for the other's.
[[ $(version_in "$source") != "$(version_in .)" ]] || fail "$commit has the same version as this checkout"

# Cargo also reads this checkout's settings, from further up. With both, it would pass each flag twice, and for
# that compile every dependency again.
rm "$source/.cargo/config.toml"
scripts/prepare-build.sh

make --directory "$source" build
install -D "$binary" "$output"
# So that nothing runs it as the current build. `make build` links that one again.
rm "$binary"
echo "Built $("$output" --version) as $output."
