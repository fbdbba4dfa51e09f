"""The `Admin` service, and how what it sets is enforced over AMQP."""

import json
from urllib.parse import quote

import pika
import pytest
from pika.exceptions import ProbableAccessDeniedError, ProbableAuthenticationError

from harness.amqp_channels import channel_closes, closing_code, round_trip
from harness.cluster import wait_until
from harness.grpc_client import ROUTED, RPCS, UNROUTABLE, Code, api_of, bodies, fails, seconds, table


def put_policy(api, name, pattern, definition, **fields):
    policy = {"vhost": api.vhost, "name": name, "pattern": pattern, "definition": table(definition), **fields}
    return api.PutPolicy(policy=policy)


def items_of(page):
    return list(getattr(page, page.DESCRIPTOR.fields[0].name))


def run_shovels(api, queues):
    here = f"amqp:///{quote(api.vhost, safe='')}"
    for name in queues:
        value = json.dumps({"src-uri": here, "src-queue": name, "dest-uri": here, "dest-queue": "moved"})
        api.PutLinkParameter(parameter={"vhost": api.vhost, "component": "shovel", "name": name, "value": value})
    wait_until(lambda: all(link.state == link.STATE_RUNNING for link in api.ListLinks().links), "the shovels to run")


# These give all of their items or the first so many, and have no pages.
UNPAGED = {"ListAuditRecords", "ListQueueKeys", "ListPositions", "ListStreamReaders"}
UNPAGED |= {rpc for rpc, method in RPCS.items() if method.server_streaming}


@pytest.mark.parametrize("rpc", [rpc for rpc in RPCS if rpc.startswith("List") and rpc not in UNPAGED])
def test_the_pages_of_a_list_add_up_to_the_whole(api, member, new_vhost, rpc):
    for name in "edcba":
        api.DeclareQueue(name=name)
        api.CreateBinding(binding={"vhost": api.vhost, "source": "amq.fanout", "queue": name})
        api.PutOperatorPolicy(policy=put_policy(api, name, name, {"max-length": 1}))
        user, _ = member()
        api.PutTopicPermissions(topic_permissions={"vhost": api.vhost, "user": user, "exchange": name})
        api.SetUserLimit(user=user, limit="max-channels", value=1)
        new_vhost()
    if rpc.startswith("ListLink"):
        run_shovels(api, "edcba")
    whole = api.call(rpc, page_size=1000)
    assert len(items_of(whole)) >= 5
    assert not whole.next_page_token

    pages = [api.call(rpc, page_size=2)]
    while token := pages[-1].next_page_token:
        pages.append(api.call(rpc, page_size=2, page_token=token))
    expected = [items_of(whole)[start : start + 2] for start in range(0, len(items_of(whole)), 2)]
    assert [items_of(page) for page in pages] == expected


def test_a_page_has_100_items_by_default_and_its_token_survives_changes_and_nodes(api, other):
    names = [f"queue-{number:03}" for number in range(102)]
    for declared in [api.begin("DeclareQueue", name=name) for name in names]:
        declared.result()
    first = api.ListQueues()
    api.DeleteQueue(name=names[99])
    api.DeleteQueue(name=names[0])
    second = other.ListQueues(page_token=first.next_page_token)
    assert [[queue.name for queue in page.queues] for page in (first, second)] == [names[:100], names[100:]]


def test_a_declaration_must_agree_with_the_one_before_on_either_front(api, amqp):
    declared = api.DeclareQueue(name="jobs", arguments=table({"x-max-length": 5}))
    assert api.DeclareQueue(name="jobs", arguments=table({"x-max-length": 5})) == declared
    amqp.queue_declare("jobs", durable=True, arguments={"x-max-length": 5})
    with fails(Code.FAILED_PRECONDITION, "x-max-length"):
        api.DeclareQueue(name="jobs")
    amqp.exchange_declare("events", "topic", durable=True)
    with fails(Code.FAILED_PRECONDITION, "type"):
        api.DeclareExchange(name="events")


def test_the_exclusive_queue_of_an_amqp_connection_is_locked_to_grpc(api, amqp):
    amqp.queue_declare("private", exclusive=True)
    assert api.GetQueue(name="private").exclusive
    with fails(Code.FAILED_PRECONDITION, "private"):
        api.Pull(queue="private")


