"""A bad field is INVALID_ARGUMENT, and the error names it."""

import pytest

from harness.grpc_client import Code, api_of, fails, pb, seconds, table

LONG = "é" * 128
BINDING = {"source": "amq.direct", "queue": "jobs"}
POLICY = {"name": "policy", "pattern": ".*", "definition": table({"max-length": 1})}


def nested(depth):
    return pb.Value(list_value={"values": [nested(depth - 1)]}) if depth else pb.Value(int_value=1)


def publish(field, **message):
    return "Publish", field, {"messages": [{"routing_key": "jobs"}, {"routing_key": "jobs", **message}]}


def header(field, value):
    return publish(field, properties={"headers": {"h": value}})


TEXTS = [field.name for field in pb.Properties.DESCRIPTOR.fields if field.type == field.TYPE_STRING]
CASES = [
    publish("messages[1]: routing_key", routing_key=LONG),
    publish("messages[1]: exchange", exchange=LONG),
    *(publish(f"properties.{text}", properties={text: LONG}) for text in TEXTS),
    publish("properties.priority", properties={"priority": 256}),
    publish("properties.delivery_mode", properties={"delivery_mode": 3}),
    publish("expiration", properties={"expiration": "soon"}),
    publish("properties.amqp_encoded", properties={"amqp_encoded": b"\x80"}),
    publish("properties.headers", properties={"headers": table({LONG: 1})}),
    publish("CC", properties={"headers": table({"CC": 1})}),
    header('properties.headers["h"]', pb.Value()),
    header('properties.headers["h"]', pb.Value(int8_value=128)),
    header('properties.headers["h"]', pb.Value(uint16_value=65536)),
    header('properties.headers["h"]', pb.Value(decimal_value={"scale": 256})),
    header('properties.headers["h"]', nested(30)),
    ("Publish", "messages", {"messages": [pb.Message()] * 65_537}),
    ("Publish", "vhost", {"vhost": LONG}),
    ("Consume", "start", {"stop": {}}),
    ("Consume", "start.queue", {"start": {}}),
    ("Pull", "queue", {}),
    ("Pull", "max_messages", {"queue": "jobs", "max_messages": 1001}),
    ("Pull", "wait", {"queue": "jobs", "wait": seconds(301)}),
    ("Pull", "wait", {"queue": "jobs", "wait": seconds(-1)}),
    ("Pull", "lease", {"queue": "jobs", "lease": seconds(12 * 3600 + 1)}),
    ("Ack", "ack_ids[0]", {"ack_ids": ["not an id"]}),
    ("Nack", "ack_ids[0]", {"ack_ids": [""]}),
    ("Ack", "ack_ids: may be at most", {"ack_ids": ["x"] * 10_001}),
    ("Extend", "lease", {"lease": seconds(-1)}),
    ("DeclareQueue", "name", {}),
    ("DeclareQueue", "name", {"name": LONG}),
    ("DeclareQueue", "name", {"name": "amq.mine"}),
    ("DeclareQueue", "name", {"name": "two\nlines"}),
    ("DeclareQueue", "x-message-ttl", {"name": "new", "arguments": table({"x-message-ttl": "soon"})}),
    *((rpc, "name", {}) for rpc in ["GetQueue", "PurgeQueue", "DeleteQueue", "DeclareExchange", "DeleteExchange"]),
    *((rpc, "name", {}) for rpc in ["UpdateQueue", "BrowseQueue", "RedriveQueue"]),
    ("RedriveQueue", "destination", {"name": "jobs", "destination": LONG}),
    *((rpc, "name", {}) for rpc in ["DeleteVhost", "DeleteUser", "DeletePolicy"]),
    ("DeclareExchange", "type", {"name": "new", "type": "round-robin"}),
    ("CreateBinding", "binding", {}),
    ("CreateBinding", "binding.destination", {"binding": {"source": "amq.direct"}}),
    ("CreateBinding", "binding.source", {"binding": {"queue": "jobs"}}),
    ("DeleteBinding", "binding.routing_key", {"binding": BINDING | {"routing_key": LONG}}),
    ("ListQueues", "page_token", {"page_token": "?"}),
    ("ListBindings", "page_token", {"page_token": "am9icw"}),
    ("PutVhost", "vhost.name", {"vhost": {}}),
    ("PutVhost", "vhost.description", {"vhost": {"name": "new", "description": "d" * 4097}}),
    ("PutVhost", "type", {"vhost": {"name": "new", "default_queue_type": "heap"}}),
    ("PutUser", "user.name", {"user": {}}),
    ("PutUser", "user.tags", {"user": {"name": "new", "tags": [""]}}),
    ("PutUser", "password", {"user": {"name": "new"}, "password": "p" * 1025}),
    ("PutPermissions", "permissions.user", {"permissions": {}}),
    ("PutPermissions", "permissions.read", {"permissions": {"user": "guest", "read": "("}}),
    ("DeletePermissions", "user", {}),
    ("PutPolicy", "policy.name", {"policy": POLICY | {"name": ""}}),
    ("PutPolicy", "policy.pattern", {"policy": POLICY | {"pattern": "("}}),
    ("PutPolicy", "policy.applies_to", {"policy": POLICY | {"applies_to": 99}}),
    ("PutPolicy", "max-length", {"policy": POLICY | {"definition": table({"max-length": "many"})}}),
]
MISSING = [
    ("Publish", {"messages": [{"exchange": "missing"}]}),
    ("Pull", {"queue": "missing"}),
    ("Consume", {"start": {"queue": "missing"}}),
    ("GetQueue", {"name": "missing"}),
    ("PurgeQueue", {"name": "missing"}),
    ("ListQueues", {"vhost": "missing"}),
    ("CreateBinding", {"binding": BINDING | {"source": "missing"}}),
    ("CreateBinding", {"binding": BINDING | {"queue": "missing"}}),
    ("PutPermissions", {"permissions": {"user": "missing"}}),
    ("PutPolicy", {"policy": POLICY | {"vhost": "missing"}}),
]


