"""Any node answers for all of them, and says what it can without a majority."""

import pytest
from pika.exceptions import AMQPConnectionError, ConnectionClosedByBroker

from harness.amqp_channels import amqp_channel, closing_code
from harness.cluster import wait_until
from harness.grpc_client import api_of
from harness.http_client import Http, assert_has, names


def name_of(node):
    return f"warren@node-{node.id}"


def test_what_one_node_has_changed_the_next_shows_at_once(cluster, vhost):
    nodes = [Http(node) for node in cluster.nodes]
    for turn in range(12):
        first, second, third = (nodes[(turn + step) % 3] for step in range(3))
        first.put("queues/{}/{}", vhost, f"q{turn}", body={})
        assert second.publish(vhost, f"q{turn}")
        assert third.get("queues/{}/{}", vhost, f"q{turn}")["messages"] == 1


def test_every_node_lists_the_clients_of_all(cluster, vhost, jobs, stack):
    for node in cluster.nodes:
        channel = stack.enter_context(amqp_channel(node, vhost=vhost))
        channel.basic_qos(prefetch_count=node.id)
        channel.basic_consume(jobs, print, consumer_tag=f"worker-{node.id}")
    for http in map(Http, cluster.nodes):
        connections = http.get("vhosts/{}/connections", vhost, sort="node")
        assert [connection["node"] for connection in connections] == [name_of(node) for node in cluster.nodes]
        consumers = http.get("consumers/{}", vhost, sort="consumer_tag")
        for node, connection, consumer in zip(cluster.nodes, connections, consumers, strict=True):
            assert_has(connection, user="guest", protocol="AMQP 0-9-1", channels=1, port=node.ports.amqp, ssl=False)
            assert connection["client_properties"]["product"].startswith("Pika")
            [channel] = http.get("connections/{}/channels", connection["name"])
            assert_has(http.get("channels/{}", channel["name"]), confirm=True, consumer_count=1, prefetch_count=node.id)
            assert_has(consumer, prefetch_count=node.id, queue={"name": jobs, "vhost": vhost})
            assert consumer["channel_details"]["name"] == channel["name"]
        assert len(http.get("queues/{}/jobs", vhost)["consumer_details"]) == 3


def test_a_connection_is_closed_from_another_node_with_a_reason(admin, amqp, vhost):
    [name] = names(admin.get("vhosts/{}/connections", vhost))
    admin.delete("connections/{}", name, headers={"X-Reason": "planned work"})
    with pytest.raises(ConnectionClosedByBroker, match=r"320.*planned work"):
        wait_until(amqp.connection.process_data_events, "the connection to be closed")
    wait_until(lambda: admin.status("connections/{}", name) == 404, "the connection to leave the list")


def test_all_of_a_users_connections_are_closed_together(admin, cluster, vhost, member, stack, amqp):
    login = member()
    channels = [stack.enter_context(amqp_channel(node, *login, vhost=vhost)) for node in cluster.nodes]
    assert len(admin.get("connections/username/{}", login[0])) == 3
    admin.delete("connections/username/{}", login[0])
    assert [closing_code(channel) for channel in channels] == [320] * 3
    assert amqp.queue_declare("still-open").method.queue


def test_a_grpc_stream_is_a_connection_whose_deliveries_return_when_it_is_closed(admin, cluster, vhost, jobs):
    admin.publish(vhost, jobs)
    with api_of(cluster.nodes[2], vhost=vhost) as api:
        stream = api.consume(jobs)
        stream.take(1)
        [connection] = admin.get("vhosts/{}/connections", vhost)
        assert_has(connection, protocol="gRPC", user="guest", node=name_of(cluster.nodes[2]))
        admin.delete("connections/{}", connection["name"], headers={"X-Reason": "planned work"})
        wait_until(stream.responses.done, "the stream to end")
        assert "planned work" in stream.responses.details()
        wait_until(lambda: admin.get("queues/{}/jobs", vhost)["messages_ready"] == 1, "the delivery to return")


def test_the_connection_limit_of_a_virtual_host_counts_all_nodes(admin, cluster, vhost, amqp):
    admin.put("vhost-limits/{}/max-connections", vhost, body={"value": 1})
    with pytest.raises(AMQPConnectionError, match=r"530.*limit"), amqp_channel(cluster.nodes[2], vhost=vhost):
        pass
    admin.delete("vhost-limits/{}/max-connections", vhost)
    with amqp_channel(cluster.nodes[2], vhost=vhost):
        assert len(admin.get("vhosts/{}/connections", vhost)) == 2


