"""Every kind of target that gRPC's libraries take reaches a node, whatever authority it makes them send."""

import pytest

from harness.grpc_client import Api, api_of, grpc_address

AUTHORITIES = {
    "ipv4-list": "10.0.0.1:50051,10.0.0.2:50051",
    "encoded-list": "10.0.0.1:50051%2C10.0.0.2:50051",
    "ipv6-list": "[fd00::1]:50051,[fd00::2]:50051",
    "unix-socket": "run%2Fwarren%2Fgrpc.sock",
    "path": "/run/warren/grpc.sock",
    "long-list": ",".join(f"10.0.0.{number}:50051" for number in range(250)),
}


def assert_serves(api):
    # Later calls name the authority by its index in the header table, from which the fillers push it out in time.
    for number in range(12):
        api.metadata = [*api.metadata[:1], ("filler", str(number) * 500)]
        assert api.GetQueue(name="jobs").name == "jobs"
    assert api.is_serving()


@pytest.mark.parametrize("scheme", ["ipv4", "ipv6"])
def test_a_list_of_addresses_is_a_target(cluster, vhost, jobs, scheme):
    # An IPv4 address in IPv6's notation needs no IPv6 on the machine.
    addresses = {"ipv4": grpc_address, "ipv6": lambda node: f"[::ffff:{node.host}]:{node.ports.grpc}"}[scheme]
    target = f"{scheme}:{','.join(map(addresses, cluster.nodes))}"
    with Api(target, vhost=vhost, options=[("grpc.lb_policy_name", "round_robin")]) as api:
        assert_serves(api)


@pytest.mark.parametrize("kind", AUTHORITIES)
def test_any_authority_is_served(cluster, vhost, jobs, kind):
    with api_of(cluster.nodes[0], vhost=vhost, options=[("grpc.default_authority", AUTHORITIES[kind])]) as api:
        assert_serves(api)
