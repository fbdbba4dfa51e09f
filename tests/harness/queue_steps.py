"""Steps that the tests of delays, retries, deduplication and the queue tools share.

Most waits here last minutes and are read from the due times, so that a test is exact and need not sit them out.
"""

import datetime
import time

import pika

from harness.grpc_client import ack_ids, bodies, outcomes, pb, table

MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
MAX_DELAY_MS = 315_360_000_000
MAX_WINDOW_MS = 2_592_000_000
BRIEF_MS = 300


def now_ms():
    return time.time_ns() // 1_000_000


def millis(count):
    return datetime.timedelta(milliseconds=count)


def declare(api, name, **arguments):
    """`max_length=1` stands for the argument `x-max-length`."""
    return api.DeclareQueue(name=name, arguments=table(x(**arguments))).name


def update(api, name, **arguments):
    return api.UpdateQueue(name=name, arguments=table(x(**arguments)))


def set_policy(api, queue, **keys):
    definition = table({key.replace("_", "-"): value for key, value in keys.items()})
    api.PutPolicy(policy={"vhost": api.vhost, "name": queue, "pattern": f"^{queue}$", "definition": definition})


def x(**arguments):
    return {"x-" + key.replace("_", "-"): value for key, value in arguments.items()}


def dies_into(queue):
    return {"dead_letter_exchange": "", "dead_letter_routing_key": queue}


def with_headers(**headers):
    return pika.BasicProperties(headers=x(**headers))


def publish_delayed(api, key, delay_ms, *bodies, **properties):
    messages = [pb.Message(routing_key=key, body=b, delay=millis(delay_ms), properties=properties) for b in bodies]
    return outcomes(api.Publish(messages=messages))


def discard(api, queue, count=1):
    api.Nack(ack_ids=ack_ids(api.pull(queue, count)), discard=True)


def depths(api, queue):
    """Ready, unacked and delayed."""
    shown = api.GetQueue(name=queue)
    return shown.ready, shown.unacked, shown.delayed


def browse(api, queue, page_size=1000, **fields):
    """Yields the messages of every page."""
    token = ""
    while True:
        page = api.BrowseQueue(name=queue, page_size=page_size, page_token=token, **fields)
        yield from page.messages
        if not (token := page.next_page_token):
            return


def waiting(api, queue, **fields):
    return bodies(browse(api, queue, **fields))


def minutes_left(api, queue):
    """Until each delayed message is due."""
    return [round((m.due_time.ToMilliseconds() - now_ms()) / MINUTE_MS) for m in browse(api, queue, delayed=True)]


def redrive(api, queue, **fields):
    """Goes on to the end, and returns how many messages moved, how many were left, and why."""
    calls = [api.RedriveQueue(name=queue, **fields)]
    while token := calls[-1].resume_token:
        calls.append(api.RedriveQueue(name=queue, resume_token=token, **fields))
    return sum(c.moved for c in calls), sum(c.left for c in calls), next((c.reason for c in calls if c.reason), "")


def amqp_deliveries(channel, queue, count, **options):
    """The method, properties and body of the next deliveries to the channel's one consumer."""
    arrivals = channel.consume(queue, inactivity_timeout=20, **options)
    deliveries = [next(arrivals) for _ in range(count)]
    assert all(method for method, _, _ in deliveries), f"fewer than {count} messages came from {queue}"
    return deliveries
