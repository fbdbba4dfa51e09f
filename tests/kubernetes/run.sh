#!/usr/bin/env bash
# Usage: run.sh [upgrade] [backups] [life-cycle]
# Runs those parts of the test, or all, on a one-machine Kubernetes, inside a container that has no network.
#
# The container borrows this machine's /usr, read-only, so no image is pulled. WARREN_BIN names the binary to test, and
# WARREN_OLD_BIN that of the first release, from which `upgrade` starts.
set -euo pipefail
cd "$(dirname "$0")/../.."

KUBERNETES_VERSION=1.34
FIRST_RELEASE=e05f42c
ALL_PARTS=(upgrade backups life-cycle)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/warren
tools=$cache/kubernetes-$KUBERNETES_VERSION
binary=${WARREN_BIN:-target/release/warren}
old_binary=${WARREN_OLD_BIN:-target/releases/warren-$FIRST_RELEASE}
parts=("${@:-${ALL_PARTS[@]}}")
name=warren-kubernetes-$$

need() {
    echo "make test-kubernetes needs $1." >&2
    exit 1
}

will_run() {
    [[ " ${parts[*]} " == *" $1 "* ]]
}

for part in "${parts[@]}"; do
    [[ " ${ALL_PARTS[*]} " == *" $part "* ]] || need "parts from among these, not '$part': ${ALL_PARTS[*]}"
done
if will_run upgrade; then
    [[ -x $old_binary ]] || need "the first release's binary at $old_binary: set WARREN_OLD_BIN"
fi
[[ -x $binary ]] || need "a binary at $binary: run \`make build\`, or set WARREN_BIN"
docker info &>/dev/null || need "a Docker daemon that it may use"
scripts/debian-packages.sh busybox conntrack containernetworking-plugins curl gcc iproute2 libc6-dev nftables
command -v containerd >/dev/null || scripts/debian-packages.sh containerd runc
if [[ ! -x $tools/bin/kubelet ]]; then
    command -v micromamba >/dev/null || need "micromamba, to install Kubernetes from conda-forge"
    micromamba create --yes --quiet --prefix "$tools" --override-channels --channel conda-forge \
        kubernetes-{client,node,server}=$KUBERNETES_VERSION etcd coredns
fi
scripts/install-helm.sh
if will_run backups; then scripts/install-program.sh seaweedfs weed; fi

scratch=$(mktemp -d)
clean_up() {
    docker rm --force --volumes "$name" &>/dev/null || true
    docker rmi "$name"{:first,:current,-pause,-node} &>/dev/null || true
    rm -rf "$scratch"
}
trap clean_up EXIT

import_image() {
    tar --create --owner 0 --group 0 --directory "$scratch/$1" . | docker import "${@:2}" - "$name-$1" >/dev/null
}

images=("$name:current" "$name-pause")
scripts/build-image.sh "$binary" "$name:current"

# The first release's chart, and its image as its own script builds it.
mkdir "$scratch/first-release"
if will_run upgrade; then
    git archive $FIRST_RELEASE deploy helm scripts | tar --extract --directory "$scratch/first-release"
    "$scratch/first-release/scripts/build-image.sh" "$old_binary" "$name:first"
    images+=("$name:first")
fi

mkdir "$scratch/pause"
gcc -static -Os -o "$scratch/pause/pause" tests/kubernetes/pause.c
import_image pause --change 'ENTRYPOINT ["/pause"]'
docker save --output "$scratch/images.tar" "${images[@]}"

mkdir -p "$scratch"/node/{etc,root,run,tmp,var/log}
for directory in bin lib lib64; do ln -s "usr/$directory" "$scratch/node/$directory"; done
ln -s /run "$scratch/node/var/run"
echo 'root:x:0:0::/root:/bin/sh' >"$scratch/node/etc/passwd"
import_image node

borrowed=()
python_home=$(.venv/bin/python -c 'import sys; print(sys.base_prefix)')
# Each of these is a link, into the cache or to wherever the program was on the PATH.
programs=$(realpath --quiet --canonicalize-existing .venv/bin/{helm,helm3,weed} || true)
paths=(/usr /etc/alternatives /etc/ld.so.cache "$python_home" "$cache" "$PWD" "$programs")
for path in $(printf '%s\n' "${paths[@]}" | sort -u); do
    borrowed+=(--volume "$path:$path:ro")
done

# What it takes to run containers. `--privileged` would ask for more, and fails on a machine that lacks any of that.
powers=(--cap-add={NET_ADMIN,SYS_ADMIN,SYS_PTRACE} --security-opt={apparmor,seccomp,systempaths}=unconfined)

# In the background, so that a signal reaches the trap at once.
docker run --name "$name" --init "${powers[@]}" --network none --cgroupns private --hostname node \
    "${borrowed[@]}" --volume "$scratch/images.tar:/images.tar:ro" --volume "$scratch/first-release:/first-release:ro" \
    --volume /var/lib --tmpfs /run:exec \
    --env "PATH=$PWD/.venv/bin:$tools/bin:/usr/sbin:/usr/bin" --env "PYTHONPATH=$PWD/tests" --env PYTHONUNBUFFERED=1 \
    --env "WARREN_IMAGE=docker.io/library/$name" --env "PYTHONWARNINGS=ignore:BlockingConnection" --workdir "$PWD" \
    "$name-node" timeout 2400 python tests/kubernetes/main.py "${parts[@]}" &
wait $!
