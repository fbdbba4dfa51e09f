"""A trace goes on from a publisher to a consumer, whichever protocols they speak."""

import pika
import pytest

from harness.amqp_channels import amqp_channel
from harness.grpc_client import api_of, pb, table

CONTEXT = {"traceparent": f"00-{'1a' * 16}-{'2b' * 8}-01", "tracestate": "shop=7,other=x"}
OWN_CONTEXT = {"traceparent": f"00-{'3c' * 16}-{'4d' * 8}-00"}


@pytest.fixture
def api(cluster, stack):
    return stack.enter_context(api_of(cluster.nodes[0]))


@pytest.fixture
def amqp(cluster, stack):
    return stack.enter_context(amqp_channel(cluster.nodes[1]))


@pytest.fixture
def queue(api, request):
    return api.DeclareQueue(name=request.node.name).name


def test_headers_pass_from_amqp_to_grpc(amqp, api, queue):
    amqp.basic_publish("", queue, b"traced", pika.BasicProperties(headers=CONTEXT))
    [delivery] = api.pull(queue)
    assert dict(delivery.message.properties.headers) == table(CONTEXT)


def test_headers_pass_from_grpc_to_amqp_and_on_to_a_dead_letter(amqp, api, queue):
    amqp.queue_declare("doomed", arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue})
    api.publish("doomed", b"traced", headers=table(CONTEXT))
    method, properties, _ = amqp.basic_get("doomed")
    assert properties.headers == CONTEXT
    amqp.basic_reject(method.delivery_tag, requeue=False)
    assert CONTEXT.items() <= amqp.basic_get(queue)[1].headers.items()


@pytest.mark.parametrize("rpc", ["Publish", "PublishStream"])
def test_a_calls_context_is_given_to_the_messages_that_have_none(amqp, api, queue, rpc):
    api.metadata += CONTEXT.items()
    own_headers = [{}, {"kept": "yes"}, OWN_CONTEXT]
    api.call(rpc, messages=[pb.Message(routing_key=queue, properties={"headers": table(h)}) for h in own_headers])
    received = [amqp.basic_get(queue)[1].headers for _ in own_headers]
    assert received == [CONTEXT, CONTEXT | {"kept": "yes"}, OWN_CONTEXT]