@pytest.fixture(scope="module")
def api(cluster):
    with api_of(cluster.nodes[0]) as api:
        api.DeclareQueue(name="jobs")
        yield api


@pytest.mark.parametrize(("rpc", "field", "fields"), CASES, ids=[f"{rpc}-{field}" for rpc, field, _ in CASES])
def test_a_bad_field_is_named_and_its_request_publishes_nothing(api, rpc, field, fields):
    with fails(Code.INVALID_ARGUMENT, field):
        api.call(rpc, **fields)
    assert api.counts("jobs") == (0, 0)


@pytest.mark.parametrize(("rpc", "fields"), MISSING, ids=[rpc for rpc, _ in MISSING])
def test_what_is_missing_is_not_found_and_named(api, rpc, fields):
    with fails(Code.NOT_FOUND, "'missing'"):
        api.call(rpc, **fields)


def test_a_request_is_refused_for_its_fields_at_any_depth_and_never_for_what_a_body_holds(api):
    many = pb.Value(list_value={"values": [pb.Value(null_value=0)] * 600})
    for rpc, fields in [
        ("Publish", {"messages": [{"routing_key": "jobs", "properties": {"headers": {"h": many}}}] * 1000}),
        ("Ack", {"ack_ids": [""] * (1 << 21)}),
    ]:
        with fails(Code.INVALID_ARGUMENT, "at most 1048576 fields"):
            api.call(rpc, **fields)
    assert api.counts("jobs") == (0, 0)

    like_fields = b"\x08\x01" * (1 << 21)
    api.DeclareQueue(name="wide")
    api.publish("wide", like_fields)
    assert api.pull("wide")[0].message.body == like_fields


def test_values_may_be_nested_30_deep_counting_the_headers(api):
    api.DeclareQueue(name="deep")
    api.publish("deep", b"", headers={"h": nested(29)})
    assert api.pull("deep")[0].message.properties.headers["h"] == nested(29)
