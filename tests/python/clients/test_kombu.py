"""kombu, under Celery, raises its prefetch for each countdown task that it holds, and expects that to count."""

import contextlib
import uuid

import kombu

from harness.cluster import wait_until


def test_raising_the_prefetch_reaches_a_consumer_that_is_running(amqp_urls):
    queue, held = kombu.Queue(f"kombu-{uuid.uuid4()}", exclusive=True), []
    with kombu.Connection(amqp_urls[0]) as connection:
        assert connection.qos_semantics_matches_spec

        def holds(count):
            # The delivery may have been read already, during a call.
            with contextlib.suppress(TimeoutError):
                connection.drain_events(timeout=0.05)
            return len(held) == count or None

        with connection.Consumer(queue, on_message=held.append, prefetch_count=1) as consumer:
            for _ in range(3):
                connection.Producer().publish("task", routing_key=queue.name)
            wait_until(lambda: holds(1), "the first delivery")
            consumer.qos(prefetch_count=2)
            wait_until(lambda: holds(2), "the second delivery")
            assert queue(consumer.channel).queue_declare(passive=True).message_count == 1
