"""The AMQP side of tests that cross from one front to the other."""

import contextlib

import pika
import pytest
from pika.exceptions import AMQPError, ChannelClosedByBroker, ConnectionClosedByBroker

from harness.cluster import wait_until


@contextlib.contextmanager
def amqp_channel(node, user="guest", password="guest", vhost="/", port=None, tls=None, name=None):
    """A channel whose publishes wait for their confirms. `tls` is an `ssl.SSLContext`, and `name` the client's own."""
    options = {"ssl_options": pika.SSLOptions(tls, node.host)} if tls else {}
    properties = {"connection_name": name} if name else None
    login = pika.PlainCredentials(user, password)
    connection = pika.BlockingConnection(
        pika.ConnectionParameters(
            node.host, port or node.ports.amqp, vhost, login, client_properties=properties, **options
        )
    )
    try:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel
    finally:
        with contextlib.suppress(AMQPError):
            connection.close()


def round_trip(channel, body=b"there and back"):
    """Whether a message comes back whole from a queue of the channel's own."""
    queue = channel.queue_declare("", exclusive=True).method.queue
    channel.basic_publish("", queue, body)
    return channel.basic_get(queue, auto_ack=True)[2] == body


@contextlib.contextmanager
def channel_closes(reply_code, phrase=""):
    with pytest.raises(ChannelClosedByBroker) as caught:
        yield
    assert caught.value.reply_code == reply_code, caught.value
    assert phrase in caught.value.reply_text


def closing_code(channel):
    """Waits for the broker to close the channel's connection."""
    with pytest.raises(ConnectionClosedByBroker) as caught:
        wait_until(channel.connection.process_data_events, "the broker to close the connection")
    return caught.value.reply_code
