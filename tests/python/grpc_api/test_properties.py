"""Properties, headers and bodies cross between gRPC and AMQP without loss."""

import datetime
import decimal
import random
import struct

import pika
import pytest

from harness.grpc_client import ROUTED, Code, bodies, fails, pb

LARGEST_BYTES = 16 << 20
PROPERTIES = {
    "content_type": "text/plain",
    "content_encoding": "gzip",
    "delivery_mode": 2,
    "priority": 255,
    "correlation_id": "é" * 127,
    "reply_to": "",
    "expiration": "600000",
    "message_id": "m" * 255,
    "timestamp": 1_700_000_000,
    "type": "order",
    "user_id": "guest",
    "app_id": "shop",
    "cluster_id": "old",
}
ONE = pb.Value(int32_value=1)
# For each kind of `Value`: one of it, its bytes in AMQP, and what pika makes of those.
KINDS = {
    "string_value": ("é", b"S\0\0\0\2\xc3\xa9", "é"),
    "int_value": (-(2**63), b"l\x80" + bytes(7), -(2**63)),
    "bool_value": (True, b"t\1", True),
    "double_value": (2.0**60, b"d" + struct.pack(">d", 2.0**60), 2.0**60),
    "bytes_value": (b"\0\xff", b"x\0\0\0\2\0\xff", b"\0\xff"),
    "timestamp_value": (60, b"T" + struct.pack(">Q", 60), datetime.datetime(1970, 1, 1, 0, 1, tzinfo=datetime.UTC)),
    "list_value": (pb.List(values=[ONE]), b"A\0\0\0\5I\0\0\0\1", [1]),
    "table_value": (pb.Table(fields={"k": ONE}), b"F\0\0\0\7\1kI\0\0\0\1", {"k": 1}),
    "null_value": (0, b"V", None),
    "int8_value": (127, b"b\x7f", 127),
    "uint8_value": (100, b"B\x64", 100),
    "int16_value": (-32768, b"s\x80\0", -32768),
    "uint16_value": (65535, b"u\xff\xff", 65535),
    "int32_value": (-1, b"I\xff\xff\xff\xff", -1),
    "uint32_value": (2**32 - 1, b"i\xff\xff\xff\xff", 2**32 - 1),
    "uint64_value": (2**62, b"L\x40" + bytes(7), 2**62),
    "float_value": (2.0, b"f" + struct.pack(">f", 2.0), 2.0),
    "decimal_value": (pb.Decimal(scale=2, digits=314), b"D\2\0\0\1\x3a", decimal.Decimal("3.14")),
    "raw_string_value": (b"\xff\xfe", b"S\0\0\0\2\xff\xfe", b"\xff\xfe"),
}
EVERY_KIND = [field.name for field in pb.Value.DESCRIPTOR.fields]


class OneHeader(pika.BasicProperties):
    """The header "h" with a value in these very bytes, since pika would choose a type of its own."""

    def __init__(self, value):
        super().__init__()
        self._field = b"\1h" + value

    def encode(self):
        return [struct.pack(">HI", self.FLAG_HEADERS, len(self._field)), self._field]


def get(amqp, queue):
    _, properties, body = amqp.basic_get(queue, auto_ack=True)
    assert properties is not None, f"{queue} is empty"
    return properties, body


def test_every_property_crosses_from_grpc_to_amqp(api, amqp, jobs):
    assert {*PROPERTIES, "headers", "amqp_encoded"} == set(pb.Properties.DESCRIPTOR.fields_by_name)
    api.publish(jobs, b"\0\xff", **PROPERTIES)
    assert get(amqp, jobs) == (pika.BasicProperties(**PROPERTIES), b"\0\xff")


def test_every_property_crosses_from_amqp_to_grpc(api, amqp, jobs):
    api.CreateBinding(binding={"vhost": api.vhost, "source": "amq.topic", "queue": jobs, "routing_key": "#"})
    amqp.basic_publish("amq.topic", "a.b", b"\0\xff", pika.BasicProperties(**PROPERTIES))
    expected = pb.Message(exchange="amq.topic", routing_key="a.b", body=b"\0\xff", properties=PROPERTIES)
    assert api.pull(jobs)[0].message == expected


def test_absent_properties_stay_absent(api, amqp, jobs):
    api.publish(jobs, b"")
    assert get(amqp, jobs) == (pika.BasicProperties(), b"")
    amqp.basic_publish("", jobs, b"")
    assert api.pull(jobs)[0].message.properties == pb.Properties()


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_header_keeps_its_type_from_amqp_to_grpc(api, amqp, jobs, kind):
    value, encoded, _ = KINDS[kind]
    amqp.basic_publish("", jobs, b"", OneHeader(encoded))
    assert api.pull(jobs)[0].message.properties == pb.Properties(headers={"h": pb.Value(**{kind: value})})


def test_headers_keep_their_types_from_grpc_to_amqp_and_to_grpc(api, amqp, jobs):
    headers = {kind: pb.Value(**{kind: KINDS[kind][0]}) for kind in EVERY_KIND}
    api.publish(jobs, b"for pika", b"for grpcio", headers=headers)
    assert get(amqp, jobs)[0].headers == {kind: KINDS[kind][2] for kind in EVERY_KIND}
    assert api.pull(jobs)[0].message.properties == pb.Properties(headers=headers)


def test_properties_that_are_not_utf8_pass_through_a_grpc_client_unchanged(api, amqp, jobs):
    sent = pika.BasicProperties(correlation_id=b"\xff\xfe", headers={b"\xff": 1})
    amqp.basic_publish("", jobs, b"", sent)
    [delivery] = api.pull(jobs)
    assert delivery.message.properties.correlation_id == "\ufffd\ufffd"
    assert delivery.message.properties.amqp_encoded == b"".join(sent.encode())

    api.Publish(messages=[delivery.message])
    assert get(amqp, jobs)[0] == sent


def test_the_largest_headers_that_grpc_accepts_can_be_delivered_over_amqp(api, amqp, jobs):
    # A frame's own bytes, a content header's, the flags, the table's length, its key, and the value's type and length.
    room = 131_072 - 8 - 12 - 2 - 4 - 2 - 5
    with fails(Code.INVALID_ARGUMENT, "properties"):
        api.publish(jobs, b"", headers={"h": pb.Value(bytes_value=bytes(room + 1))})
    api.publish(jobs, b"", headers={"h": pb.Value(bytes_value=bytes(room))})
    assert get(amqp, jobs)[0].headers == {"h": bytes(room)}


def test_a_message_of_16_mib_works(api, other, jobs):
    body = random.Random(0).randbytes(LARGEST_BYTES)
    assert api.publish(jobs, body) == [ROUTED]
    is_whole = bodies(other.pull(jobs)) == [body]
    assert is_whole


def test_a_message_of_one_byte_more_is_refused_with_the_limit(api, jobs):
    with fails(Code.INVALID_ARGUMENT, "messages[0]", str(LARGEST_BYTES)):
        api.publish(jobs, bytes(LARGEST_BYTES + 1))
    assert api.counts(jobs) == (0, 0)


def test_a_request_far_over_the_limit_is_refused_with_a_code_that_says_not_to_retry(api, jobs):
    with fails(Code.OUT_OF_RANGE, "too large"):
        api.publish(jobs, bytes(3 * LARGEST_BYTES))
    assert api.counts(jobs) == (0, 0)
