"""A one-machine Kubernetes, made of plain processes. It runs only in the container of run.sh, and ends with it."""

import json
import os
import secrets
import subprocess
from pathlib import Path
from typing import Any

import trustme

from harness.cluster import wait_until

STATE = Path("/var/lib/node")
LOGS = Path("/var/log")
ADDRESS, POD_NETWORK, SERVICE_NETWORK = "10.244.0.1", "10.244.0.0/24", "10.96.0.0/24"
CONTAINERD = "/run/containerd/containerd.sock"
# Its tags are `first` for the first release, and `current` and `next` for the build under test.
IMAGE = os.environ["WARREN_IMAGE"]
VOLUMES = 32

KUBECONFIG, CERTIFICATE, KEY = STATE / "kubeconfig", STATE / "tls.crt", STATE / "tls.key"


class CommandError(Exception):
    pass


def run(*command: object, stdin: str | None = None) -> str:
    done = subprocess.run([str(word) for word in command], input=stdin, capture_output=True, text=True)
    if done.returncode:
        raise CommandError(f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout


def succeeds(*command: object) -> bool:
    try:
        run(*command)
    except CommandError:
        return False
    return True


def create(kind: str, name: str, api: str = "v1", **fields: object) -> None:
    run(
        "kubectl",
        "create",
        "-f",
        "-",
        stdin=json.dumps({"apiVersion": api, "kind": kind, "metadata": {"name": name}} | fields),
    )


def make_restricted_namespace(name: str) -> None:
    run("kubectl", "create", "namespace", name)
    run("kubectl", "label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")


def start() -> None:
    STATE.mkdir(parents=True)
    os.environ["KUBECONFIG"] = str(KUBECONFIG)
    _prepare_machine()
    _start_containerd()
    _start_control_plane()
    _start_node()
    _make_volumes()
    wait_until(lambda: succeeds("kubectl", "wait", "node/node", "--for=condition=Ready"), "the node", 120)
    wait_until(lambda: succeeds("kubectl", "get", "serviceaccount/default"), "the controllers", 120)


def _write(name: str, content: str | dict[str, Any]) -> Path:
    path = STATE / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def _spawn(program: str, **flags: object) -> None:
    arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
    with (LOGS / f"{program}.log").open("w") as log:
        subprocess.Popen([program, *arguments], stdout=log, stderr=log)


def _prepare_machine() -> None:
    run("mount", "--make-rshared", "/")
    Path("/dev/kmsg").symlink_to("/dev/null")
    Path("/etc/machine-id").write_text(secrets.token_hex(16))

    # The kubelet would set these for the whole kernel. It finds them set already, in files of our own.
    wanted = {"vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1}
    wanted |= {"kernel/keys/root_maxkeys": 1_000_000, "kernel/keys/root_maxbytes": 25_000_000}
    for setting, value in wanted.items():
        run("mount", "--bind", _write(f"sysctl/{Path(setting).name}", f"{value}\n"), f"/proc/sys/{setting}")

    # These show only the container's own groups.
    for mount in run("findmnt", "--types", "cgroup,cgroup2", "--noheadings", "--list", "--output", "TARGET").split():
        run("mount", "-o", "remount,bind,rw", mount)
    # With cgroup v2, a group that has processes cannot hand its controllers down.
    cgroup = Path("/sys/fs/cgroup")
    if (controllers := cgroup / "cgroup.controllers").exists():
        (cgroup / "node").mkdir()
        for process in (cgroup / "cgroup.procs").read_text().split():
            (cgroup / "node/cgroup.procs").write_text(process)
        (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in controllers.read_text().split()))

    run("ip", "link", "add", "pods", "address", "02:00:00:00:00:01", "up", "type", "bridge")
    run("ip", "address", "add", f"{ADDRESS}/24", "dev", "pods")
    run("ip", "route", "add", SERVICE_NETWORK, "dev", "pods")


def _start_containerd() -> None:
    addresses = {"type": "host-local", "subnet": POD_NETWORK}
    bridge = {"type": "bridge", "bridge": "pods", "isDefaultGateway": True, "hairpinMode": True, "ipam": addresses}
    _write("cni/pods.conflist", {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
    config = f"""
        version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{IMAGE}-pause:latest"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{STATE}/cni" }}
    """
    _spawn("containerd", config=_write("containerd.toml", config))
    wait_until(lambda: succeeds("ctr", "version"), "containerd")
    run("ctr", "--namespace", "k8s.io", "images", "import", "/images.tar")
    run("ctr", "--namespace", "k8s.io", "images", "tag", f"{IMAGE}:current", f"{IMAGE}:next")


def _start_control_plane() -> None:
    authority, token = trustme.CA(), secrets.token_hex()
    server = authority.issue_cert(ADDRESS, "kubernetes.default.svc")
    server.cert_chain_pems[0].write_to_path(CERTIFICATE)
    server.private_key_pem.write_to_path(KEY)
    authority.cert_pem.write_to_path(STATE / "ca.crt")
    cluster = {"server": f"https://{ADDRESS}:6443", "certificate-authority": str(STATE / "ca.crt")}
    kubeconfig = {
        "clusters": [{"name": "node", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "node", "context": {"cluster": "node", "user": "admin"}}],
        "current-context": "node",
    }
    _write(KUBECONFIG.name, kubeconfig).chmod(0o600)

    _spawn("etcd", data_dir="/run/etcd")
    _spawn(
        "kube-apiserver",
        etcd_servers="http://127.0.0.1:2379",
        advertise_address=ADDRESS,
        service_cluster_ip_range=SERVICE_NETWORK,
        tls_cert_file=CERTIFICATE,
        tls_private_key_file=KEY,
        token_auth_file=_write("tokens.csv", f"{token},admin,admin,system:masters"),
        authorization_mode="RBAC",
        service_account_issuer="https://kubernetes.default.svc",
        service_account_key_file=KEY,
        service_account_signing_key_file=KEY,
        kubelet_preferred_address_types="InternalIP",
    )
    wait_until(lambda: succeeds("curl", "-fsk", f"https://{ADDRESS}:6443/readyz"), "the API server", 120)
    alone = {"kubeconfig": KUBECONFIG, "leader_elect": "false", "secure_port": 0}
    # Pods know the API server by this authority, which each namespace gets as the ConfigMap kube-root-ca.crt.
    _spawn("kube-controller-manager", root_ca_file=STATE / "ca.crt", **alone)
    _spawn("kube-scheduler", **alone)


def _start_node() -> None:
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{CONTAINERD}",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "clusterDNS": [ADDRESS],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "failSwapOn": False,
        "oomScoreAdj": 0,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "imageGCHighThresholdPercent": 100,
    }
    _spawn("kubelet", config=_write("kubelet.json", kubelet), kubeconfig=KUBECONFIG, node_ip=ADDRESS)
    # The size of the connection table is the whole kernel's, so it is left alone.
    _spawn(
        "kube-proxy", kubeconfig=KUBECONFIG, proxy_mode="nftables", cluster_cidr=POD_NETWORK, conntrack_max_per_core=0
    )
    corefile = f".:53 {{\n kubernetes cluster.local {{\n kubeconfig {KUBECONFIG} node\n }}\n cache 30\n}}\n"
    _spawn("coredns", conf=_write("Corefile", corefile))
    Path("/etc/resolv.conf").write_text(f"nameserver {ADDRESS}\n")


def _make_volumes() -> None:
    """A released volume is never bound again, so a new claim always gets an empty one."""
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    volumes = []
    for number in range(VOLUMES):
        path = STATE / f"volumes/{number}"
        (path / "lost+found").mkdir(parents=True)
        spec = {
            "capacity": {"storage": "1Ti"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(path)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
        }
        metadata = {"name": f"volume-{number}"}
        volumes.append({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})
    create("List", "volumes", items=volumes)
