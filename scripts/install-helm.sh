#!/usr/bin/env bash
# Puts Helm 4 at .venv/bin/helm, and Helm 3 at .venv/bin/helm3. The chart's tests use both.
set -euo pipefail
cd "$(dirname "$0")"

./install-program.sh kubernetes-helm=4 helm
./install-program.sh kubernetes-helm=3 helm helm3
