"""The `Diagnostics` service, and the counts that `Admin` gives."""

import pytest

from harness.amqp_channels import amqp_channel, closing_code
from harness.cluster import wait_until
from harness.grpc_client import Code, ack_ids, fails, seconds


def listed(api, what, **fields):
    return [item for batch in api.call(f"List{what.title()}", **fields) for item in getattr(batch, what)]


def named(api, name, key="client-name"):
    api.metadata = [*api.metadata, (key, name)]
    return api


@pytest.fixture
def till(stack, next_node, vhost, jobs):
    """An AMQP client that has published three jobs."""
    channel = stack.enter_context(amqp_channel(next_node(), vhost=vhost, name=f"Till of {vhost}"))
    for body in [b"a", b"b", b"c"]:
        channel.basic_publish("", jobs, body)
    return channel


@pytest.fixture
def worker(api, grpc_as, till):
    """A gRPC consumer that has acked one of those, and holds two."""
    stream = named(grpc_as(), "worker 1").consume("jobs")
    stream.send(ack={"ack_ids": ack_ids(stream.take(3))[:1]})
    api.wait_queue("jobs", unacked=2)
    return stream


def test_connections_and_channels_have_their_clients_names_and_counts(api, worker):
    shown = {one.client_name: one for one in listed(api, "connections")}
    till, consumer = shown.pop(f"Till of {api.vhost}"), shown.pop("worker 1")
    assert not shown
    assert (till.protocol, till.user, till.traffic.published) == ("AMQP 0-9-1", "guest", 3)
    assert (consumer.protocol, consumer.traffic.delivered, consumer.traffic.acked) == ("gRPC", 3, 1)
    [channel] = listed(api, "channels", connection=till.name)
    assert (channel.number, channel.confirm, channel.traffic.published) == (1, True, 3)
    assert [one.unacked for one in listed(api, "channels", search="WORKER")] == [2]
    assert [one.name for one in listed(api, "connections", search="till OF")] == [till.name]
    assert till.name in [one.name for one in listed(api, "connections", vhost="nowhere", all_vhosts=True)]
    assert listed(api, "connections", search="nobody") == []


def test_a_consumer_shows_what_it_holds_and_its_connection_its_queues(api, worker):
    [consumer] = listed(api, "consumers", queue="jobs")
    assert (consumer.connection.client_name, consumer.unacked, consumer.traffic.acked) == ("worker 1", 2, 1)
    assert consumer.HasField("oldest_unacked_age")
    assert consumer.HasField("last_settle_time")
    for narrowed in [{"search": "worker"}, {"queue": "jobs", "search": "1"}, {"connection": consumer.connection.name}]:
        assert [one.tag for one in listed(api, "consumers", **narrowed)] == [consumer.tag]
    assert listed(api, "consumers", queue="jobs", search="nobody") == []
    shown = api.GetConnection(name=consumer.connection.name)
    assert [(use.queue, use.consumers, use.unacked) for use in shown.queues] == [("jobs", 1, 2)]
    assert (shown.total_queues, shown.client_properties["connection_name"].string_value) == (1, "worker 1")


def test_a_list_longer_than_a_batch_is_whole(api, amqp, jobs):
    tags = {amqp.basic_consume(jobs, print) for _ in range(501)}
    batches = api.ListConsumers()
    assert len(batches) == 2
    assert {consumer.tag for batch in batches for consumer in batch.consumers} == tags


def test_a_clients_name_may_be_utf8_and_has_a_limit(api, grpc_as, jobs):
    stream = named(grpc_as(), "Kassa Örebro".encode(), "client-name-bin").consume(jobs)
    wait_until(lambda: [one.client_name for one in listed(api, "connections")] == ["Kassa Örebro"], "the name")
    stream.end()
    with fails(Code.INVALID_ARGUMENT, "client-name", "255"):
        named(grpc_as(), "n" * 256).consume(jobs).take(1)
    with fails(Code.INVALID_ARGUMENT, "UTF-8"):
        named(grpc_as(), b"\xff", "client-name-bin").consume(jobs).take(1)


def test_another_user_sees_neither_connections_nor_client_names(grpc_as, member, worker):
    peer = grpc_as(*member())
    assert listed(peer, "connections") == []
    [consumer] = listed(peer, "consumers")
    assert (consumer.connection.user, consumer.connection.client_name) == ("guest", "")
    assert [message.holder.client_name for message in peer.BrowseQueue(name="jobs", unacked=True).messages] == ["", ""]
    assert [(one.client_name, one.published) for one in peer.GetTopPublishers(name="jobs").publishers] == [("", 3)]
    assert peer.CloseConnections(names=[consumer.connection.name]).closed == 0
    overview = peer.GetOverview()
    assert (overview.queues, overview.unacked, overview.consumers, overview.traffic.published) == (1, 2, 1, 3)


