"""`Pull`, its leases, and the calls that settle them."""

import pytest

from harness.grpc_client import Code, ack_ids, bodies, fails, seconds, table

LONG, SHORT = seconds(600), seconds(0.2)
SETTLING = ["Ack", "Nack", "Extend"]


def test_a_pull_takes_one_message_unless_it_asks_for_more(api, jobs):
    api.publish(jobs, b"1", b"2", b"3", b"4")
    assert bodies(api.Pull(queue=jobs).deliveries) == [b"1"]
    assert bodies(api.Pull(queue=jobs, max_messages=2).deliveries) == [b"2", b"3"]
    assert api.counts(jobs) == (1, 3)


@pytest.mark.parametrize("wait", [None, SHORT], ids=["no_wait", "wait"])
def test_a_pull_from_an_empty_queue_ends_with_nothing(api, jobs, wait):
    assert not api.Pull(queue=jobs, wait=wait).deliveries
    assert api.GetQueue(name=jobs).consumers == 0


def test_a_long_poll_ends_with_the_first_message_that_comes(api, other, jobs):
    poll = api.begin("Pull", queue=jobs, max_messages=10, wait=seconds(300))
    other.wait_queue(jobs, consumers=1)
    assert not poll.done()
    other.publish(jobs, b"late")
    assert bodies(poll.result().deliveries) == [b"late"]


def test_a_long_poll_ends_when_its_queue_is_deleted(api, other, jobs):
    poll = api.begin("Pull", queue=jobs, wait=seconds(300))
    other.wait_queue(jobs, consumers=1)
    other.DeleteQueue(name=jobs)
    with fails(Code.NOT_FOUND, jobs):
        poll.result()


def test_pulling_does_not_delete_an_auto_delete_queue(api):
    api.DeclareQueue(name="brief", auto_delete=True)
    api.publish("brief", b"1", b"2")
    api.pull("brief")
    assert api.counts("brief") == (1, 1)


def test_a_response_stays_within_what_clients_take_by_default(api, jobs):
    api.publish(jobs, *[bytes(512 << 10)] * 10)
    response = api.Pull(queue=jobs, max_messages=10)
    assert 512 << 10 < response.ByteSize() < 4 << 20
    assert api.counts(jobs) == (10 - len(response.deliveries), len(response.deliveries))


def test_an_expired_lease_requeues_its_message(api, other, jobs):
    api.publish(jobs, b"slow")
    [first] = api.pull(jobs, lease=SHORT)
    [second] = other.pull(jobs)
    assert [(each.redelivered, each.attempt) for each in (first, second)] == [(False, 1), (True, 2)]
    assert second.message.body == b"slow"


def test_extending_keeps_a_message_past_its_first_lease(api, other, jobs):
    api.publish(jobs, b"extended", b"left to expire")
    extended, _ = api.Pull(queue=jobs, max_messages=2, lease=seconds(3)).deliveries
    assert not other.Extend(ack_ids=[extended.ack_id], lease=LONG).stale_ack_ids
    assert bodies(api.pull(jobs)) == [b"left to expire"]
    assert not other.Ack(ack_ids=[extended.ack_id]).stale_ack_ids


def test_a_new_lease_counts_from_now_and_so_may_be_shorter(api, other, jobs):
    api.publish(jobs, b"job")
    other.Extend(ack_ids=ack_ids(api.pull(jobs, lease=LONG)), lease=SHORT)
    assert api.pull(jobs)[0].attempt == 2


def test_a_nack_returns_a_message_to_its_place(api, other, jobs):
    api.publish(jobs, b"1", b"2")
    assert not other.Nack(ack_ids=ack_ids(api.pull(jobs))).stale_ack_ids
    assert [(each.message.body, each.redelivered) for each in api.pull(jobs, 2)] == [(b"1", True), (b"2", False)]