def test_every_node_reports_the_roles_and_resources_of_all(cluster):
    leader = cluster.leader()
    for asked in cluster.nodes:
        assert Http(asked).get("overview")["node"] == name_of(asked)
        for node, shown in zip(cluster.nodes, Http(asked).get("nodes"), strict=True):
            assert_has(shown, name=name_of(node), role="leader" if node is leader else "voter", running=True)
            assert_has(shown, mem_alarm=False, disk_free_alarm=False, address=f"{node.host}:{node.ports.cluster}")
            assert 0 < shown["mem_used"] < shown["mem_limit"] and 0 < shown["fd_used"] < shown["fd_total"]


def test_health_checks_pass_on_a_healthy_node(admin):
    checks = "alarms local-alarms virtual-hosts ready-to-serve-clients node-is-quorum-critical is-in-service"
    for check in *checks.split(), "below-node-connection-limit", "protocol-listener/amqp":
        assert admin.get("health/checks/" + check)["status"] == "ok"
    assert admin.get(f"health/checks/port-listener/{admin.node.ports.amqp}")["status"] == "ok"
    assert admin.get("aliveness-test/%2F") == {"status": "ok"}
    assert [admin.status("health/checks/" + check) for check in ("port-listener/1", "protocol-listener/mqtt")] == [
        503
    ] * 2


def test_an_alarm_fails_its_checks_and_refuses_a_publish(make_cluster):
    admin = Http(make_cluster(1, {"WARREN__LIMITS__MEMORY": "1 MiB"}).nodes[0])
    wait_until(lambda: admin.get("nodes")[0]["mem_alarm"], "the alarm")
    for check in "alarms", "local-alarms":
        reply = admin.send("GET", "health/checks/" + check)
        assert (reply.status, reply.json["status"]) == (503, "failed")
        assert reply.json["alarms"] == [{"node": "warren@node-1", "resource": "memory"}]
    sent = {"routing_key": "", "payload": "", "payload_encoding": "string", "properties": {}}
    assert "memory" in admin.send("POST", "exchanges/%2F/amq.topic/publish", body=sent).refusal(503)


def test_as_nodes_are_lost_a_node_says_so_and_then_refuses_what_needs_a_majority(make_cluster):
    cluster = make_cluster()
    survivor = cluster.leader()
    first, second = cluster.others(survivor)
    admin = Http(survivor)
    admin.put("queues/%2F/jobs", body={"durable": True})

    def running():
        return [node["name"] for node in admin.get("nodes") if node["running"]]

    first.kill()
    wait_until(lambda: name_of(first) not in running(), "the node to be missed")
    wait_until(lambda: admin.status("health/checks/node-is-quorum-critical") == 503, "the check to fail")
    assert admin.status("healthchecks/node/{}", name_of(first)) == 503
    assert admin.get("nodes/{}/memory", name_of(first)) == {"memory": "not_available"}
    assert survivor.metric("rabbitmq_unreachable_cluster_peers_count") == 1
    assert admin.publish("/", "jobs")
    assert admin.get("connections") == []

    second.kill()
    wait_until(lambda: not survivor.is_ready(), "the last node to turn unready")
    assert running() == [name_of(survivor)]
    assert {node["role"] for node in admin.get("nodes")} == {"voter"}
    assert admin.get("overview")["node"] == name_of(survivor)
    assert admin.get("whoami")["name"] == "guest"
    wait_until(lambda: "group_down" in [one["kind"] for one in admin.get("doctor")["findings"]], "the doctor to say so")
    assert Http(survivor, ("guest", "wrong")).status("overview") == 401
    assert admin.send("GET", "health/checks/ready-to-serve-clients").json["status"] == "failed"
    for method, path in ("GET", "queues"), ("GET", "definitions"), ("DELETE", "queues/%2F/jobs"):
        reply = admin.send(method, path)
        assert reply.refusal(503) and reply.json["error"] == "service_unavailable"

    second.start()
    survivor.wait_ready()
    assert admin.status("queues/%2F/jobs") == 200