def test_a_purge_leaves_what_is_unacked(api, jobs):
    api.publish(jobs, b"1", b"2", b"3")
    api.pull(jobs)
    assert api.PurgeQueue(name=jobs).count == 2
    assert api.counts(jobs) == (0, 1)


def test_a_binding_routes_until_it_is_deleted(api, amqp, jobs):
    api.DeclareExchange(name="events", type="headers")
    binding = {"vhost": api.vhost, "source": "events", "queue": jobs, "arguments": table({"size": 3})}
    assert api.CreateBinding(binding=binding) == api.ListBindings().bindings[0]
    amqp.basic_publish("events", "", b"match", pika.BasicProperties(headers={"size": 3}))
    assert bodies(api.pull(jobs)) == [b"match"]
    api.DeleteBinding(binding=binding)
    assert api.publish("", b"", exchange="events", headers=table({"size": 3})) == [UNROUTABLE]


def test_a_user_needs_permissions_in_a_virtual_host_to_open_it(api, amqp_as, new_user):
    login = new_user()
    with pytest.raises(ProbableAccessDeniedError, match="530"):
        amqp_as(*login)
    api.grant(login[0])
    assert round_trip(amqp_as(*login))
    api.DeletePermissions(user=login[0])
    with pytest.raises(ProbableAccessDeniedError, match="530"):
        amqp_as(*login)


def test_only_a_user_who_may_see_every_virtual_host_learns_that_one_is_missing(grpc_as, member):
    with fails(Code.PERMISSION_DENIED):
        grpc_as(*member()).ListQueues(vhost="missing")
    with fails(Code.NOT_FOUND):
        grpc_as(*member("monitoring")).ListQueues(vhost="missing")


def test_a_password_is_kept_replaced_or_removed(api, amqp_as, member):
    name, password = member()
    api.PutUser(user={"name": name, "tags": ["monitoring"]})
    assert round_trip(amqp_as(name, password))
    api.PutUser(user={"name": name}, password="new")
    assert round_trip(amqp_as(name, "new"))
    with pytest.raises(ProbableAuthenticationError, match="403"):
        amqp_as(name, password)
    api.PutUser(user={"name": name}, password="")
    for attempt in "new", "":
        with pytest.raises(ProbableAuthenticationError, match="403"):
            amqp_as(name, attempt)


@pytest.mark.parametrize(
    ("right", "act"),
    [
        ("configure", lambda channel: channel.queue_declare("jobs", durable=True)),
        ("write", lambda channel: channel.basic_publish("", "jobs", b"")),
        ("read", lambda channel: channel.basic_get("jobs")),
    ],
    ids=["configure", "write", "read"],
)
def test_a_change_of_permissions_reaches_an_open_connection(api, amqp_as, member, jobs, right, act):
    login = member(configure="^jobs$", write=r"^amq\.default$", read="^jobs$")
    channel = amqp_as(*login)
    act(channel)
    api.grant(login[0], **{right: "^other$"})
    # The reply follows the change in the log, so the connection's node then has it.
    channel.queue_declare(jobs, passive=True)
    with channel_closes(403, f"{right} access"):
        act(channel)


@pytest.mark.parametrize(
    "take_away",
    [lambda api, user: api.grant(user, read="^other$"), lambda api, user: api.DeletePermissions(user=user)],
    ids=["narrowed", "deleted"],
)
def test_consumers_are_cancelled_when_their_user_may_no_longer_read(api, amqp_as, grpc_as, member, jobs, take_away):
    login, cancelled = member(), []
    channel, theirs = amqp_as(*login), grpc_as(*login)
    channel.add_on_cancel_callback(lambda frame: cancelled.append(frame.method.consumer_tag))
    tag = channel.basic_consume(jobs, lambda *_: None)
    stream, poll = theirs.consume(jobs), theirs.begin("Pull", queue=jobs, wait=seconds(300))
    bystander = api.consume(jobs)
    api.wait_queue(jobs, consumers=4)

    take_away(api, login[0])

    for read in lambda: stream.take(1), poll.result:
        with fails(Code.PERMISSION_DENIED, jobs):
            read()
    wait_until(lambda: channel.connection.process_data_events() or cancelled, "basic.cancel")
    assert cancelled == [tag]
    api.publish(jobs, b"job")
    assert bodies(bystander.take(1)) == [b"job"]


