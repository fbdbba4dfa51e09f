"""A pika channel with the few verbs that the tests repeat."""

import contextlib
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pika
import pytest
from pika.exceptions import ChannelClosedByBroker, NackError, UnroutableError

TIMEOUT_S = 10.0
"""How long something that must happen may take."""

SILENCE_S = 0.15
"""How long to watch for something that must not happen."""

QUORUM = {"x-queue-type": "quorum"}
TEN_YEARS_MS = 315_360_000_000

Table = dict[str, Any]


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)


class Names:
    """Hands out names that no other test uses, and remembers them so that they can be deleted."""

    def __init__(self) -> None:
        self.queues: list[str] = []
        self.exchanges: list[str] = []

    def queue(self) -> str:
        self.queues.append(f"test.q.{uuid.uuid4().hex[:12]}")
        return self.queues[-1]

    def exchange(self) -> str:
        self.exchanges.append(f"test.x.{uuid.uuid4().hex[:12]}")
        return self.exchanges[-1]


@dataclass
class Message:
    method: Any
    properties: Any
    payload: bytes

    @property
    def body(self) -> str:
        return self.payload.decode()

    @property
    def tag(self) -> int:
        return int(self.method.delivery_tag)

    @property
    def headers(self) -> Table:
        return self.properties.headers or {}

    @property
    def deaths(self) -> list[tuple[str, str, int]]:
        return [(entry["queue"], entry["reason"], entry["count"]) for entry in self.headers["x-death"]]


def bodies(messages: Iterable[Message]) -> list[str]:
    return [message.body for message in messages]


class Client:
    """One channel. `channel` is pika's own, for everything that has no verb here."""

    def __init__(self, connection: pika.BlockingConnection, names: Names, confirms: bool = True) -> None:
        self.connection = connection
        self.names = names
        self.channel: Any = connection.channel()
        self._deliveries: deque[Message] = deque()
        if confirms:
            self.channel.confirm_delivery()

    def sibling(self, confirms: bool = True) -> "Client":
        """Another channel on the same connection."""
        return Client(self.connection, self.names, confirms)

    def sync(self) -> None:
        """A round trip, which brings to light any error from the methods that have no reply."""
        self.channel.exchange_declare("amq.fanout", passive=True)

    @contextlib.contextmanager
    def refused(self, code: int, *phrases: str) -> Iterator[None]:
        """Expects the block to make the broker close this channel."""
        with pytest.raises(ChannelClosedByBroker) as closed:
            yield
            self.sync()
        assert closed.value.reply_code == code, closed.value
        assert all(phrase in closed.value.reply_text for phrase in phrases), closed.value

    def queue(self, arguments: Table | None = None, name: str | None = None, **flags: bool) -> str:
        name = self.names.queue() if name is None else name
        return str(self.channel.queue_declare(name, arguments=arguments, **{"durable": True, **flags}).method.queue)

    def exchange(self, kind: str, arguments: Table | None = None, name: str | None = None, **flags: bool) -> str:
        name = name or self.names.exchange()
        self.channel.exchange_declare(name, kind, durable=True, arguments=arguments, **flags)
        return name

    def subscribe(self, exchange: str, key: str = "", arguments: Table | None = None) -> str:
        """Declares a queue and binds it."""
        queue = self.queue()
        self.channel.queue_bind(queue, exchange, key, arguments)
        return queue

    def link(self, source: str, destination: str, key: str = "") -> None:
        self.channel.exchange_bind(destination=destination, source=source, routing_key=key)

    def counts(self, queue: str) -> Any:
        return self.channel.queue_declare(queue, passive=True).method

    def has_queue(self, name: str) -> bool:
        return self._finds(lambda channel: channel.queue_declare(name, passive=True))

    def has_exchange(self, name: str) -> bool:
        return self._finds(lambda channel: channel.exchange_declare(name, passive=True))

    def _finds(self, declare: Callable[[Any], object]) -> bool:
        channel = self.connection.channel()
        try:
            declare(channel)
        except ChannelClosedByBroker as closed:
            if closed.reply_code != 404:
                raise
            return False
        channel.close()
        return True

    def publish(self, key: str, body: str = "", exchange: str = "", **properties: Any) -> None:
        self.channel.basic_publish(exchange, key, body.encode(), pika.BasicProperties(**properties))

    def publish_each(self, queue: str, texts: Iterable[str]) -> None:
        for text in texts:
            self.publish(queue, text)

    def offer(self, key: str, body: str = "", exchange: str = "", **properties: Any) -> str:
        """Publishes a mandatory message and tells its fate: "routed", "returned" or "nacked"."""
        try:
            self.channel.basic_publish(exchange, key, body.encode(), pika.BasicProperties(**properties), mandatory=True)
        except UnroutableError:
            return "returned"
        except NackError as nacked:
            assert not nacked.messages, "a nacked message was returned too"
            return "nacked"
        return "routed"

    def get(self, queue: str, auto_ack: bool = False) -> Message | None:
        method, properties, payload = self.channel.basic_get(queue, auto_ack)
        return Message(method, properties, payload) if method else None

    def fetch(self, queue: str, auto_ack: bool = False) -> Message:
        """Polls until the queue has a message."""
        deadline = time.monotonic() + TIMEOUT_S
        while not (message := self.get(queue, auto_ack)):
            assert time.monotonic() < deadline, f"{queue} stayed empty"
            time.sleep(0.01)
        return message

    def drain(self, queue: str, expect: int = 0) -> list[str]:
        """Waits for `expect` messages, and takes any others that are there too."""
        messages = [self.fetch(queue, auto_ack=True) for _ in range(expect)]
        while message := self.get(queue, auto_ack=True):
            messages.append(message)
        return bodies(messages)

    def consume(self, queue: str, prefetch: int | None = None, **options: Any) -> str:
        if prefetch is not None:
            self.channel.basic_qos(prefetch_count=prefetch)
        return str(self.channel.basic_consume(queue, self._on_delivery, **options))

    def _on_delivery(self, _channel: object, method: Any, properties: Any, payload: bytes) -> None:
        self._deliveries.append(Message(method, properties, payload))

    def pump_until(self, condition: Callable[[], object], what: str) -> None:
        """Runs pika's callbacks until the condition holds."""
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting until {what}"
            self.connection.process_data_events(time_limit=0.01)

    def receive(self) -> Message:
        self.pump_until(lambda: self._deliveries, "a message is delivered")
        return self._deliveries.popleft()

    def receive_exactly(self, count: int) -> list[Message]:
        """The next deliveries, after which there must be silence."""
        messages = [self.receive() for _ in range(count)]
        self.expect_silence()
        return messages

    def expect_silence(self) -> None:
        self.sync()
        self.connection.sleep(SILENCE_S)
        assert not self._deliveries, f"unexpected deliveries: {bodies(self._deliveries)}"

    def ack(self, message: Message, multiple: bool = False) -> None:
        self.channel.basic_ack(message.tag, multiple)

    def requeue(self, message: Message) -> None:
        self.channel.basic_reject(message.tag, requeue=True)

    def discard(self, message: Message) -> None:
        self.channel.basic_reject(message.tag, requeue=False)


def dead_letters_to(queue: str) -> Table:
    """Queue arguments that send dead letters straight to another queue."""
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