def test_closing_tells_the_client_why_and_names_what_was_not_there(api, till, worker):
    names = {one.protocol: one.name for one in listed(api, "connections")}
    closed = api.CloseConnections(names=[*names.values(), "gone"], reason="it is stuck")
    assert (closed.closed, closed.missing) == (2, ["gone"])
    with fails(Code.UNAVAILABLE, "it is stuck"):
        worker.take(1)
    assert closing_code(till) == 320
    api.wait_queue("jobs", ready=2)


def test_a_user_may_close_all_of_their_own_connections(api, amqp, amqp_as, grpc_as, member):
    login = member()
    own = amqp_as(*login)
    assert grpc_as(*login).CloseConnections(user=login[0]).closed == 1
    assert closing_code(own) == 320
    assert [one.user for one in listed(api, "connections")] == ["guest"]


def test_queues_and_exchanges_give_their_traffic_when_asked(api, till):
    assert not api.GetQueue(name="jobs").HasField("traffic")
    assert api.GetQueue(name="jobs", with_traffic=True).traffic.published == 3
    assert [queue.traffic.published for queue in api.ListQueues(with_traffic=True).queues] == [3]
    [publisher] = api.GetTopPublishers(name="jobs").publishers
    assert (publisher.client_name, publisher.published) == (f"Till of {api.vhost}", 3)
    assert api.GetConnection(name=publisher.connection).connection.HasField("socket")

    def traffic():
        api.publish("lost", b"", exchange="amq.direct")
        return next(one.traffic for one in api.ListExchanges(with_traffic=True).exchanges if one.name == "amq.direct")

    first = traffic()
    assert (first.publish_in, first.publish_out, first.unroutable, first.last_unroutable_key) == (1, 0, 1, "lost")
    wait_until(lambda: traffic().unroutable_rate > 0, "a rate")


def test_each_kind_of_object_has_a_history(api, grpc_as, member, till):
    [connection] = listed(api, "connections")
    on_connection = {"connection": connection.name}
    subjects = [{}, {"queue": "jobs"}, {"exchange": ""}, on_connection, on_connection | {"channel": 1}]
    for caller, subject in [*((api, subject) for subject in subjects), (grpc_as(*member()), {"overview": {}})]:

        def latest(caller=caller, subject=subject):
            samples = caller.GetHistory(age=seconds(60), interval=seconds(1), **subject).samples
            return [sample.published for sample in samples[:1]]

        wait_until(lambda latest=latest: latest() == [3], f"the history of {subject}")


def test_a_finding_names_its_subject_and_ends_with_its_cause(api, other, jobs):
    api.publish(jobs, b"waits")
    api.PauseQueue(name=jobs)
    [finding] = wait_until(lambda: [one for one in other.Diagnose().findings if one.kind == "paused_queue"], "it")
    assert (finding.vhost, finding.queue, finding.HasField("connection")) == (api.vhost, jobs, False)
    assert jobs in finding.summary
    assert "resume" in finding.advice
    api.ResumeQueue(name=jobs)
    wait_until(lambda: all(one.kind != "paused_queue" for one in other.Diagnose().findings), "it to end")


def test_a_bad_request_names_its_fault(api, jobs):
    for code, phrase, rpc, fields in [
        (Code.NOT_FOUND, "no connection 'gone'", "GetConnection", {"name": "gone"}),
        (Code.NOT_FOUND, "gone", "ListConsumers", {"queue": "gone"}),
        (Code.NOT_FOUND, "gone", "GetTopPublishers", {"name": "gone"}),
        (Code.NOT_FOUND, "gone", "GetHistory", {"queue": "gone"}),
        (Code.INVALID_ARGUMENT, "all_vhosts", "ListConsumers", {"queue": jobs, "all_vhosts": True}),
        (Code.INVALID_ARGUMENT, "search", "ListConnections", {"search": "s" * 256}),
        (Code.INVALID_ARGUMENT, "names", "CloseConnections", {}),
        (Code.INVALID_ARGUMENT, "names", "CloseConnections", {"names": ["a"], "user": "guest"}),
        (Code.INVALID_ARGUMENT, "10000", "CloseConnections", {"names": ["a"] * 10_001}),
        (Code.INVALID_ARGUMENT, "channel", "GetHistory", {"channel": 1}),
        (Code.INVALID_ARGUMENT, "age", "GetHistory", {"age": seconds(-1)}),
        (Code.INVALID_ARGUMENT, "interval", "GetHistory", {"interval": seconds(0.5)}),
        (Code.INVALID_ARGUMENT, "1000 times", "GetHistory", {"age": seconds(3600), "interval": seconds(1)}),
    ]:
        with fails(code, phrase):
            api.call(rpc, **fields)
