"""A light load in the background that keeps account of every message.

Each node gets a publisher with confirms and a consumer with acks, which connect again when they are closed.
Every message goes to two queues. `work` is consumed meanwhile, and shows losses and unflagged duplicates.
`archive` is read at the end, and shows what each replica stores, and in which order.
"""

import contextlib
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import pika
from pika.adapters.select_connection import IOLoop
from pika.exceptions import AMQPError

from harness.cluster import Node, wait_until
from harness.queue_contents import PERSISTENT, Delivery, channel_on, contents, message

EXCHANGE, WORK, ARCHIVE = "ledger", "work", "archive"
MESSAGE_BYTES = 200
BURST = 5
BURST_INTERVAL_S = 0.04
WINDOW = 20
RECONNECT_S = 0.1
LIFETIME_S = 120.0


class Ledger:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self.closures: defaultdict[Node, list[int | None]] = defaultdict(list)
        """The reply code of each connection or channel that has ended, or None if its socket just broke."""

        self.blocked: dict[Node, str] = {}
        """The reason given to each publisher that is blocked now."""

        self._first_nodes = nodes
        self._sent: set[bytes] = set()
        self._confirmed: list[bytes] = []
        self._nacks = 0
        self._deliveries: list[Delivery] = []
        self._confirms_from: Counter[Node] = Counter()
        self._deliveries_from: Counter[Node] = Counter()
        self._publisher_ids = itertools.count()
        self._publishing = self._connecting = True
        self._connections: set[pika.SelectConnection] = set()
        self._loop = IOLoop()
        self._thread = threading.Thread(target=self._loop.start, daemon=True)

    def __enter__(self) -> "Ledger":
        with channel_on(self._first_nodes[0]) as channel:
            channel.exchange_declare(EXCHANGE, "fanout", durable=True)
            for queue in (WORK, ARCHIVE):
                channel.queue_declare(queue, durable=True)
                channel.queue_bind(queue, EXCHANGE)
        self._loop.call_later(LIFETIME_S, self._loop.stop)
        self._thread.start()
        self.add(self._first_nodes)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._loop.close()

    def add(self, nodes: Sequence[Node]) -> None:
        for node, role in itertools.product(nodes, (self._publish, self._consume)):
            self._loop.add_callback_threadsafe(lambda node=node, role=role: self._connect(node, role))
        self.wait_served(nodes)

    def confirmed(self) -> set[bytes]:
        return set(self._confirmed[:])

    def wait_served(self, nodes: Sequence[Node]) -> None:
        """Waits until each node has confirmed a message that was sent after this call, and has delivered one."""
        confirms = {node: self._confirms_from[node] + WINDOW for node in nodes}
        deliveries = {node: self._deliveries_from[node] for node in nodes}
        for node in nodes:
            wait_until(
                lambda n=node: self._confirms_from[n] > confirms[n] and self._deliveries_from[n] > deliveries[n],
                f"{node} to confirm and deliver",
            )

    def assert_undisturbed(self, nodes: Iterable[Node]) -> None:
        closures = {node: self.closures[node] for node in nodes if self.closures[node]}
        assert not closures, f"clients were closed: {closures}"

    def settle(self, nodes: Sequence[Node]) -> None:
        """Ends the load once these nodes serve, and checks the promises on each."""
        self.wait_served(nodes)
        self._publishing = False
        confirmed = self.confirmed()
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not self._undelivered(confirmed), "the last deliveries")
        self._stop()

        assert not self._nacks, "publishes were nacked"
        _assert_none("confirmed and never delivered", self._undelivered(confirmed))
        _assert_none("delivered and never sent", {delivery.body for delivery in self._deliveries} - self._sent)
        # Counted, not ordered: a node that thaws may hand over the first delivery after the second has arrived.
        unflagged = Counter(delivery.body for delivery in self._deliveries if not delivery.redelivered)
        _assert_none("delivered twice without the flag", [body for body, count in unflagged.items() if count > 1])
        for node in nodes:
            self.check_archive(node, self.confirmed())

    def check_archive(self, node: Node, required: set[bytes]) -> None:
        """Of each publisher, the node must have the first so many messages: each once, in order."""
        archive = contents(node, ARCHIVE)
        _assert_none(f"confirmed and missing on {node}", required - set(archive))
        _assert_none(f"stored on {node} and never sent", set(archive) - self._sent)
        due: Counter[bytes] = Counter()
        for body in archive:
            publisher, number, _ = body.split(b":", 2)
            assert int(number) == due[publisher], f"{node} has {_label(body)} in the place of number {due[publisher]}"
            due[publisher] += 1

    def _undelivered(self, bodies: set[bytes]) -> set[bytes]:
        return bodies - {delivery.body for delivery in self._deliveries[:]}

    def _stop(self) -> None:
        def close_all() -> None:
            self._publishing = self._connecting = False
            for connection in list(self._connections):
                with contextlib.suppress(AMQPError):
                    connection.close()
            # A node that is frozen or blocked does not answer.
            self._loop.call_later(2 if self._connections else 0, self._loop.stop)

        if self._thread.is_alive():
            self._loop.add_callback_threadsafe(close_all)
            self._thread.join()

    # The rest runs on the loop's thread.

    def _connect(self, node: Node, role: Any) -> None:
        def on_open(connection: Any) -> None:
            connection.add_on_close_callback(on_closed)
            connection.channel(on_open_callback=on_channel)

        def on_channel(channel: Any) -> None:
            channel.add_on_close_callback(on_channel_closed)
            role(node, channel)

        def on_channel_closed(channel: Any, reason: Exception) -> None:
            if channel.connection.is_open:
                on_closed(channel.connection, reason)

        def on_closed(_: Any, reason: Exception) -> None:
            if self._connecting:
                self.closures[node].append(getattr(reason, "reply_code", None))

        def on_gone(connection: Any, _: Exception) -> None:
            self._connections.discard(connection)
            if self._connecting:
                self._loop.call_later(RECONNECT_S, lambda: self._connect(node, role))
            elif not self._connections:
                self._loop.stop()

        if self._connecting:
            parameters = pika.URLParameters(node.amqp_url)
            self._connections.add(pika.SelectConnection(parameters, on_open, on_gone, on_gone, self._loop))

    def _publish(self, node: Node, channel: Any) -> None:
        name, numbers = f"node{node.id}-{next(self._publisher_ids)}", itertools.count()
        unconfirmed: dict[int, bytes] = {}

        def burst() -> None:
            if not (self._publishing and channel.is_open):
                return
            for number in itertools.islice(numbers, min(BURST, WINDOW - len(unconfirmed))):
                body = unconfirmed[number + 1] = message(name, number, MESSAGE_BYTES)
                self._sent.add(body)
                channel.basic_publish(EXCHANGE, "", body, PERSISTENT)
            self._loop.call_later(BURST_INTERVAL_S, burst)

        def on_confirm(frame: Any) -> None:
            last = frame.method.delivery_tag
            tags = [tag for tag in unconfirmed if tag <= last] if frame.method.multiple else [last]
            bodies = [unconfirmed.pop(tag) for tag in tags]
            if isinstance(frame.method, pika.spec.Basic.Nack):
                self._nacks += len(bodies)
            else:
                self._confirmed += bodies
                self._confirms_from[node] += len(bodies)

        connection = channel.connection
        connection.add_on_connection_blocked_callback(lambda _, frame: self.blocked.update({node: frame.method.reason}))
        connection.add_on_connection_unblocked_callback(lambda *_: self.blocked.pop(node, None))
        connection.add_on_close_callback(lambda *_: self.blocked.pop(node, None))
        channel.confirm_delivery(on_confirm, lambda _: burst())

    def _consume(self, node: Node, channel: Any) -> None:
        def on_delivery(_channel: Any, method: Any, _properties: Any, body: bytes) -> None:
            self._deliveries.append(Delivery(body, method.redelivered))
            self._deliveries_from[node] += 1
            if channel.is_open:
                channel.basic_ack(method.delivery_tag)

        channel.basic_qos(prefetch_count=WINDOW)
        channel.basic_consume(WORK, on_delivery)


def _label(body: bytes) -> str:
    return b":".join(body.split(b":", 2)[:2]).decode(errors="replace")


def _assert_none(what: str, bodies: Iterable[bytes]) -> None:
    labels = sorted(map(_label, bodies))
    assert not labels, f"{len(labels)} messages were {what}: {labels[:10]}"
