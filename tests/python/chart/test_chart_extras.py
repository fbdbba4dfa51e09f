"""What a platform team adds: variables, volumes, containers, labels, and limits on the Service."""

from harness.helm_chart import EVERY_OPTION, render, values

MOUNT = {"name": "shared", "mountPath": "/shared"}


def test_variables_and_volumes_reach_warrens_container():
    secret = {"secretKeyRef": {"name": "proxy", "key": "url"}}
    env = [{"name": "NOTE", "value": "{{ not: a template }}"}, {"name": "HTTPS_PROXY", "valueFrom": secret}]
    volume = {"name": "shared", "emptyDir": {}}
    release = render(values(extraEnv=env, extraVolumes=[volume], extraVolumeMounts=[MOUNT]))
    assert release.container["env"] == render().container["env"] + env
    assert release.container["volumeMounts"] == [*render().container["volumeMounts"], MOUNT]
    assert release.pod["spec"]["volumes"] == [*render().pod["spec"]["volumes"], volume]


def test_other_containers_are_restricted_unless_they_say_otherwise_and_kubectl_still_picks_warren():
    sidecar = {"name": "agent", "image": "agent:1", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    first = {"name": "prepare", "image": "tools:1", "securityContext": {"runAsUser": 1}}
    pod = render(values(sidecars=[sidecar], initContainers=[first])).pod
    warren = render().container
    assert pod["spec"]["containers"] == [warren, sidecar | {"securityContext": warren["securityContext"]}]
    assert pod["spec"]["initContainers"] == [first]
    assert pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"] == "warren"


def labelled(node, path=()):
    """The path of every map that has the label `team`."""
    if isinstance(node, dict) and node.get("team") == "shop":
        yield path
    elif isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from labelled(child, (*path, key))


def test_common_labels_are_on_every_object_and_pod_and_nowhere_else():
    template, job = ("spec", "template"), ("spec", "jobTemplate")
    inner = {"StatefulSet": [template], "Job": [template], "CronJob": [job, job + template]}
    for name, each in render(*EVERY_OPTION).items():
        assert set(labelled(each)) == {(*at, "metadata", "labels") for at in [(), *inner.get(each["kind"], [])]}, name


def test_labels_for_one_object_win_over_common_ones():
    release = render(*EVERY_OPTION, "--set=podLabels.team=pods,serviceMonitor.labels.team=metrics")
    assert release.pod["metadata"]["labels"]["team"] == "pods"
    assert release["ServiceMonitor/warren"]["metadata"]["labels"]["team"] == "metrics"


def test_only_the_clients_service_is_opened_to_the_outside():
    service = {
        "type": "LoadBalancer",
        "externalTrafficPolicy": "Local",
        "loadBalancerSourceRanges": ["203.0.113.0/24", "2001:db8::/32"],
    }
    release = render(values(service=service))
    assert release["Service/warren"]["spec"] == render()["Service/warren"]["spec"] | service
    assert release["Service/warren-nodes"] == render()["Service/warren-nodes"]


def test_a_limit_may_be_a_percentage():
    assert render("--set=settings.limits.memory=60%").env["WARREN__LIMITS__MEMORY"] == "60%"
