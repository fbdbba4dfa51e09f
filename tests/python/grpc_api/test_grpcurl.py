"""grpcurl has no .proto file here, and learns the API by reflection."""

import base64
import json

import pytest

from harness.grpc_client import RPCS, grpc_address
from harness.http_client import basic
from harness.programs import installed, output_of


@pytest.fixture(scope="module")
def grpcurl():
    program = installed("grpcurl")
    return lambda *arguments: output_of(program, "-plaintext", *arguments)


def test_a_message_is_published_on_one_node_pulled_on_a_second_and_acked_on_a_third(grpcurl, cluster):
    def call(node, method, **request):
        login = f"authorization: {basic('guest', 'guest')}"
        return json.loads(grpcurl("-H", login, "-d", json.dumps(request), grpc_address(node), f"warren.v1.{method}"))

    first, second, third = cluster.nodes
    body = base64.b64encode(b"job 1").decode()
    call(first, "Admin/DeclareQueue", name="jobs")

    published = call(first, "Messaging/Publish", messages=[{"routing_key": "jobs", "body": body}])
    assert published == {"results": [{"outcome": "OUTCOME_ROUTED"}]}
    [delivery] = call(second, "Messaging/Pull", queue="jobs", wait="20s", lease="600s")["deliveries"]
    assert delivery["message"]["body"] == body
    assert call(first, "Admin/GetQueue", name="jobs")["unacked"] == "1"
    assert call(third, "Messaging/Ack", ack_ids=[delivery["ackId"]]) == {}
    assert not {"ready", "unacked"} & call(first, "Admin/GetQueue", name="jobs").keys()


@pytest.mark.parametrize("service", ["", *sorted({rpc.containing_service.full_name for rpc in RPCS.values()})])
def test_health_needs_no_login(grpcurl, cluster, service):
    request, address = json.dumps({"service": service}), grpc_address(cluster.nodes[0])
    assert json.loads(grpcurl("-d", request, address, "grpc.health.v1.Health/Check")) == {"status": "SERVING"}


def test_reflection_lists_every_public_rpc_and_no_other(grpcurl, cluster):
    address = grpc_address(cluster.nodes[0])
    services = [name for name in grpcurl(address, "list").split() if not name.startswith("grpc.")]
    listed = {rpc for service in services for rpc in grpcurl(address, "list", service).split()}
    assert listed == {rpc.full_name for rpc in RPCS.values()}
