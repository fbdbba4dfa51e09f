"""Clients and messages of AMQP 1.0, as the HTTP API, gRPC, the command line, the metrics and the console show them."""

import base64
import uuid

import pytest
from amqp10_client import Connection, Management, ends
from amqp10_wire import composite, encode, section, symbol_keys
from playwright.sync_api import expect
from proton import timestamp
from tests.python.console.conftest import browser, new_tab  # noqa: F401

from harness.amqp_channels import amqp_channel
from harness.cluster import wait_until
from harness.http_client import Http, assert_has
from harness.programs import CommandLine

HTML = '<img src=x onerror="document.title=1"><b>bold</b>'
UNKNOWN = "\N{EN DASH}"


@pytest.fixture
def admin(cluster):
    return Http(cluster.nodes[0])


@pytest.fixture
def tab(new_tab, cluster):  # noqa: F811
    new_tab.open(cluster.nodes[0])
    new_tab.log_in()
    return new_tab


def listed(admin, vhost, connection):
    """The API's row for a connection of AMQP 1.0."""

    def rows():
        everyone = admin.get("vhosts/{}/connections", vhost)
        return [row for row in everyone if row.get("container_id") == connection.container_id]

    return wait_until(rows, "the connection to be listed")[0]


def test_a_connection_is_listed_with_what_it_said_in_its_open(admin, vhost, connect):
    properties = symbol_keys({"product": "tests", "connection_name": "billing"})
    connection = connect(container_id="box é", properties=properties, max_frame_size=4096)
    row = listed(admin, vhost, connection)
    assert_has(
        row,
        protocol="AMQP 1-0",
        user="guest",
        auth_mechanism="PLAIN",
        frame_max=4096,
        peer_port=connection.socket.getsockname()[1],
        user_provided_name="billing",
        client_properties={"product": "tests", "connection_name": "billing"},
    )
    shown = admin.get("connections/{}", row["name"])
    # The counts of its socket, and their rates, move with the clock.
    assert shown == row | {field: shown[field] for field in row if field.startswith(("recv_", "send_"))}
    assert admin.get("connections/{}/sessions", row["name"]) == []


def test_closing_a_connection_tells_the_client_why_and_returns_its_messages(admin, api, vhost, session, address):
    api.publish("jobs", b"held")
    session.receiver(address).receive()
    admin.delete("connections/{}", listed(admin, vhost, session.connection)["name"], headers={"X-Reason": "moving"})
    with ends("connection", "amqp:connection:forced", "moving"):
        session.wait_end()
    api.wait_queue("jobs", ready=1, consumers=0)
    assert admin.get("vhosts/{}/connections", vhost) == []


def test_sessions_are_listed_with_their_links(admin, api, vhost, connection, address):
    late, early = connection.session(channel=7), connection.session(channel=2)
    late.sender(None, name="anywhere", settled=True)
    early.sender(address, name="in").send_all([b"1", b"2", b"3"])
    receiver = early.receiver(address, name="out", credit=10)
    receiver.take(3)[0].settle()
    receiver.echo()
    name = listed(admin, vhost, connection)["name"]

    first, second = admin.get("connections/{}/sessions", name)
    assert_has(first, channel_number=2, outgoing_unsettled_deliveries=2)
    [incoming], [outgoing] = first["incoming_links"], first["outgoing_links"]
    assert_has(incoming, handle=0, link_name="in", target_address=address, max_message_size=16 << 20)
    assert_has(outgoing, handle=1, link_name="out", source_address=address, queue_name="jobs", send_settled=False)
    assert_has(outgoing, delivery_count=3, credit=7, unsettled_deliveries=2)
    assert_has(second, channel_number=7, outgoing_links=[])
    assert_has(second["incoming_links"][0], link_name="anywhere", target_address=None, snd_settle_mode="settled")

    receiver.close()
    late.close()
    assert admin.get("connections/{}/sessions", name, columns="channel_number,outgoing_links") == [
        {"channel_number": 2, "outgoing_links": []}
    ]


def test_the_management_links_are_listed_without_a_queue(admin, vhost, connection):
    assert Management(connection.session())("GET", "/queues/absent")[0] == 404
    [session] = admin.get("connections/{}/sessions", listed(admin, vhost, connection)["name"])
    assert_has(session["incoming_links"][0], target_address="/management")
    assert_has(session["outgoing_links"][0], source_address="/management", queue_name="", credit=None)