def test_a_consumer_outlives_a_change_that_leaves_its_queue_readable(api, grpc_as, member, jobs):
    login = member()
    consumer = grpc_as(*login).consume(jobs)
    api.wait_queue(jobs, consumers=1)
    api.grant(login[0], configure="", write="", read="^jobs$")
    api.publish(jobs, b"job")
    assert bodies(consumer.take(1)) == [b"job"]


def test_the_last_administrator_who_can_log_in_stays_one(make_cluster, stack):
    [node] = make_cluster(1).nodes
    api, administrator = stack.enter_context(api_of(node)), {"tags": ["administrator"]}
    api.PutUser(user={"name": "heir", **administrator})
    for rpc, fields in [
        ("DeleteUser", {"name": "guest"}),
        ("PutUser", {"user": {"name": "guest", "tags": ["monitoring"]}}),
        ("PutUser", {"user": {"name": "guest", **administrator}, "password": ""}),
    ]:
        with fails(Code.FAILED_PRECONDITION, "last administrator"):
            api.call(rpc, **fields)

    api.PutUser(user={"name": "heir", **administrator}, password="secret")
    heir = stack.enter_context(api_of(node, "heir", "secret"))
    heir.DeleteUser(name="guest")
    assert [user.name for user in heir.ListUsers().users] == ["heir"]


def test_deleting_a_user_closes_that_users_connections_and_streams(api, amqp, amqp_as, grpc_as, member, jobs):
    login = member()
    channel, consumer = amqp_as(*login), grpc_as(*login).consume(jobs)
    api.wait_queue(jobs, consumers=1)
    api.DeleteUser(name=login[0])
    assert closing_code(channel) == 320
    with fails(Code.UNAVAILABLE, login[0]):
        consumer.take(1)
    with pytest.raises(ProbableAuthenticationError, match="403"):
        amqp_as(*login)
    assert round_trip(amqp)


def test_deleting_a_virtual_host_closes_its_connections_and_leaves_nothing(api, amqp, amqp_as, jobs):
    api.DeleteVhost(name=api.vhost)
    assert closing_code(amqp) == 320
    with pytest.raises(ProbableAccessDeniedError, match="530"):
        amqp_as()
    api.PutVhost(vhost={"name": api.vhost})
    assert not api.ListQueues().queues


def test_the_limits_of_a_virtual_host_hold_over_amqp(api, amqp_as, jobs):
    api.PutVhost(vhost={"name": api.vhost, "max_queues": 1})
    with channel_closes(406, "limit"):
        amqp_as().queue_declare("second", durable=True)
    api.PutVhost(vhost={"name": api.vhost, "max_connections": 1})
    with pytest.raises(ProbableAccessDeniedError, match="530"):
        amqp_as()


def test_a_call_past_the_connection_limit_may_be_tried_again_once_there_is_room(api, amqp, jobs):
    api.PutVhost(vhost={"name": api.vhost, "max_connections": 1})
    with fails(Code.RESOURCE_EXHAUSTED, "connection limit (1)"):
        api.publish(jobs, b"refused")
    amqp.connection.close()
    assert api.publish(jobs, b"taken") == [ROUTED]
    assert api.counts(jobs) == (1, 0)


def test_only_an_impersonator_may_publish_under_another_user_id(api, amqp_as, grpc_as, member, jobs):
    login, forged = member(), pika.BasicProperties(user_id="guest")
    assert grpc_as(*login).publish(jobs, b"own", user_id=login[0]) == [ROUTED]
    with channel_closes(406, "user_id"):
        amqp_as(*login).basic_publish("", jobs, b"refused", forged)
    with fails(Code.INVALID_ARGUMENT, "user_id"):
        grpc_as(*login).publish(jobs, b"refused", user_id="guest")

    api.PutUser(user={"name": login[0], "tags": ["impersonator"]})
    amqp_as(*login).basic_publish("", jobs, b"over AMQP", forged)
    grpc_as(*login).publish(jobs, b"over gRPC", user_id="guest")
    assert bodies(api.pull(jobs, 3)) == [b"own", b"over AMQP", b"over gRPC"]


def test_a_policy_reaches_a_live_queue_and_leaves_with_its_deletion(api, amqp, jobs):
    api.publish(jobs, b"1", b"2", b"3")
    put_policy(api, "short", "^jo", {"max-length": 2})
    amqp.basic_publish("", jobs, b"4")
    api.wait_queue(jobs, policy="short", ready=2)
    api.DeletePolicy(name="short")
    amqp.basic_publish("", jobs, b"5")
    assert bodies(api.pull(jobs, 3)) == [b"3", b"4", b"5"]


