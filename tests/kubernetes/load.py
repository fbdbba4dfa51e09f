"""A light load through the client Service, with a ledger of every message in each of several virtual hosts.

Each message goes to two queues. `work` is consumed meanwhile. `archive` keeps everything, so that what was confirmed
at the start must survive every later step.
"""

import contextlib
import copy
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError

from harness.cluster import wait_until

EXCHANGE, WORK, ARCHIVE = "ledger", "work", "archive"
PUBLISHERS, CONSUMERS = 1, 2
PUBLISH_INTERVAL_S = 0.015
RECONNECT_S = 0.2
DISCONNECTS = (AMQPError, AMQPConnectorException, OSError)
PERSISTENT = pika.BasicProperties(delivery_mode=2)


class Load:
    def __init__(self, parameters: pika.ConnectionParameters, vhosts: Sequence[str]) -> None:
        self._ledgers = [Ledger(parameters, vhost) for vhost in vhosts]

    def count_confirmed(self) -> int:
        return sum(len(ledger.confirmed) for ledger in self._ledgers)

    def wait_served(self) -> None:
        """Waits in each virtual host for new confirms, and for the delivery of all that is confirmed by then."""
        targets = [len(ledger.confirmed) + 25 for ledger in self._ledgers]
        for ledger, target in zip(self._ledgers, targets, strict=True):
            ledger.wait_served(target)

    def take_longest_pause_s(self) -> float:
        """The longest time without a confirm in one virtual host, since the last call."""
        return max(ledger.take_longest_pause_s() for ledger in self._ledgers)

    def finish(self) -> str:
        return "\n".join(f"In {ledger.vhost}: {ledger.finish()}." for ledger in self._ledgers)

    def check_archives(self, parameters: pika.ConnectionParameters) -> str:
        for ledger in self._ledgers:
            ledger.check_archive(parameters)
        return f"all {self.count_confirmed()} confirmed messages are in their archives, each once"


class Ledger:
    """The load on one virtual host."""

    def __init__(self, parameters: pika.ConnectionParameters, vhost: str) -> None:
        self.vhost = vhost
        self.confirmed: list[bytes] = []
        self._parameters = self._in_vhost(parameters)
        self._numbers = itertools.count()
        self._sent: set[bytes] = set()
        self._deliveries: list[tuple[bytes, bool]] = []
        self._confirm_times = [time.monotonic()]
        self._publishing = self._consuming = True

        with pika.BlockingConnection(self._parameters) as connection:
            channel = connection.channel()
            channel.exchange_declare(EXCHANGE, "fanout", durable=True)
            for queue in (WORK, ARCHIVE):
                channel.queue_declare(queue, durable=True)
                channel.queue_bind(queue, EXCHANGE)
        self._publishers = [self._start(self._publish, lambda: self._publishing) for _ in range(PUBLISHERS)]
        self._consumers = [self._start(self._consume, lambda: self._consuming) for _ in range(CONSUMERS)]

    def wait_served(self, confirms: int) -> None:
        wait_until(lambda: len(self.confirmed) >= confirms, f"confirms in {self.vhost}", 60)
        self._wait_delivered()

    def take_longest_pause_s(self) -> float:
        times, self._confirm_times = self._confirm_times, [time.monotonic()]
        return max(later - earlier for earlier, later in itertools.pairwise(sorted(times)))

    def finish(self) -> str:
        self._publishing = False
        for thread in self._publishers:
            thread.join()
        self._wait_delivered()
        self._consuming = False
        for thread in self._consumers:
            thread.join()

        delivered = {body for body, _ in self._deliveries}
        unflagged = Counter(body for body, redelivered in self._deliveries if not redelivered)
        assert delivered <= self._sent, "messages were delivered that were never sent"
        assert max(unflagged.values()) == 1, "messages were delivered twice without the redelivered flag"
        return (
            f"{len(self._sent)} sent, {len(self.confirmed)} confirmed, {len(set(self.confirmed) - delivered)} lost, "
            f"{len(self._deliveries) - len(delivered)} delivered again with the redelivered flag"
        )

    def check_archive(self, parameters: pika.ConnectionParameters) -> None:
        """Reads `archive` without acks, and so leaves it as it is."""
        with pika.BlockingConnection(self._in_vhost(parameters)) as connection:
            channel = connection.channel()
            depth = channel.queue_declare(ARCHIVE, passive=True).method.message_count
            deliveries = itertools.islice(channel.consume(ARCHIVE, inactivity_timeout=30), depth)
            bodies = [body for _, _, body in itertools.takewhile(lambda delivery: delivery[0], deliveries)]
        missing = set(self.confirmed) - set(bodies)
        assert not missing, f"{len(missing)} confirmed messages are not in the archive of {self.vhost}"
        assert len(set(bodies)) == len(bodies) and set(bodies) <= self._sent, "the archive has messages too many"

    def _in_vhost(self, parameters: pika.ConnectionParameters) -> pika.ConnectionParameters:
        parameters = copy.copy(parameters)
        parameters.virtual_host = self.vhost
        return parameters

    def _wait_delivered(self) -> None:
        owed, seen = set(self.confirmed[:]), 0

        def none_owed() -> bool:
            nonlocal seen
            new = self._deliveries[seen:]
            seen += len(new)
            owed.difference_update(body for body, _ in new)
            return not owed

        wait_until(none_owed, f"the delivery of all confirmed messages in {self.vhost}", 60)

    def _start(self, role: Callable[[BlockingChannel], None], wanted: Callable[[], bool]) -> threading.Thread:
        def reconnect_until_done() -> None:
            while wanted():
                with contextlib.suppress(*DISCONNECTS), pika.BlockingConnection(self._parameters) as connection:
                    role(connection.channel())
                time.sleep(RECONNECT_S)

        thread = threading.Thread(target=reconnect_until_done, daemon=True)
        thread.start()
        return thread

    def _publish(self, channel: BlockingChannel) -> None:
        channel.confirm_delivery()
        while self._publishing:
            body = f"{self.vhost} {next(self._numbers)}".ljust(200).encode()
            self._sent.add(body)
            channel.basic_publish(EXCHANGE, "", body, PERSISTENT, mandatory=True)
            self.confirmed.append(body)
            self._confirm_times.append(time.monotonic())
            time.sleep(PUBLISH_INTERVAL_S)

    def _consume(self, channel: BlockingChannel) -> None:
        channel.basic_qos(prefetch_count=20)
        for method, _, body in channel.consume(WORK, inactivity_timeout=0.5):
            if not self._consuming:
                return
            if method:
                self._deliveries.append((body, method.redelivered))
                channel.basic_ack(method.delivery_tag)