def test_an_address_for_direct_replies_is_listed_without_its_secret(admin, vhost, session):
    volatile = {"dynamic": True, "capabilities": ["rabbitmq:volatile-queue"], "expiry_policy": "link-detach"}
    session.sender(session.receiver(None, settled=True, source=volatile).remote.source.address)
    [shown] = admin.get("connections/{}/sessions", listed(admin, vhost, session.connection)["name"])
    assert_has(shown["incoming_links"][0], target_address="/queues/amq.rabbitmq.reply-to")
    assert_has(shown["outgoing_links"][0], source_address="/queues/amq.rabbitmq.reply-to", queue_name="", credit=None)


def test_long_names_reach_the_lists_of_every_node(cluster, vhost, connect, address):
    connection = connect(container_id="c" * 255)
    connection.session().receiver(address, name="é" * 1024)
    for admin in map(Http, cluster.nodes):
        [session] = admin.get("connections/{}/sessions", listed(admin, vhost, connection)["name"])
        assert session["outgoing_links"][0]["link_name"] == "é" * 1024


def test_a_receiver_is_a_consumer_and_no_link_is_a_channel(admin, api, vhost, member, connect, address):
    login = member("management")
    connection = connect(*login)
    session = connection.session()
    session.send(address, b"held")
    session.receiver(address).receive()
    name = listed(admin, vhost, connection)["name"]

    [consumer] = admin.get("consumers/{}", vhost)
    assert_has(consumer, ack_required=True, credit=99, messages_unacknowledged=1)
    assert consumer["channel_details"]["connection_name"] == name
    [detailed] = admin.get("queues/{}/jobs", vhost)["consumer_details"]
    # Its age and its rates move with the clock.
    assert detailed == consumer | {moving: detailed[moving] for moving in ("oldest_unacked_age_ms", "message_stats")}
    api.wait_queue("jobs", consumers=1)

    assert admin.get("vhosts/{}/channels", vhost) == admin.get("connections/{}/channels", name) == []
    assert_has(Http(admin.node, login).get("overview")["object_totals"], connections=1, channels=0, consumers=1)


def test_only_the_owner_and_monitoring_see_the_sessions(admin, vhost, member, connect):
    owner = member("management")
    name = listed(admin, vhost, connect(*owner))["name"]
    for login, status in [(owner, 200), (member("monitoring"), 200), (member("management", "policymaker"), 401)]:
        assert Http(admin.node, login).status("connections/{}/sessions", name) == status


def test_only_a_connection_of_amqp10_has_sessions(admin, vhost, amqp):
    [other] = admin.get("vhosts/{}/connections", vhost)
    assert "AMQP 1.0" in admin.send("GET", "connections/{}/sessions", other["name"]).refusal(400)
    assert admin.status("connections/{}/sessions", "nobody") == 404


def test_the_health_check_knows_the_protocol_by_its_names(admin):
    assert admin.status("health/checks/protocol-listener/amqp10,amqp1.0,AMQP1-0") == 200


def test_the_metrics_count_connections_sessions_and_links_while_they_last(make_cluster):
    [node] = make_cluster(1).nodes
    Http(node).put("queues/%2F/jobs", body={"durable": True})
    expected = {
        "warren_amqp10_connections": 1,
        "warren_amqp10_sessions": 2,
        "warren_amqp10_incoming_links": 3,
        "warren_amqp10_outgoing_links": 1,
        "rabbitmq_connections": 2,
        "rabbitmq_channels": 1,
        "rabbitmq_global_publishers": 3,
        "rabbitmq_global_consumers": 1,
    }

    def readings():
        return {sample.name: sample.value for sample in node.metrics() if sample.name in expected}

    with amqp_channel(node), Connection(node) as connection:
        connection.session().receiver("/queues/jobs")
        session = connection.session()
        for _ in range(3):
            assert session.sender("/queues/jobs").send(b"job") == "accepted"
        assert readings() == expected
        assert node.metric("rabbitmq_global_messages_confirmed_total") == 3
    wait_until(lambda: not any(readings().values()), "every gauge to be 0")


def test_the_product_is_a_setting_for_both_versions_of_amqp(connection, make_cluster):
    assert connection.remote.properties["product"] == "Warren"
    [node] = make_cluster(1, env={"WARREN__AMQP__PRODUCT": "RabbitMQ"}).nodes
    with Connection(node) as renamed, amqp_channel(node) as channel:
        assert renamed.remote.properties["product"] == "RabbitMQ"
        assert channel.connection._impl.server_properties["product"] == "RabbitMQ"


