"""Consumer priorities, exclusive and single active consumers, cancellation, settlement and recovery."""

from collections.abc import Callable

import pytest
from pika import spec

from harness.amqp_client import QUORUM, Client, bodies
from harness.amqp_socket import RawSocket

SINGLE_ACTIVE = {"x-single-active-consumer": True}


def test_a_negative_priority_ranks_below_a_consumer_with_none(client: Client, peer: Client, queue: str) -> None:
    client.consume(queue, arguments={"x-priority": -1})
    peer.consume(queue, prefetch=2)
    client.publish_each(queue, "abc")
    preferred = [peer.receive(), peer.receive()]
    assert (bodies(preferred), client.receive().body) == (["a", "b"], "c")
    peer.ack(preferred[1], multiple=True)
    peer.counts(queue)
    client.publish(queue, "d")
    assert peer.receive().body == "d"


def test_consumers_of_the_top_priority_take_turns(client: Client, peer: Client, queue: str) -> None:
    peer.consume(queue)
    top = [peer.consume(queue, arguments={"x-priority": 3}) for _ in range(2)]
    client.publish_each(queue, "abcd")
    assert sorted(peer.receive().method.consumer_tag for _ in range(4)) == sorted(top * 2)


def test_an_exclusive_consumer_blocks_other_consumers_only_until_it_is_cancelled(
    client: Client, peer: Client, queue: str
) -> None:
    tag = peer.consume(queue, exclusive=True)
    early = client.sibling()
    with early.refused(403, "in exclusive use"):
        early.consume(queue)
    peer.channel.basic_cancel(tag)
    client.consume(queue, exclusive=True)


@pytest.mark.parametrize("guard", ["exclusive", "single active"])
def test_get_is_not_kept_out_by_a_sole_consumer(client: Client, peer: Client, guard: str) -> None:
    queue = client.queue(SINGLE_ACTIVE if guard == "single active" else None)
    client.publish_each(queue, "ab")
    peer.consume(queue, prefetch=1, exclusive=guard == "exclusive")
    assert (peer.receive().body, client.fetch(queue).body) == ("a", "b")


def test_a_single_active_queue_refuses_an_exclusive_consumer(client: Client) -> None:
    with client.refused(403, "in exclusive use"):
        client.consume(client.queue(SINGLE_ACTIVE), exclusive=True)


def test_waiting_consumers_are_counted(client: Client, peer: Client) -> None:
    queue = client.queue(SINGLE_ACTIVE)
    client.consume(queue)
    peer.consume(queue)
    assert client.counts(queue).consumer_count == 2


def test_a_cancelled_active_consumer_hands_over_while_it_still_holds_messages(client: Client, peer: Client) -> None:
    queue = client.queue(SINGLE_ACTIVE)
    tag = client.consume(queue, prefetch=1)
    peer.consume(queue)
    client.publish_each(queue, "ab")
    assert client.receive().body == "a"
    client.channel.basic_cancel(tag)
    assert bodies(peer.receive_exactly(1)) == ["b"]


def test_the_successor_of_a_lost_active_consumer_inherits_its_unacked_messages(client: Client, peer: Client) -> None:
    queue = client.queue(SINGLE_ACTIVE)
    peer.consume(queue, prefetch=1)
    client.consume(queue)
    client.publish_each(queue, "ab")
    peer.receive()
    peer.connection.close()
    assert {m.body: m.method.redelivered for m in client.receive_exactly(2)} == {"a": True, "b": False}


def test_a_higher_priority_becomes_active_once_the_active_consumer_has_settled(client: Client, peer: Client) -> None:
    queue = client.queue(QUORUM | SINGLE_ACTIVE)
    client.consume(queue)
    client.publish(queue, "a")
    held = client.receive()
    peer.consume(queue, arguments={"x-priority": 1})
    client.publish(queue, "b")
    peer.expect_silence()
    client.ack(held)
    assert peer.receive().body == "b"


