"""Every RPC in the descriptors refuses a caller with no login, a wrong password or token, or no permission or scope."""

import contextlib
import json

import pytest

from harness.cluster import TIMEOUT_S, wait_until
from harness.grpc_client import RPCS, Code, Stream, api_of, bodies, code_of, fails, pb, seconds, table
from harness.issuer import EVERY_RIGHT

BINDING = {"source": "events", "queue": "jobs", "routing_key": "key"}
MESSAGES = [{"routing_key": "jobs", "body": b"intruder"}]
TOPICS = {"user": "powerless", "exchange": "events", "write": "^a", "read": "^a"}
STREAM = {"stream": "log"}
SHOVEL = {"component": "shovel", "name": "move"}
ENDS = json.dumps({"src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to"})
READS = {"GetQueue", "ListQueues", "ListExchanges", "ListBindings", "ListPolicies", "ListOperatorPolicies"}
# These need as little as the reads, but their answers depend on the caller and the moment.
VIEWS = {"ListConnections", "ListChannels", "ListConsumers", "GetTopPublishers", "GetHistory", "Diagnose"}
# It sums what the caller may see, which may be nothing.
OPEN = {"GetOverview"}
LOOKING = READS | VIEWS | OPEN
MONITORED = {"GetStatus", "ListVhosts", "ListUserLimits", "GetConnection", "ListConsumers", "GetHistory", "Diagnose"}
EVERY_SCOPE = ["tag:administrator", *EVERY_RIGHT]


def snapshot(api):
    # The audit log grows with each refused login.
    fields = {"ListQueueKeys": {"name": "keyed"}, "ListPositions": STREAM, "ListStreamReaders": STREAM}
    rpcs = [rpc for rpc in RPCS if rpc.startswith("List") and rpc not in {"ListAuditRecords", *VIEWS}]
    lists = [api.call(rpc, **fields.get(rpc, {})) for rpc in rpcs]
    return lists, [member.node for member in api.GetStatus().members], connection_of_worker(api)


def connection_of_worker(api):
    return [one.name for batch in api.ListConnections(user="worker") for one in batch.connections]