def test_a_message_is_browsed_and_got_with_its_properties(admin, api, vhost, session, address):
    message_id = uuid.uuid4()
    for _ in range(2):
        session.send(
            address,
            "héllo".encode(),
            header={"durable": True},
            application={"tenant": "a"},
            message_id=message_id,
            content_type="text/plain",
            subject="greeting",
            to="somewhere",
            absolute_expiry_time=timestamp(4_000_000_000_000),
        )
    hidden = {"to": "somewhere", "subject": "greeting", "absolute_expiry_time": 4_000_000_000_000}
    for shown in admin.get("queues/{}/jobs/messages", vhost)["items"][0], admin.take(vhost, "jobs", count=1)[0]:
        assert_has(shown, payload="héllo", payload_encoding="string", amqp10={"properties": hidden})
        assert_has(shown["properties"], message_id=message_id.urn, content_type="text/plain", delivery_mode=2)
        assert shown["properties"]["headers"]["tenant"] == "a"

    for shown in api.BrowseQueue(name="jobs").messages[0].message, api.pull("jobs")[0].message:
        assert shown.body == "héllo".encode()
        assert (shown.properties.message_id, shown.properties.content_type) == (message_id.urn, "text/plain")
        assert shown.properties.headers["tenant"].string_value == "a"


@pytest.mark.parametrize(
    ("body", "decoded"),
    [
        (section("value", {"sizes": [1, 2.5], "note": None}), {"value": {"sizes": [1, 2.5], "note": None}}),
        (section("value", None), {"value": None}),
        (section("sequence", ["a"]) + section("sequence", [True]), {"sequence": [["a"], [True]]}),
        (section("value", "x" * 100_000), None),
    ],
    ids=["map", "null", "sequence", "large"],
)
def test_an_encoded_body_keeps_its_bytes_and_is_also_decoded(admin, vhost, session, address, body, decoded):
    assert session.send(address, encoded=body) == "accepted"
    [shown] = admin.take(vhost, "jobs", encoding="base64")
    assert base64.b64decode(shown["payload"]) == body
    assert shown["properties"]["type"] == "amqp-1.0"
    assert shown.get("amqp10") == decoded


def test_the_command_line_decodes_a_value(cluster, vhost, session, address):
    warren = CommandLine(cluster.nodes[0], vhost=vhost)
    session.sender(address).send_all(["hello", {"n": 1}])
    assert [row[-1] for row in warren.table("queue", "browse", "jobs")] == ["BODY", "hello", '{"n":1}']
    shown = warren.json("consume", "jobs", "--count", 1)
    assert shown["amqp10"] == {"value": "hello"}
    assert base64.b64decode(shown["body_base64"]) == section("value", "hello")


def test_the_console_shows_a_connections_links(tab, admin, vhost, connect, address):
    session = connect(container_id=HTML).session()
    session.sender(address, name=HTML).send_all([b"1", b"2"])
    receiver = session.receiver(address, name="worker", credit=9)
    receiver.take(2)

    tab.go("connections", listed(admin, vhost, session.connection)["name"])
    expect(tab.flag("AMQP 1-0")).to_be_visible()
    expect(tab.fact("Container ID")).to_have_text(HTML)
    rows = tab.card("Sessions and links").locator("tbody tr")
    expect(rows.nth(0).get_by_role("cell")).to_have_text(["0", "sender", address + HTML, UNKNOWN, UNKNOWN])
    expect(rows.nth(1).get_by_role("cell")).to_have_text(["0", "receiver", address + "worker", "7", "2"])
    expect(tab.page.locator("img[src=x], b")).to_have_count(0)

    tab.link(address).click()
    expect(tab.title).to_have_text("jobs")
    expect(tab.card("Consumers")).to_contain_text("Credit: 7")


def test_the_console_shows_a_value_and_its_subject_as_text(tab, vhost, session, address):
    session.send(address, encoded=encode(composite("properties", subject=HTML)) + section("value", HTML))
    tab.go("queues", vhost, "jobs")
    tab.button("Ready messages").click()
    expect(tab.page.locator("summary code")).to_have_text(HTML)
    tab.page.locator("summary").click()
    expect(tab.page.locator("pre")).to_have_text(HTML)
    expect(tab.fact("subject")).to_have_text(HTML)
    expect(tab.page.locator("img[src=x], b")).to_have_count(0)