def test_a_nack_with_discard_dead_letters(api, other, jobs):
    api.DeclareQueue(name="risky", arguments=table({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": jobs}))
    api.publish("risky", b"poison")
    other.Nack(ack_ids=ack_ids(api.pull("risky")), discard=True)
    [dead] = api.pull(jobs)
    assert dead.message.body == b"poison"
    assert dead.message.properties.headers["x-first-death-reason"].string_value == "rejected"
    assert api.counts("risky") == (0, 0)


@pytest.mark.parametrize("rpc", SETTLING)
def test_a_stale_ack_id_never_touches_a_later_delivery(api, other, jobs, rpc):
    api.publish(jobs, b"job")
    stale = ack_ids(api.pull(jobs, lease=SHORT))
    fresh = ack_ids(api.pull(jobs, lease=LONG))
    assert other.call(rpc, ack_ids=stale).stale_ack_ids == stale
    assert api.counts(jobs) == (0, 1)
    assert not other.Ack(ack_ids=fresh).stale_ack_ids


def test_an_ack_id_of_a_deleted_queue_is_stale_for_its_namesake(api, jobs):
    api.publish(jobs, b"old")
    stale = ack_ids(api.pull(jobs))
    api.DeleteQueue(name=jobs)
    api.DeclareQueue(name=jobs)
    api.publish(jobs, b"new")
    api.pull(jobs)
    assert api.Ack(ack_ids=stale).stale_ack_ids == stale
    assert api.counts(jobs) == (0, 1)


def test_one_ack_settles_several_pulls_and_names_only_the_stale_ids(api, other, jobs):
    api.publish(jobs, b"1", b"2", b"3", b"4")
    ids = ack_ids(api.pull(jobs, 2) + other.pull(jobs, 2))
    api.Ack(ack_ids=ids[1:3])
    assert other.Ack(ack_ids=ids).stale_ack_ids == ids[1:3]
    assert api.counts(jobs) == (0, 0)


@pytest.mark.parametrize("rpc", SETTLING)
def test_an_ack_id_is_no_way_round_permissions(api, grpc_as, member, jobs, rpc):
    api.DeclareQueue(name="own")
    api.publish("own", b"allowed")
    api.publish(jobs, b"forbidden")
    ids = ack_ids(api.pull("own") + api.pull(jobs))
    with fails(Code.PERMISSION_DENIED, jobs):
        grpc_as(*member(read="^own$")).call(rpc, ack_ids=ids)
    assert api.counts("own") == api.counts(jobs) == (0, 1)


@pytest.mark.parametrize("rpc", SETTLING)
def test_an_ack_id_is_stale_in_another_virtual_host(api, grpc_as, new_vhost, jobs, rpc):
    elsewhere = grpc_as(vhost=new_vhost())
    elsewhere.DeclareQueue(name=jobs)
    api.publish(jobs, b"job")
    ids = ack_ids(api.pull(jobs))
    assert elsewhere.call(rpc, ack_ids=ids).stale_ack_ids == ids
    assert api.counts(jobs) == (0, 1)


def test_a_cancelled_pull_takes_nothing(api, other, jobs):
    poll = api.begin("Pull", queue=jobs, wait=seconds(300), lease=LONG)
    other.wait_queue(jobs, consumers=1)
    assert poll.cancel()
    other.wait_queue(jobs, consumers=0)
    other.publish(jobs, b"job")
    assert other.pull(jobs)[0].attempt == 1


def test_a_pull_whose_deadline_passes_takes_nothing(api, other, jobs):
    # The node's timer races the client's, and the code must not depend on which wins.
    for _ in range(20):
        with fails(Code.DEADLINE_EXCEEDED):
            api.Pull(queue=jobs, wait=seconds(300), lease=LONG, timeout_s=0.05)
    other.wait_queue(jobs, consumers=0)
    other.publish(jobs, b"job")
    assert other.pull(jobs)[0].attempt == 1


def test_pulls_that_are_cancelled_as_their_messages_come_lose_none(api, other, jobs):
    sent = [b"%d" % number for number in range(20)]
    for body in sent:
        poll = api.begin("Pull", queue=jobs, wait=seconds(300), lease=SHORT)
        other.publish(jobs, body)
        poll.cancel()
    other.wait_queue(jobs, ready=len(sent), consumers=0)
    assert sorted(bodies(other.pull(jobs, len(sent)))) == sorted(sent)
