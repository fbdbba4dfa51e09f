"""The calls that search a queue, act on chosen messages and pause it, and the answer to a duplicate."""

import pytest

from harness.grpc_client import ROUTED, UNROUTABLE, Code, Stream, ack_ids, bodies, fails, pb, table
from harness.queue_steps import HOUR_MS, browse, declare, dies_into, discard, publish_delayed, waiting


def ids(api, queue, **fields):
    return [message.id for message in browse(api, queue, **fields)]


def test_a_search_finds_messages_by_text_header_and_id(api, other, jobs):
    api.publish(jobs, b"order 1", b"refund 1", headers=table({"shop": 7}))
    api.publish(jobs, b"order 2", headers=table({"shop": 8}))
    assert waiting(other, jobs, page_size=1, filter={"contains": b"order"}) == [b"order 1", b"order 2"]
    in_shop = {"headers": [{"name": "shop", "value": b"7"}]}
    assert waiting(other, jobs, filter=in_shop | {"contains": b"order"}) == [b"order 1"]
    assert waiting(other, jobs, filter={"ids": ids(api, jobs)[1:2]}) == [b"refund 1"]
    assert other.BrowseQueue(name=jobs, filter={"contains": b"nothing"}).examined == 3


def test_a_held_message_shows_its_holder_and_can_be_taken_back_or_deleted(api, other, jobs):
    api.publish(jobs, b"poison")
    other.metadata = [*other.metadata, ("client-name", "worker 1")]
    worker = other.consume(jobs)
    worker.send(nack={"ack_ids": ack_ids(worker.take(1))})
    worker.take(1)
    [held] = browse(api, jobs, unacked=True)
    assert (held.message.body, held.deliveries, held.holder.client_name) == (b"poison", 2, "worker 1")
    assert api.GetMessage(name=jobs, id=held.id) == held
    returned = api.GetQueue(name=jobs).most_returned
    assert (returned.id, returned.returns) == (held.id, 1)

    assert api.PauseQueue(name=jobs).paused
    assert api.TakeBackMessages(name=jobs, ids=[held.id]).done == [held.id]
    api.wait_queue(jobs, ready=1, unacked=0, consumers=1)
    again = api.TakeBackMessages(name=jobs, ids=[held.id])
    assert (again.left, bool(again.reason)) == ([held.id], True)
    assert not api.ResumeQueue(name=jobs).paused
    assert bodies(worker.take(1)) == [b"poison"]

    assert api.DeleteMessages(name=jobs, ids=[held.id]).done == [held.id]
    assert api.DeleteMessages(name=jobs, ids=[held.id]).missing == [held.id]
    with fails(Code.NOT_FOUND, f"no message {held.id}"):
        api.GetMessage(name=jobs, id=held.id)


def test_a_keys_holder_has_a_client_name_only_for_those_who_may_see_its_connection(api, other, grpc_as, member):
    keyed = declare(api, "keyed", key_header="tenant")
    api.publish(keyed, b"held", headers=table({"tenant": "a"}))
    other.metadata = [*other.metadata, ("client-name", "worker 1")]
    worker = other.consume(keyed)
    worker.take(1)
    assert bodies(api.BrowseQueueKey(name=keyed, key="a", unacked=True).messages) == [b"held"]
    for caller, name in [(api, "worker 1"), (grpc_as(*member()), "")]:
        assert [one.client_name for one in caller.ListQueueKeys(name=keyed, key="a").keys[0].holders] == [name]


def test_dead_letters_are_counted_by_origin_and_chosen_ones_go_back(api):
    dead = declare(api, "dead")
    orders, mails = (declare(api, name, **dies_into(dead)) for name in ["orders", "mails"])
    api.publish(orders, b"a", b"b")
    discard(api, orders, 2)
    api.publish(mails, b"c")
    api.TakeBackMessages(name=mails, ids=ids(api, mails), dead_letter=True)
    api.wait_queue(dead, ready=3)
    groups = [(group.queue, group.reason, group.messages) for group in api.CountDeadLetters(name=dead).groups]
    assert groups == [(orders, "rejected", 2), (mails, "rejected", 1)]
    api.MoveMessages(name=dead, ids=ids(api, dead, filter={"death_queue": mails, "death_reason": "rejected"}))
    api.MoveMessages(name=dead, ids=ids(api, dead)[:1], destination=mails)
    assert (waiting(api, mails), waiting(api, dead)) == ([b"c", b"a"], [b"b"])


def test_an_export_loads_again_also_if_a_message_is_larger_than_other_requests_may_be(api, other, jobs):
    api.publish(jobs, b"small", b"\xff" * (5 << 20), headers=table({"shop": 7}))
    copy = declare(api, "copy")
    first = api.ExportMessages(name=jobs, page_size=1)
    second = api.ExportMessages(name=jobs, page_token=first.next_page_token)
    assert (first.messages, second.messages, second.next_page_token) == (1, 1, "")
    assert other.LoadMessages(name=copy, lines=first.lines + second.lines) == pb.LoadMessagesResponse(loaded=2)
    assert [one.message.body for one in browse(api, copy)] == waiting(api, jobs)
    with fails(Code.INVALID_ARGUMENT, "line 8"):
        api.LoadMessages(name=copy, lines=first.lines + b"{broken\n", first_line=7)
    assert api.counts(copy) == (2, 0)
    full = declare(api, "full", max_length=1, overflow="reject-publish")
    assert api.LoadMessages(name=full, lines=first.lines * 2).refused_lines == [2]
    publish_delayed(api, jobs, HOUR_MS, b"later")
    assert api.ExportMessages(name=jobs, delayed=True).messages == 1


def test_a_bad_request_about_messages_names_its_fault(api, jobs):
    for phrase, rpc, fields in [
        ("ids: is required", "DeleteMessages", {}),
        ("10000", "DeleteMessages", {"ids": range(10_001)}),
        ("unacked", "BrowseQueue", {"unacked": True, "delayed": True}),
        ("contains", "BrowseQueue", {"filter": {"contains": b"x" * 4097}}),
        ("death_reason", "CountDeadLetters", {"filter": {"death_reason": "bored"}}),
        ("page_token", "ExportMessages", {"page_token": "?"}),
    ]:
        with fails(Code.INVALID_ARGUMENT, phrase):
            api.call(rpc, name=jobs, **fields)


@pytest.mark.parametrize("rpc", ["Publish", "PublishStream"])
def test_a_duplicate_is_routed_and_marked(api, rpc):
    once = declare(api, "once", deduplication_window=HOUR_MS)
    sent = [(once, "1"), (once, "1"), (once, "2"), ("nowhere", "1")]
    messages = [pb.Message(routing_key=key, properties={"message_id": given}) for key, given in sent]
    if rpc == "Publish":
        response = api.Publish(messages=messages)
    else:
        stream = Stream(api, rpc)
        stream.send(messages=messages)
        response = next(stream.responses)
    results = [(result.outcome, result.duplicate) for result in response.results]
    assert results == [(ROUTED, False), (ROUTED, True), (ROUTED, False), (UNROUTABLE, False)]