def test_the_highest_policy_that_is_for_queues_applies_to_a_queue(api, jobs):
    put_policy(api, "low", ".*", {"max-length": 1}, priority=-1)
    put_policy(api, "high", ".*", {"max-length": 2}, priority=1)
    put_policy(api, "exchanges", ".*", {"alternate-exchange": "x"}, priority=2, applies_to="APPLIES_TO_EXCHANGES")
    assert api.GetQueue(name=jobs).policy == "high"


def test_a_policymaker_sets_policies_only_where_that_user_has_permissions(grpc_as, member, new_user):
    assert put_policy(grpc_as(*member("policymaker")), "mine", ".*", {"max-length": 1}).name == "mine"
    with fails(Code.PERMISSION_DENIED):
        put_policy(grpc_as(*new_user("policymaker")), "theirs", ".*", {"max-length": 1})


def test_monitoring_looks_only_where_it_has_permissions_and_takes_nothing(api, grpc_as, new_user, jobs):
    login = new_user("monitoring")
    monitor = grpc_as(*login)
    with fails(Code.PERMISSION_DENIED):
        monitor.counts(jobs)
    api.grant(login[0], configure="", write="", read="")
    assert monitor.counts(jobs) == (0, 0)
    with fails(Code.PERMISSION_DENIED):
        monitor.Pull(queue=jobs)


def test_a_change_to_a_user_keeps_what_it_leaves_out(api, other, grpc_as, member):
    name, password = member("management")
    assert other.UpdateUser(name=name, tags={"tags": ["monitoring"]}).tags == ["monitoring"]
    assert grpc_as(name, password).GetStatus().members
    assert api.UpdateUser(name=name, password="another").tags == ["monitoring"]
    assert grpc_as(name, "another").GetStatus().members
    assert api.UpdateUser(name=name).tags == ["monitoring"]
    assert other.UpdateUser(name=name, tags={}).tags == []
    assert grpc_as(name, "another").DeclareQueue(name="still-allowed").name == "still-allowed"
    with fails(Code.NOT_FOUND, "misspelt"):
        api.UpdateUser(name="misspelt", tags={})


def test_a_change_to_a_virtual_host_keeps_what_it_leaves_out(api, other):
    limits = {"max_connections": 50, "max_queues": 9, "max_bytes": 1 << 30, "protected_from_deletion": True}
    settings = {"name": api.vhost, "description": "Shop", "tags": ["eu"], "default_queue_type": "quorum"}
    expected = api.PutVhost(vhost=settings | limits)
    expected.description = "Warehouse"
    assert other.UpdateVhost(name=api.vhost, description="Warehouse") == expected
    del expected.tags[:]
    assert api.UpdateVhost(name=api.vhost, tags={}) == expected
    expected.default_queue_type = ""
    assert other.UpdateVhost(name=api.vhost, default_queue_type="") == expected
    with fails(Code.NOT_FOUND, "misspelt"):
        api.UpdateVhost(name="misspelt", description="")


def test_a_deletion_tells_of_what_is_missing_only_if_it_is_asked_to(api, jobs):
    api.DeclareExchange(name="events")
    binding = {"vhost": api.vhost, "source": "events", "queue": jobs, "routing_key": "a", "arguments": table({"n": 1})}
    api.CreateBinding(binding=binding)
    for unlike in [{"routing_key": "b"}, {"arguments": {}}, {"source": "amq.direct"}]:
        with fails(Code.NOT_FOUND, "no binding"):
            api.DeleteBinding(binding=binding | unlike, must_exist=True)
    deletions = {
        "DeleteBinding": {"binding": binding},
        "DeleteExchange": {"name": "events"},
        "DeleteQueue": {"name": jobs},
    }
    for rpc, fields in deletions.items():
        api.call(rpc, must_exist=True, **fields)
        api.call(rpc, **fields)
        with fails(Code.NOT_FOUND):
            api.call(rpc, must_exist=True, **fields)


def test_a_list_of_audit_records_tells_how_many_there_are(api, jobs):
    wait_until(lambda: api.ListAuditRecords(limit=1).total > 1, "two records")
    assert len(api.ListAuditRecords(limit=1).records) == 1
