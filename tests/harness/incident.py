"""A shop's quiet clients, and four things that go wrong among them: a flood, a stuck worker, a loop and dead letters.

Each client has a named connection and a thread. All keep to a rate, and stop with the shop or by themselves.
"""

import contextlib
import itertools
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pika

from harness.amqp_channels import amqp_channel
from harness.cluster import TIMEOUT_S

FLOOD_PER_S = 100
REJECTED = 280
EXPIRED = 20
POISON = b'{"to":"nobody@","template":"welcome","customer":9007199254740993}'
# In one of the dead letters, far from the first page.
NEEDLE = "INV-0217"

_TICK_S = 0.1
_JSON = pika.BasicProperties(content_type="application/json", delivery_mode=2)


class Shop(contextlib.AbstractContextManager):
    def __init__(self, nodes, lifetime_s=300):
        self._nodes = itertools.cycle(nodes)
        self._deadline = time.monotonic() + lifetime_s
        self._threads = ThreadPoolExecutor(max_workers=16)
        self._clients = []
        self._closing = threading.Event()
        self._incident = threading.Event()

    def __exit__(self, *_):
        self._closing.set()
        for client in self._clients:
            client.result(TIMEOUT_S)
        self._threads.shutdown()

    def open(self):
        """Starts the honest traffic."""
        dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed"}
        with amqp_channel(next(self._nodes)) as channel:
            for queue in ("orders", "thumbnails", "emails", "failed"):
                channel.queue_declare(queue, durable=True)
            channel.queue_declare("payments", durable=True, arguments=dead_letters)
            channel.queue_declare("reminders", durable=True, arguments=dead_letters | {"x-message-ttl": 0})
        self._work("fulfilment", "orders", prefetch=1, job_s=0.1)
        self._work("thumbnailer-1", "thumbnails")
        self._work("thumbnailer-2", "thumbnails", hangs=self._incident)
        self._work("mailer", "emails")
        self._work("billing", "payments", prefetch=50)
        self._publish("checkout", "orders", per_s=2)
        self._publish("uploads", "thumbnails", per_s=6)
        self._publish("signup", "emails", per_s=1)
        self._publish("invoicing", "payments", per_s=1)

    def go_wrong(self):
        self._incident.set()
        self._publish("bulk-import", "orders", per_s=FLOOD_PER_S)
        with self._connect("month-end") as connection:
            channel = connection.channel()
            channel.basic_publish("", "emails", POISON, _JSON)
            for number in range(REJECTED):
                channel.basic_publish("", "payments", _body(invoice=f"INV-{number:04}", card="declined"), _JSON)
            for number in range(EXPIRED):
                channel.basic_publish("", "reminders", _body(reminder=number), _JSON)

    def _connect(self, name):
        node = next(self._nodes)
        parameters = pika.ConnectionParameters(node.host, node.ports.amqp, client_properties={"connection_name": name})
        return pika.BlockingConnection(parameters)

    def _run(self, connection, each_tick=lambda: None):
        def run():
            with connection:
                while not self._closing.is_set() and time.monotonic() < self._deadline:
                    each_tick()
                    connection.sleep(_TICK_S)

        self._clients.append(self._threads.submit(run))

    def _publish(self, name, queue, per_s):
        connection = self._connect(name)
        channel = connection.channel()
        began = time.monotonic()
        sent = 0

        def catch_up():
            nonlocal sent
            while sent < (time.monotonic() - began) * per_s:
                channel.basic_publish("", queue, _body(source=name, number=sent), _JSON)
                sent += 1

        self._run(connection, catch_up)

    def _work(self, name, queue, prefetch=5, job_s=0.05, hangs=None):
        connection = self._connect(name)
        channel = connection.channel()

        def finish(tag, body):
            if body == POISON or b"declined" in body:
                channel.basic_reject(tag, requeue=body == POISON)
            else:
                channel.basic_ack(tag)

        def on_message(_channel, delivery, _properties, body):
            if not (hangs and hangs.is_set()):
                connection.call_later(job_s, lambda: finish(delivery.delivery_tag, body))

        channel.basic_qos(prefetch_count=prefetch)
        channel.basic_consume(queue, on_message, consumer_tag=queue)
        self._run(connection)


def _body(**fields):
    return json.dumps(fields, separators=(",", ":")).encode()