def furnish(api, node, stack):
    """Makes things to ask about, and returns a valid request for each RPC."""
    api.DeclareQueue(name="jobs")
    api.DeclareQueue(name="spare")
    api.DeclareQueue(name="keyed", arguments=table({"x-key-header": "tenant"}))
    api.publish("keyed", b"ready", headers=table({"tenant": "a"}))
    api.DeclareQueue(name="log", arguments=table({"x-queue-type": "stream"}))
    api.StorePosition(**STREAM, name="billing")
    api.DeclareExchange(name="events")
    api.CreateBinding(binding=BINDING)
    policy = {"name": "short", "pattern": "^jobs$", "definition": table({"max-length": 10})}
    api.PutPolicy(policy=policy)
    api.PutOperatorPolicy(policy=policy)
    api.PutUser(user={"name": "outsider"}, password="secret")
    api.PutUser(user={"name": "powerless"}, password="secret")
    api.PutUser(user={"name": "monitor", "tags": ["monitoring"]}, password="secret")
    api.grant("powerless", configure="", write="", read="")
    api.PutTopicPermissions(topic_permissions=TOPICS)
    api.SetUserLimit(user="powerless", limit="max-connections", value=99)
    api.PutLinkParameter(parameter=SHOVEL | {"value": ENDS})
    wait_until(lambda: [link.state for link in api.ListLinks().links] == [pb.Link.STATE_RUNNING], "the shovel to run")
    api.publish("jobs", b"leased", b"ready")
    leased = [api.pull("jobs", lease=seconds(600))[0].ack_id]
    api.PutUser(user={"name": "worker"}, password="secret")
    api.grant("worker")
    api.DeclareQueue(name="idle")
    worker = Stream(stack.enter_context(api_of(node, "worker", "secret")), "Consume", timeout_s=3600)
    stack.callback(worker.end)
    worker.send(start={"queue": "idle"})
    api.wait_queue("idle", consumers=1)
    [connection] = connection_of_worker(api)
    chosen = {"name": "keyed", "ids": [api.BrowseQueue(name="keyed").messages[0].id]}
    return {
        "Publish": {"messages": MESSAGES},
        "PublishStream": {"messages": MESSAGES},
        "Consume": {"start": {"queue": "jobs"}},
        "Pull": {"queue": "jobs"},
        "Ack": {"ack_ids": leased},
        "Nack": {"ack_ids": leased},
        "Extend": {"ack_ids": leased},
        "ReadStream": STREAM | {"stop_at_end": True},
        "StorePosition": STREAM | {"name": "new"},
        "DeletePosition": STREAM | {"name": "billing"},
        "ListPositions": STREAM,
        "ListStreamReaders": STREAM,
        "DeclareQueue": {"name": "new"},
        "GetQueue": {"name": "jobs"},
        "ListQueues": {},
        "UpdateQueue": {"name": "jobs", "durable": False},
        "BrowseQueue": {"name": "jobs"},
        "PauseQueue": {"name": "jobs"},
        "ResumeQueue": {"name": "jobs"},
        "GetMessage": {"name": "keyed", "id": chosen["ids"][0]},
        "CountDeadLetters": {"name": "jobs"},
        "ExportMessages": {"name": "jobs"},
        "DeleteMessages": chosen,
        "TakeBackMessages": chosen,
        "MoveMessages": chosen | {"destination": "spare"},
        "LoadMessages": {"name": "spare", "lines": api.ExportMessages(name="keyed").lines},
        "RedriveQueue": {"name": "jobs", "destination": "spare"},
        "PurgeQueue": {"name": "jobs"},
        "ListQueueKeys": {"name": "keyed"},
        "BrowseQueueKey": {"name": "keyed", "key": "a"},
        "PurgeQueueKey": {"name": "keyed", "key": "a"},
        "DeleteQueue": {"name": "jobs"},
        "DeclareExchange": {"name": "new"},
        "ListExchanges": {},
        "DeleteExchange": {"name": "events"},
        "CreateBinding": {"binding": BINDING | {"routing_key": "new"}},
        "ListBindings": {},
        "DeleteBinding": {"binding": BINDING},
        "PutVhost": {"vhost": {"name": "new"}},
        "UpdateVhost": {"name": "/", "description": "changed"},
        "ListVhosts": {},
        "SetVhostLimit": {"limit": "max-queues", "value": 99},
        "SetDeletionProtection": {"protected_from_deletion": True},
        "DeleteVhost": {"name": "/"},
        "PutUser": {"user": {"name": "outsider", "tags": ["administrator"]}},
        "UpdateUser": {"name": "outsider", "tags": {"tags": ["administrator"]}},
        "ListUsers": {},
        "DeleteUser": {"name": "powerless"},
        "PutPermissions": {"permissions": {"user": "outsider", "read": ".*"}},
        "ListPermissions": {},
        "DeletePermissions": {"user": "powerless"},
        "PutPolicy": {"policy": policy | {"name": "new"}},
        "ListPolicies": {},
        "DeletePolicy": {"name": "short"},
        "PutOperatorPolicy": {"policy": policy | {"name": "new"}},
        "ListOperatorPolicies": {},
        "DeleteOperatorPolicy": {"name": "short"},
        "PutTopicPermissions": {"topic_permissions": TOPICS | {"exchange": "amq.topic"}},
        "ListTopicPermissions": {},
        "DeleteTopicPermissions": {"user": "powerless", "exchange": "events"},
        "SetUserLimit": {"user": "outsider", "limit": "max-channels", "value": 9},
        "ListUserLimits": {},
        "ListAuditRecords": {},
        "PutLinkParameter": {"parameter": SHOVEL | {"name": "new", "value": ENDS}},
        "GetLinkParameter": SHOVEL,
        "ListLinkParameters": {},
        "DeleteLinkParameter": SHOVEL,
        "ListLinks": {},
        "RestartLink": {"id": "move"},
        "ImportDefinitions": {"data": b'{"queues": [{"vhost": "/", "name": "imported"}]}'},
        "ExportDefinitions": {},
        "ListConnections": {},
        "GetConnection": {"name": connection},
        "CloseConnections": {"user": "worker"},
        "ListChannels": {},
        "ListConsumers": {},
        "GetTopPublishers": {"name": "jobs"},
        "GetOverview": {},
        "GetHistory": {},
        "Diagnose": {},
        "GetStatus": {},
        "RemoveMember": {"node": 3},
        "RecoverGroup": {"group": 1},
        "TransferLeadership": {},
        "FinishUpgrade": {},
        "Backup": {},
    }