def test_deleting_a_queue_notifies_active_and_waiting_consumers(client: Client, peer: Client) -> None:
    queue, notices = client.queue(SINGLE_ACTIVE), []
    peer.channel.add_on_cancel_callback(lambda frame: notices.append(frame.method.consumer_tag))
    tags = [peer.consume(queue), peer.consume(queue)]
    client.channel.queue_delete(queue)
    peer.pump_until(lambda: len(notices) == 2, "both consumers are cancelled")
    assert sorted(notices) == sorted(tags)


def test_a_tag_is_free_again_after_the_broker_cancels_it(client: Client, queue: str, raw: RawSocket) -> None:
    raw.call(spec.Basic.Consume(queue=queue, consumer_tag="tag"), spec.Basic.ConsumeOk)
    client.channel.queue_delete(queue)
    notice = raw.expect(spec.Basic.Cancel)
    assert (notice.consumer_tag, notice.nowait) == ("tag", True)
    raw.call(spec.Basic.Consume(queue=client.queue(), consumer_tag="tag"), spec.Basic.ConsumeOk)


def test_channels_of_one_connection_may_use_the_same_tag_on_one_queue(client: Client, queue: str) -> None:
    leaver = client.sibling()
    client.consume(queue, consumer_tag="tag")
    leaver.channel.basic_cancel(leaver.consume(queue, consumer_tag="tag"))
    client.publish(queue, "still here")
    assert client.receive().body == "still here"


def test_recover_is_answered_before_the_redeliveries_and_retires_the_old_tags(
    client: Client, queue: str, raw: RawSocket
) -> None:
    client.publish(queue)
    raw.call(spec.Basic.Consume(queue=queue), spec.Basic.ConsumeOk)
    raw.expect(spec.Basic.Deliver)
    raw.call(spec.Basic.Recover(requeue=True), spec.Basic.RecoverOk)
    assert raw.expect(spec.Basic.Deliver).delivery_tag == 2
    assert "unknown delivery tag 1" in raw.call(spec.Basic.Ack(1), spec.Channel.Close).reply_text


def test_recover_async_redelivers_without_an_answer(client: Client, queue: str, raw: RawSocket) -> None:
    client.publish(queue)
    raw.call(spec.Basic.Consume(queue=queue), spec.Basic.ConsumeOk)
    raw.expect(spec.Basic.Deliver)
    assert raw.call(spec.Basic.RecoverAsync(requeue=True), spec.Basic.Deliver).redelivered
    raw.call(spec.Basic.Qos(), spec.Basic.QosOk)


def test_tag_zero_means_everything_only_with_multiple(client: Client) -> None:
    client.channel.basic_ack(0, multiple=True)
    client.sync()
    with client.refused(406, "unknown delivery tag 0"):
        client.channel.basic_ack(0)


def test_a_multiple_ack_must_name_a_tag_that_is_still_outstanding(client: Client, queue: str) -> None:
    client.publish_each(queue, "ab")
    client.fetch(queue)
    second = client.fetch(queue)
    client.ack(second)
    with client.refused(406, "unknown delivery tag 2"):
        client.ack(second, multiple=True)


def test_a_channel_sees_its_own_publishes_and_requeues_without_waiting(
    connect: Callable[..., Client], queue: str
) -> None:
    hasty = connect(confirms=False)
    hasty.publish_each(queue, "abc")
    for _ in range(2):
        assert hasty.get(queue)
    hasty.channel.basic_nack(0, multiple=True, requeue=True)
    assert hasty.drain(queue) == ["a", "b", "c"]


def test_a_closed_channels_messages_are_back_as_soon_as_the_close_is_answered(client: Client, queue: str) -> None:
    client.publish_each(queue, "ab")
    for _ in range(5):
        holder = client.sibling()
        message = holder.get(queue)
        assert message
        assert (message.body, message.method.message_count) == ("a", 1)
        holder.channel.close()
