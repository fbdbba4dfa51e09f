"""Who may change, browse, purge and redrive a queue."""

import pytest

from harness.grpc_client import Code, code_of, fails, table
from harness.programs import CommandLine
from harness.queue_steps import HOUR_MS, declare, depths, dies_into, publish_delayed, redrive, update, waiting

RIGHTS = {
    "update": {"configure": "^dead$"},
    "browse": {"read": "^dead$"},
    "purge": {"read": "^dead$"},
    "redrive": {"read": "^dead$", "write": r"^amq\.default$"},
}
NO_RIGHTS = {"configure": "", "write": "", "read": ""}

GRPC = {
    "update": ("UpdateQueue", {"arguments": table({"x-max-length": 9})}),
    "browse": ("BrowseQueue", {}),
    "purge": ("PurgeQueue", {"only_delayed": True}),
    "redrive": ("RedriveQueue", {"destination": "jobs"}),
}
HTTP = {
    "update": ("PATCH", "dead", {"arguments": {"x-max-length": 9}}, 204),
    "browse": ("GET", "dead/messages", None, 200),
    "purge": ("DELETE", "dead/contents?state=delayed", None, 204),
    "redrive": ("POST", "dead/redrive", {"destination": "jobs"}, 200),
}
OPTIONS = {"update": ["-a", "x-max-length=9"], "browse": [], "purge": ["--delayed"], "redrive": ["--to", "jobs"]}


@pytest.fixture
def attempt(grpc_as, http_as, next_node, vhost):
    """Uses a tool on `dead` through every front, all of which must allow it, or all refuse it."""

    def attempt(tool, login, allowed):
        rpc, fields = GRPC[tool]
        code = code_of(lambda: grpc_as(*login).call(rpc, name="dead", **fields))
        assert code == (Code.OK if allowed else Code.PERMISSION_DENIED)
        *request, status = HTTP[tool]
        http_as(*login)(*request, status if allowed else 401)
        warren = CommandLine(next_node(), vhost=vhost, user=login[0], password=login[1])
        warren("queue", tool, "dead", *OPTIONS[tool], status=0 if allowed else 4)

    return attempt


@pytest.mark.parametrize("tool", RIGHTS)
def test_a_tool_needs_each_of_its_rights_and_no_other(api, attempt, member, jobs, dead, tool):
    api.publish(dead, b"ready")
    publish_delayed(api, dead, HOUR_MS, b"delayed")
    before = api.ListQueues()
    for right in RIGHTS[tool]:
        attempt(tool, member("administrator", **{right: "^jobs$"}), allowed=False)
    assert api.ListQueues() == before
    attempt(tool, member("management", **NO_RIGHTS | RIGHTS[tool]), allowed=True)


@pytest.mark.parametrize("right", ["read", "write"])
def test_a_change_to_a_dead_letter_exchange_needs_the_rights_that_declaring_it_does(api, grpc_as, member, jobs, right):
    with fails(Code.PERMISSION_DENIED, f"{right} access"):
        update(grpc_as(*member(**{right: ""})), jobs, **dies_into("elsewhere"))
    assert not api.GetQueue(name=jobs).arguments


def test_an_exclusive_queue_is_closed_to_the_tools(api, amqp):
    amqp.queue_declare("dead", exclusive=True)
    api.publish("dead", b"private")
    declare(api, "jobs")
    for rpc, fields in GRPC.values():
        with fails(Code.FAILED_PRECONDITION, "exclusive"):
            api.call(rpc, name="dead", **fields)
    assert depths(api, "dead") == (1, 0, 0)


def test_the_ids_of_one_queue_move_nothing_out_of_another(api, jobs, dead):
    secret = declare(api, "secret")
    api.publish(secret, b"private")
    ids = [each.id for each in api.BrowseQueue(name=secret).messages]
    assert redrive(api, dead, destination=jobs, ids=ids)[0] == 0
    assert (waiting(api, secret), waiting(api, jobs)) == ([b"private"], [])