@pytest.fixture(scope="module")
def cluster(shared_cluster, issuer):
    with shared_cluster("api-cluster", issuer.settings()) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def requests(cluster):
    """In the end, none of the things that the requests are about may have changed."""
    with api_of(cluster.nodes[0]) as api, contextlib.ExitStack() as stack:
        requests = furnish(api, cluster.nodes[0], stack)
        for rpc in RPCS:
            api.PutUser(user={"name": f"caller-of-{rpc}", "tags": ["administrator"]}, password="secret")
        before = snapshot(api)
        yield requests
        assert snapshot(api) == before


@pytest.mark.parametrize("rpc", RPCS)
def test_no_login_is_unauthenticated(cluster, requests, rpc):
    with api_of(cluster.nodes[0]) as api, fails(Code.UNAUTHENTICATED, "authorization"):
        api.metadata = []
        api.call(rpc, **requests[rpc])


@pytest.mark.parametrize("rpc", RPCS)
def test_a_wrong_password_is_unauthenticated(cluster, requests, rpc):
    # Each has its own user, because one user's failed logins take turns.
    with api_of(cluster.nodes[1], f"caller-of-{rpc}", "wrong") as api, fails(Code.UNAUTHENTICATED, "is wrong"):
        api.call(rpc, **requests[rpc])


@pytest.mark.parametrize("rpc", [rpc for rpc in RPCS if rpc not in OPEN])
def test_a_user_with_no_permissions_is_denied(cluster, requests, rpc):
    with api_of(cluster.nodes[2], "outsider", "secret") as api, fails(Code.PERMISSION_DENIED, "outsider"):
        api.call(rpc, **requests[rpc])


@pytest.mark.parametrize("rpc", [rpc for rpc in RPCS if rpc not in LOOKING])
def test_a_user_whose_patterns_match_nothing_is_denied_all_but_looking(cluster, requests, rpc):
    with api_of(cluster.nodes[0], "powerless", "secret") as api, fails(Code.PERMISSION_DENIED, "powerless"):
        api.call(rpc, **requests[rpc])


@pytest.mark.parametrize("rpc", sorted(READS))
def test_any_permissions_in_a_virtual_host_allow_looking_at_it(cluster, requests, rpc):
    with api_of(cluster.nodes[0], "powerless", "secret") as api, api_of(cluster.nodes[1]) as administrator:
        assert api.call(rpc, **requests[rpc]) == administrator.call(rpc, **requests[rpc])


def test_the_overview_shows_a_user_with_no_permissions_nothing(cluster, requests):
    with api_of(cluster.nodes[2], "outsider", "secret") as api:
        overview = api.GetOverview()
    assert overview == pb.Overview(cluster_name=overview.cluster_name, traffic={})


def codes(node, requests, *login, **options):
    """How each RPC ends for one caller."""
    with api_of(node, *login, **options) as api:
        return {rpc: code_of(lambda rpc=rpc: api.call(rpc, **requests[rpc])) for rpc in RPCS}


def only(allowed):
    return {rpc: Code.OK if rpc in {*allowed, *OPEN} else Code.PERMISSION_DENIED for rpc in RPCS}


