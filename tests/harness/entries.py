"""A node's log entries as its metrics show them: how many it has applied, and how much work each was."""

from collections.abc import Callable

from harness.cluster import Node, wait_until

# The bucket of `warren_entry_steps` that every entry must fit in.
MOST_STEPS = 262_144
# Long work may be over within the usual interval between polls.
CLOSE_WATCH_S = 0.001


def applied_index(node: Node) -> int:
    return int(node.metric("warren_raft_applied_index"))


def wait_applied(node: Node, index: int, unless: Callable[[], bool] = lambda: False) -> None:
    """Returns as soon as possible after the node has applied this entry, or `unless` has come true."""
    wait_until(lambda: unless() or applied_index(node) >= index, f"{node} to apply {index}", interval_s=CLOSE_WATCH_S)


def oversized_entries(node: Node) -> int:
    """How many entries took more than `MOST_STEPS` since the node started."""
    buckets = {float(s.labels["le"]): s.value for s in node.metrics() if s.name == "warren_entry_steps_bucket"}
    assert buckets.get(float("inf")), f"{node} has recorded no entry in warren_entry_steps"
    return int(buckets[float("inf")] - buckets[MOST_STEPS])
