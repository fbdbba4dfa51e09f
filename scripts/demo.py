#!/usr/bin/env python3
"""Shows a work queue outliving one of its three nodes, through pika, an ordinary RabbitMQ client.

Exits with an error unless every confirmed job was done and the dead node's jobs were redelivered.
"""

from __future__ import annotations

import contextlib
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import AMQPError
from pika.spec import Basic

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from harness.cluster import Cluster, ClusterError, Node, termination_as_interrupt, wait_until

QUEUE = "jobs"
PREFETCH = 3
JOBS_PER_ROUND = 2 * PREFETCH
PERSISTENT = 2


def listing(jobs: Iterable[int]) -> str:
    return ", ".join(map(str, jobs)) or "none"


def open_channel(node: Node, connections: contextlib.ExitStack) -> BlockingChannel:
    connection = pika.BlockingConnection(pika.URLParameters(node.amqp_url))

    def close() -> None:
        # One of the nodes is dead by then.
        with contextlib.suppress(AMQPError):
            connection.close()

    connections.callback(close)
    return connection.channel()


@dataclass
class Sender:
    channel: BlockingChannel
    confirmed: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.channel.queue_declare(QUEUE, durable=True)
        self.channel.confirm_delivery()

    def send_round(self) -> None:
        first = len(self.confirmed) + 1
        jobs = range(first, first + JOBS_PER_ROUND)
        for job in jobs:
            # Returns only when the broker has confirmed the message.
            properties = pika.BasicProperties(delivery_mode=PERSISTENT)
            self.channel.basic_publish("", QUEUE, str(job).encode(), properties, mandatory=True)
            self.confirmed.append(job)
        print(f"   sent and confirmed: jobs {listing(jobs)}")


@dataclass
class Worker:
    name: str
    channel: BlockingChannel
    stuck: bool = False
    held: list[int] = field(default_factory=list)
    done: list[int] = field(default_factory=list)
    redelivered: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.channel.basic_qos(prefetch_count=PREFETCH)
        self.channel.basic_consume(QUEUE, self.on_job)

    def on_job(self, channel: BlockingChannel, delivery: Basic.Deliver, _: object, body: bytes) -> None:
        job = int(body)
        if delivery.redelivered:
            self.redelivered.append(job)
        if self.stuck:
            self.held.append(job)
            print(f"   {self.name} took job {job} and has not finished it")
            return
        assert delivery.delivery_tag is not None
        channel.basic_ack(delivery.delivery_tag)
        self.done.append(job)
        print(f"   {self.name} did job {job}" + (" (redelivered)" if delivery.redelivered else ""))

    def get_stuck(self) -> None:
        # An ack has no reply. The reply to a later request shows that the broker has taken it.
        self.channel.queue_declare(QUEUE, passive=True)
        self.stuck = True


def work_until(workers: Sequence[Worker], goal: Callable[[], bool], what: str) -> None:
    def step() -> bool:
        for worker in workers:
            worker.channel.connection.process_data_events(time_limit=0)
        return goal()

    wait_until(step, what)


def run(cluster: Cluster, connections: contextlib.ExitStack) -> list[str]:
    """Plays the story, and returns what went wrong in it."""
    print("1. Starting a cluster of three nodes.")
    cluster.start()
    victim = cluster.leader()
    second, third = (node for node in cluster.nodes if node is not victim)
    sender = Sender(open_channel(third, connections))
    a = Worker("worker A", open_channel(victim, connections))
    b = Worker("worker B", open_channel(second, connections))
    print(f"   worker A uses {victim} (the leader), worker B uses {second}, and the sender uses {third}")

    def unfinished() -> list[int]:
        return [job for job in sender.confirmed if job not in a.done + b.done]

    print(f"\n2. The workers share the durable queue '{QUEUE}', and acknowledge each job when it is done.")
    sender.send_round()
    work_until([a, b], lambda: not unfinished(), "the first jobs to be done")

    print("\n3. Worker A gets stuck with jobs in its hands.")
    a.get_stuck()
    sender.send_round()
    work_until([a, b], lambda: unfinished() == sorted(a.held), "the workers to take the next jobs")

    print(f"\n4. Killing {victim} with SIGKILL, while worker A holds jobs {listing(a.held)}.")
    victim.kill()
    killed_at = time.monotonic()
    sender.send_round()
    print(f"   that took {time.monotonic() - killed_at:.1f} s from the kill; {cluster.leader()} leads now")
    with contextlib.suppress(TimeoutError):  # The summary names what is missing.
        work_until([b], lambda: not unfinished(), "worker B to finish")

    print("\nSummary")
    for label, jobs in [
        ("sent and confirmed", sender.confirmed),
        ("done by worker A", a.done),
        ("done by worker B", b.done),
        ("redelivered to B", b.redelivered),
        ("lost", unfinished()),
    ]:
        print(f"   {label:<19}{len(jobs):>3}" + (f"   jobs {listing(sorted(jobs))}" if jobs else ""))

    problems = []
    if unfinished():
        problems.append(f"these confirmed jobs were never done: {listing(unfinished())}")
    if not b.redelivered:
        problems.append("nothing was redelivered")
    elif unmarked := [job for job in a.held if job not in b.redelivered]:
        problems.append(f"these jobs of worker A did not come back marked as redelivered: {listing(unmarked)}")
    return problems


def main() -> int:
    # This is still the pika API that applications use, and requirements.txt keeps pika below 2.
    warnings.filterwarnings("ignore", "BlockingConnection is deprecated", DeprecationWarning)
    with (
        termination_as_interrupt(),
        tempfile.TemporaryDirectory(prefix="warren-demo-") as directory,
        contextlib.ExitStack() as connections,
        # Last in, so first out: closing a connection must not wait on a node that is stuck.
        Cluster(Path(directory)) as cluster,
    ):
        try:
            problems = run(cluster, connections)
        except ClusterError as error:
            print(f"\nerror: {error}", file=sys.stderr)
            return 1
        except (AMQPError, TimeoutError) as error:
            problems = [repr(error)]
        if problems:
            print(f"\n{cluster.log_tails()}\n\nerror: {'; '.join(problems)}", file=sys.stderr)
            return 1
    print("\nEvery confirmed job was done. The sender and worker B never had to reconnect.")
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("\nInterrupted.")
