"""Filling and reading queues, with messages whose every byte can be checked."""

import contextlib
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import AMQPError

from harness.cluster import TIMEOUT_S, Node, wait_until
from harness.node_commands import succeeds

PERSISTENT = pika.BasicProperties(delivery_mode=2)
CONNECTION_FORCED = 320


class Delivery(NamedTuple):
    body: bytes
    redelivered: bool


class Depth(NamedTuple):
    ready: int
    unacked: int


def message(source: str, number: int, size: int) -> bytes:
    label = f"{source}:{number}:".encode()
    return label + hashlib.shake_128(label).digest(max(size - len(label), 0))


def messages(source: str, count: int, size: int = 16) -> list[bytes]:
    return [message(source, number, size) for number in range(count)]


@contextlib.contextmanager
def channel_on(node: Node) -> Iterator[BlockingChannel]:
    connection = pika.BlockingConnection(pika.URLParameters(node.amqp_url))
    yield connection.channel()
    # Not after a failure: pika would wait for ever on a node that is frozen.
    with contextlib.suppress(AMQPError):
        connection.close()


def fill(
    node: Node, queue: str, bodies: Iterable[bytes], properties: pika.BasicProperties = PERSISTENT, **declare: Any
) -> None:
    """Declares the queue, and returns once the messages are committed, and on the disk of this very node."""
    with channel_on(node) as channel:
        channel.queue_declare(queue, **{"durable": True, **declare})
        for body in bodies:
            channel.basic_publish("", queue, body, properties)
        # Replies come through the log, behind the publishes.
        channel.queue_declare(queue, passive=True)
    # The majority that committed them may have been the other nodes.
    applied = node.metric("warren_raft_applied_index")
    wait_until(lambda: node.metric("warren_raft_logged_index") >= applied, f"{node} to sync its log")


def depths(node: Node) -> dict[str, Depth]:
    """Every queue, as this node's replica has it once it has caught up."""
    listed = json.loads(succeeds(node, "queue", "list", "--json"))
    return {queue["name"]: Depth(queue["ready"], queue["unacked"]) for queue in listed}


def wait_depth(node: Node, queue: str, ready: int, unacked: int = 0) -> None:
    wanted = Depth(ready, unacked)
    wait_until(lambda: depths(node).get(queue) == wanted, f"{queue} to have {wanted} on {node}")


def receive(channel: BlockingChannel, queue: str, count: int, auto_ack: bool = False) -> list[Delivery]:
    """The next deliveries. Unless `auto_ack` is set, the channel goes on holding them."""
    deliveries: list[Delivery] = []
    arrivals = channel.consume(queue, auto_ack, inactivity_timeout=TIMEOUT_S)
    while len(deliveries) < count:
        method, _, body = next(arrivals)
        assert method, f"{queue} gave only {len(deliveries)} of {count} messages"
        deliveries.append(Delivery(body, method.redelivered))
    return deliveries


def contents(node: Node, queue: str) -> list[bytes]:
    """The whole queue, which stays as it is. A node reads bodies from its own replica, so this checks that one."""
    with channel_on(node) as channel:
        wait_until(lambda: depths(node)[queue].unacked == 0, f"the deliveries of {queue} to return")
        count = channel.queue_declare(queue, passive=True).method.message_count
        return [delivery.body for delivery in receive(channel, queue, count)]


def assert_holds(nodes: Iterable[Node], queue: str, expected: list[bytes]) -> None:
    for node in nodes:
        found = contents(node, queue)
        # Not in the assert, where pytest would spend minutes on a diff.
        same = found == expected
        assert same, f"{queue} differs on {node}: it has {len(found)} messages, and should have {len(expected)}"
