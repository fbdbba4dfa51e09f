"""With more than one thread, a node runs its state machine on a thread of its own."""

from harness.amqp_channels import amqp_channel
from harness.queue_contents import PERSISTENT, assert_holds, messages


def test_confirmed_messages_outlive_the_leader_when_every_node_has_two_threads(make_cluster):
    cluster = make_cluster(3, {"WARREN__NODE__THREADS": "2"})
    jobs = []
    for node in cluster.nodes:
        with amqp_channel(node) as channel:
            channel.queue_declare("jobs", durable=True)
            for body in messages(f"through {node}", 100, 32):
                channel.basic_publish("", "jobs", body, PERSISTENT)
                jobs.append(body)

    cluster.leader().kill()
    cluster.leader()  # Waits for the election.
    survivors = cluster.running_nodes()
    for node in survivors:
        node.wait_ready()
    assert_holds(survivors, "jobs", jobs)
