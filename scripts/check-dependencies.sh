#!/usr/bin/env bash
# Checks the licences, the duplicates and the sources of the crates in Cargo.lock against deny.toml.
#
# Advisories are left out: their database is on the internet, which CI does not reach.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-program.sh cargo-deny cargo-deny
if [[ ! -x .venv/bin/cargo-deny ]]; then
    echo "The dependencies were not checked." >&2
    # As with the tests, a missing tool is a failure only in CI.
    [[ ${CI:-} != true ]] || exit 1
    exit 0
fi

.venv/bin/cargo-deny --locked check --deny unmatched-skip --deny unnecessary-skip licenses bans sources
