"""Connections for the AMQP behaviour tests.

Every expectation in this directory also holds on RabbitMQ 4.2.5, so a new test can be checked by
pointing WARREN_TEST_AMQP_URLS at one. Behaviour in which Warren differs on purpose belongs elsewhere.
"""

import contextlib
import itertools
import signal
from collections.abc import Callable, Iterator

import pika
import pytest
from pika.exceptions import AMQPError

from harness.amqp_client import TIMEOUT_S, Client, Names
from harness.amqp_socket import RawSocket

_first_node = itertools.count()


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    """Bounds a clean-up: pika waits for a reply for ever, and a test's timeout is spent once it has failed."""
    handler = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the broker did not answer during clean-up"))
    timer = signal.setitimer(signal.ITIMER_REAL, TIMEOUT_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)


@pytest.fixture
def next_url(amqp_urls: list[str]) -> Callable[[], str]:
    """Puts a test's connections on different nodes, and starts each test on another node than the last."""
    turns = itertools.count(next(_first_node))
    return lambda: amqp_urls[next(turns) % len(amqp_urls)]


@pytest.fixture
def names(amqp_urls: list[str]) -> Iterator[Names]:
    names = Names()
    yield names
    if not names.queues and not names.exchanges:
        return
    with _time_limit(), pika.BlockingConnection(pika.URLParameters(amqp_urls[0])) as connection:
        channel = connection.channel()
        for queue in names.queues:
            channel.queue_delete(queue)
        for exchange in names.exchanges:
            channel.exchange_delete(exchange)


@pytest.fixture
def connect(next_url: Callable[[], str], names: Names) -> Iterator[Callable[..., Client]]:
    connections: list[pika.BlockingConnection] = []

    def connect(confirms: bool = True) -> Client:
        connections.append(pika.BlockingConnection(pika.URLParameters(next_url())))
        return Client(connections[-1], names, confirms)

    yield connect
    for connection in connections:
        if connection.is_open:
            with _time_limit(), contextlib.suppress(AMQPError):
                connection.close()


@pytest.fixture
def client(connect: Callable[..., Client]) -> Client:
    """A channel whose publishes wait for their confirms."""
    return connect()


@pytest.fixture
def peer(connect: Callable[..., Client]) -> Client:
    """The same on a second connection."""
    return connect()


@pytest.fixture
def queue(client: Client) -> str:
    return client.queue()


@pytest.fixture
def dead(client: Client) -> str:
    """A queue to collect dead letters."""
    return client.queue()


@pytest.fixture
def unopened(next_url: Callable[[], str]) -> Iterator[RawSocket]:
    """A socket on which nothing has been said yet."""
    with contextlib.closing(RawSocket(next_url())) as connection:
        yield connection


@pytest.fixture
def raw(unopened: RawSocket) -> RawSocket:
    return unopened.open()