def test_monitoring_shows_the_cluster_and_nothing_inside_a_virtual_host(cluster, issuer, requests):
    assert codes(cluster.nodes[1], requests, "monitor", "secret") == only(MONITORED)
    assert codes(cluster.nodes[2], requests, token=issuer.token("tag:monitoring")) == only(MONITORED)


@pytest.mark.parametrize("fault", ["empty", "password", "wrong", "expired"])
def test_a_bad_token_is_unauthenticated(cluster, issuer, requests, fault):
    token = {
        "empty": "",
        "password": "Z3Vlc3Q6Z3Vlc3Q=",
        "wrong": issuer.forged_token(*EVERY_SCOPE),
        "expired": issuer.token(*EVERY_SCOPE, seconds=-1),
    }[fault]
    assert codes(cluster.nodes[1], requests, token=token) == dict.fromkeys(RPCS, Code.UNAUTHENTICATED)


@pytest.mark.parametrize(
    "scopes", [[], ["configure:other/*", "write:other/*/*", "read:other/*/*"]], ids=["none", "other"]
)
def test_a_token_with_no_scope_in_the_virtual_host_is_denied(cluster, issuer, requests, scopes):
    assert codes(cluster.nodes[2], requests, token=issuer.token(*scopes, sub="guest")) == only([])


def test_a_token_whose_scopes_match_nothing_is_denied_all_but_looking(cluster, issuer, requests):
    token = issuer.token("configure:%2F/other", "write:%2F/other", "read:%2F/other")
    assert codes(cluster.nodes[0], requests, token=token) == only(LOOKING)


def test_a_token_with_every_scope_may_make_every_call(make_cluster, issuer, stack):
    # A node of its own, since these calls do take effect. What the later ones need is deleted last.
    [node] = make_cluster(1, issuer.settings()).nodes
    last = ["DeleteBinding", "DeleteExchange", "DeleteQueue", "DeleteUser", "DeleteLinkParameter"]
    with api_of(node, token=issuer.token(*EVERY_SCOPE)) as api:
        requests = furnish(api, node, stack) | {"DeleteVhost": {"name": "new"}}
        assert bodies(api.consume("jobs").take(1)) == [b"ready"]
        order = [rpc for rpc in RPCS if rpc not in [*last, "Consume"]] + last
        ends = {rpc: code_of(lambda rpc=rpc: api.call(rpc, **requests[rpc])) for rpc in order}
    # These fail only because the node is alone.
    assert {rpc: code for rpc, code in ends.items() if code != Code.OK} == {
        "RemoveMember": Code.FAILED_PRECONDITION,
        "RecoverGroup": Code.NOT_FOUND,
        "TransferLeadership": Code.FAILED_PRECONDITION,
    }


@pytest.mark.parametrize("header", ["", "Basic", "Basic !!!", "Basic Z3Vlc3Q=", "Bearer", "Digest Z3Vlc3Q6Z3Vlc3Q="])
def test_a_malformed_login_is_unauthenticated(cluster, header):
    with api_of(cluster.nodes[0]) as api, fails(Code.UNAUTHENTICATED, "authorization"):
        api.metadata = [("authorization", header)]
        api.ListQueues()


def test_the_login_is_checked_before_the_request_is_read(cluster):
    with api_of(cluster.nodes[0]) as api:
        publish, no_protobuf = api.channel.unary_unary("/warren.v1.Messaging/Publish"), b"\xff" * 8
        with fails(Code.UNAUTHENTICATED):
            publish(no_protobuf, timeout=TIMEOUT_S)
        with fails(Code.INTERNAL, "decode"):
            publish(no_protobuf, timeout=TIMEOUT_S, metadata=api.metadata)


def test_an_unknown_user_gets_the_same_answer_as_a_wrong_password(cluster):
    with api_of(cluster.nodes[0], "nobody", "secret") as api:
        with fails(Code.UNAUTHENTICATED, "the user name or the password is wrong"):
            api.ListQueues()
        assert api.is_serving()
