"""A rule is the same on every front, which is a way into the broker: AMQP, gRPC, HTTP, or an import of definitions.

`RULES` says which fronts have each rule's operation, and with which code they refuse it. An adapter for each front
gives the operations one spelling. What has come of an operation is read by the administrator, over gRPC.
"""

import contextlib
import itertools

import grpc
import pika
import pytest
from pika.exceptions import ChannelClosedByBroker

from harness.amqp_channels import amqp_channel
from harness.cluster import wait_until
from harness.grpc_client import ROUTED, Code, api_of, table
from harness.http_client import ADMINISTRATOR, Http, message, names

# None stands where a front has the operation and refuses nothing.
RULES = {
    "reserved name": {"amqp": 403, "grpc": Code.INVALID_ARGUMENT, "http": 401},
    "built-in exchange": {"amqp": None, "grpc": None, "http": None, "import": None},
    "reserved name left out": {"import": None},
    "line end refused": {"grpc": Code.INVALID_ARGUMENT, "http": 400, "import": 400},
    "line end dropped": {"amqp": None},
    "list virtual hosts": {"grpc": Code.PERMISSION_DENIED, "http": 401},
    "list members": {"grpc": Code.PERMISSION_DENIED, "http": 401},
    "put policy": {"grpc": Code.PERMISSION_DENIED, "http": 401},
    "create virtual host": {"grpc": None, "http": None},
    "long password": {"grpc": Code.INVALID_ARGUMENT, "http": 400, "import": 400},
    "confirm counters": {"amqp": None, "grpc": None, "http": None},
    "RabbitMQ's terms": {"amqp": 406, "http": 400},
    "plain words": {"grpc": Code.INVALID_ARGUMENT},
}

KINDS = ["queue", "exchange"]
LINE_ENDS = ["\n", "\r", "\r\n"]
TAGS = ["administrator", "monitoring", "policymaker", "management", "no tag"]
MONITORS = ["administrator", "monitoring"]
CONFIRM_COUNTERS = ["rabbitmq_global_messages_received_confirm_total", "rabbitmq_global_messages_confirmed_total"]

# What is wrong, its value, and RabbitMQ's term for the mistake. All but `expiration` are arguments of a queue.
BAD_VALUES = [
    ("x-message-ttl", -1, "{value_negative,-1}"),
    ("x-overflow", "sideways", "invalid_overflow"),
    ("x-dead-letter-routing-key", "dead", "routing_key_but_no_dlx_defined"),
    ("expiration", "-1", "{value_negative,-1}"),
]
ERLANG_MARKS = ["value_negative", "invalid_overflow", "routing_key_but_no_dlx_defined", "{", "<<"]

_numbers = itertools.count(1)


class RefusedError(Exception):
    """A front's refusal, with its own kind of code."""

    def __init__(self, code, text):
        super().__init__(code, text)
        self.code = code
        self.text = text


class Front:
    """One user on one node, in one virtual host. An operation that the broker refuses raises `RefusedError`."""

    def __init__(self, node, vhost, login):
        self.node = node
        self.vhost = vhost
        self.login = login

    def declare(self, kind, name):
        """Declares a durable queue, or a durable direct exchange."""
        {"queue": self.declare_queue, "exchange": self.declare_exchange}[kind](name)


class AmqpFront(Front):
    @contextlib.contextmanager
    def _channel(self):
        try:
            with amqp_channel(self.node, *self.login, vhost=self.vhost) as channel:
                yield channel
        except ChannelClosedByBroker as error:
            raise RefusedError(error.reply_code, error.reply_text) from error

    def declare_queue(self, name, **arguments):
        with self._channel() as channel:
            # With no-wait, since pika would wait for ever for a reply with the very name that it sent.
            # The reply to the next method shows that this one is done.
            channel._impl.queue_declare(name, durable=True, arguments=arguments)
            channel.exchange_declare("amq.direct", passive=True)

    def declare_exchange(self, name):
        with self._channel() as channel:
            channel.exchange_declare(name, "direct", durable=True)

    def publish(self, queue, **properties):
        with self._channel() as channel:
            channel.basic_publish("", queue, b"hello", pika.BasicProperties(**properties), mandatory=True)


class GrpcFront(Front):
    def _call(self, rpc, **fields):
        try:
            with api_of(self.node, *self.login, vhost=self.vhost) as api:
                return api.call(rpc, **fields)
        except grpc.RpcError as error:
            raise RefusedError(error.code(), error.details()) from error

    def declare_queue(self, name, **arguments):
        self._call("DeclareQueue", name=name, durable=True, arguments=table(arguments))

    def declare_exchange(self, name):
        self._call("DeclareExchange", name=name, type="direct", durable=True)

    def publish(self, queue, **properties):
        sent = {"routing_key": queue, "body": b"hello", "properties": properties}
        assert self._call("Publish", messages=[sent]).results[0].outcome == ROUTED

    def vhosts(self):
        # Small pages, so that the virtual hosts that a user may not see would fill some of them.
        pages = [self._call("ListVhosts", page_size=10)]
        while token := pages[-1].next_page_token:
            pages.append(self._call("ListVhosts", page_size=10, page_token=token))
        return [vhost.name for page in pages for vhost in page.vhosts]

    def members(self):
        return self._call("GetStatus").members

    def put_policy(self, name):
        definition = table({"max-length": 1})
        self._call("PutPolicy", policy={"vhost": self.vhost, "name": name, "pattern": ".*", "definition": definition})

    def put_vhost(self, name):
        self._call("PutVhost", vhost={"name": name})

    def put_user(self, name, password):
        self._call("PutUser", user={"name": name}, password=password)


def send_http(front, method, path, *path_names, body=None):
    reply = Http(front.node, front.login).send(method, path, *path_names, body=body)
    if reply.status not in (200, 201, 204):
        raise RefusedError(reply.status, reply.json["reason"])
    return reply


class HttpFront(Front):
    def declare_queue(self, name, **arguments):
        send_http(self, "PUT", "queues/{}/{}", self.vhost, name, body={"durable": True, "arguments": arguments})

    def declare_exchange(self, name):
        send_http(self, "PUT", "exchanges/{}/{}", self.vhost, name, body={"type": "direct", "durable": True})

    def publish(self, queue, **properties):
        sent = message(queue, **properties)
        assert send_http(self, "POST", "exchanges/{}/amq.default/publish", self.vhost, body=sent).json["routed"]

    def vhosts(self):
        return names(send_http(self, "GET", "vhosts").json)

    def members(self):
        return send_http(self, "GET", "nodes").json

    def put_policy(self, name):
        policy = {"pattern": ".*", "definition": {"max-length": 1}}
        send_http(self, "PUT", "policies/{}/{}", self.vhost, name, body=policy)

    def put_vhost(self, name):
        send_http(self, "PUT", "vhosts/{}", name)

    def put_user(self, name, password):
        send_http(self, "PUT", "users/{}", name, body={"password": password, "tags": ""})


class ImportFront(Front):
    def load(self, **sections):
        send_http(self, "POST", "definitions", body=sections)

    def item(self, name, **fields):
        """The definition of a durable queue or exchange."""
        return {"vhost": self.vhost, "name": name, "durable": True, "auto_delete": False, "arguments": {}, **fields}

    def declare_queue(self, name):
        self.load(queues=[self.item(name)])

    def declare_exchange(self, name):
        self.load(exchanges=[self.item(name, type="direct")])

    def put_user(self, name, password):
        self.load(users=[{"name": name, "password": password, "tags": []}])


FRONTS = {"amqp": AmqpFront, "grpc": GrpcFront, "http": HttpFront, "import": ImportFront}


def rule(name):
    """Runs a test on each front of a row of `RULES`. A cell of the row is a front's name and its code."""
    return pytest.mark.parametrize("cell", list(RULES[name].items()), ids=list(RULES[name]))


@pytest.fixture
def front_as(cell, next_node, vhost):
    front_name, _ = cell
    return lambda login: FRONTS[front_name](next_node(), vhost, login)


@pytest.fixture
def front(front_as):
    return front_as(ADMINISTRATOR)


@pytest.fixture
def refusal(cell):
    """Runs an operation that the front must refuse with the rule's code, and returns the text."""
    _, code = cell

    def refusal(operation, *arguments):
        with pytest.raises(RefusedError) as caught:
            operation(*arguments)
        assert caught.value.code == code, caught.value.text
        return caught.value.text

    return refusal


def tags(tag):
    return [] if tag == "no tag" else [tag]


def existing(api, kind):
    listed = api.ListQueues().queues if kind == "queue" else api.ListExchanges().exchanges
    return {item.name for item in listed}


def use_bad_value(front, queue, name, value):
    if name == "expiration":
        front.publish(queue, expiration=value)
    else:
        front.declare_queue("new", **{name: value})


@rule("reserved name")
@pytest.mark.parametrize("kind", KINDS)
def test_a_new_name_may_not_start_with_amq(api, front, refusal, kind):
    before = existing(api, kind)
    refusal(front.declare, kind, "amq.mine")
    assert existing(api, kind) == before


@rule("built-in exchange")
def test_a_built_in_exchange_may_be_declared_as_it_is(api, front):
    before = api.ListExchanges()
    front.declare_exchange("amq.direct")
    assert api.ListExchanges() == before


@rule("reserved name left out")
def test_an_import_leaves_out_a_server_named_queue_and_its_binding(api, front):
    queues = ["amq.gen-x", "ordinary"]
    binding = {"vhost": api.vhost, "source": "amq.direct", "destination_type": "queue", "routing_key": "key"}
    front.load(
        queues=[front.item(queue) for queue in queues],
        bindings=[binding | {"destination": queue, "arguments": {}} for queue in queues],
    )
    assert existing(api, "queue") == {"ordinary"}
    assert [made.queue for made in api.ListBindings().bindings] == ["ordinary"]


@rule("line end refused")
@pytest.mark.parametrize("kind", KINDS)
def test_a_name_with_a_line_end_is_refused(api, front, refusal, kind):
    before = existing(api, kind)
    for line_end in LINE_ENDS:
        refusal(front.declare, kind, f"two{line_end}lines")
    assert existing(api, kind) == before


@rule("line end dropped")
@pytest.mark.parametrize("kind", KINDS)
def test_a_line_end_is_dropped_from_a_name(api, front, kind):
    before = existing(api, kind)
    for line_end in LINE_ENDS:
        front.declare(kind, f"two{line_end}lines")
    assert existing(api, kind) == before | {"twolines"}


@rule("list virtual hosts")
@pytest.mark.parametrize("tag", MONITORS)
def test_administrators_and_monitors_see_every_virtual_host(api, front_as, new_user, tag):
    everything = [vhost.name for vhost in api.ListVhosts(page_size=1000).vhosts]
    assert {"/", api.vhost} <= set(everything)
    assert sorted(front_as(new_user(tag)).vhosts()) == sorted(everything)


@rule("list virtual hosts")
@pytest.mark.parametrize("tag", ["management", "policymaker"])
def test_other_tags_see_the_virtual_hosts_in_which_they_have_permissions(front_as, member, new_user, vhost, tag):
    assert front_as(member(tag)).vhosts() == [vhost]
    assert front_as(new_user(tag)).vhosts() == []


@rule("list virtual hosts")
def test_a_user_with_no_tag_may_not_list_virtual_hosts(front_as, refusal, member):
    refusal(front_as(member()).vhosts)


@rule("list members")
@pytest.mark.parametrize("tag", TAGS)
def test_only_administrators_and_monitors_see_the_members(cluster, front_as, refusal, member, new_user, tag):
    if tag in MONITORS:
        assert len(front_as(new_user(tag)).members()) == len(cluster.nodes)
    else:
        refusal(front_as(member(*tags(tag))).members)


@rule("put policy")
@pytest.mark.parametrize("has_permissions", [True, False], ids=["with permissions", "without"])
@pytest.mark.parametrize("tag", TAGS)
def test_a_policy_takes_an_administrator_or_a_policymaker_with_permissions(
    api, front_as, refusal, member, new_user, tag, has_permissions
):
    front = front_as((member if has_permissions else new_user)(*tags(tag)))
    is_allowed = tag == "administrator" or (tag == "policymaker" and has_permissions)
    if is_allowed:
        front.put_policy("short")
    else:
        refusal(front.put_policy, "short")
    assert [policy.name for policy in api.ListPolicies().policies] == (["short"] if is_allowed else [])


@rule("create virtual host")
def test_whoever_creates_a_virtual_host_has_full_permissions_in_it(api, front_as, new_user):
    user, password = new_user("administrator")
    name = f"made-by-{user}"
    front_as((user, password)).put_vhost(name)
    granted = api.ListPermissions(vhost=name).permissions
    assert [(p.user, p.configure, p.write, p.read) for p in granted] == [(user, ".*", ".*", ".*")]


@rule("long password")
def test_a_password_has_at_most_1024_bytes(api, front, refusal):
    def users():
        return [user.name for user in api.ListUsers(page_size=1000).users]

    name = f"wordy-{next(_numbers)}"
    longest = "é" * 512
    refusal(front.put_user, name, longest + "p")
    assert name not in users()
    front.put_user(name, longest)
    assert name in users()


@rule("confirm counters")
def test_a_confirmed_publish_is_counted_as_asked_for_and_as_confirmed(cluster, front, jobs):
    def counts():
        return [sum(node.metric(name) for node in cluster.nodes) for name in CONFIRM_COUNTERS]

    expected = [count + 1 for count in counts()]
    front.publish(jobs)
    with contextlib.suppress(TimeoutError):
        wait_until(lambda: counts() == expected, "the publish to be counted", 5)
    assert counts() == expected


@rule("RabbitMQ's terms")
@pytest.mark.parametrize(("name", "value", "term"), BAD_VALUES, ids=[name for name, _, _ in BAD_VALUES])
def test_the_fronts_that_rabbitmq_has_give_its_term_for_a_bad_value(front, refusal, jobs, name, value, term):
    assert term in refusal(use_bad_value, front, jobs, name, value)


@rule("plain words")
@pytest.mark.parametrize(("name", "value"), [(name, value) for name, value, _ in BAD_VALUES])
def test_grpc_names_a_bad_value_with_no_erlang_term(front, refusal, jobs, name, value):
    text = refusal(use_bad_value, front, jobs, name, value)
    assert name in text
    assert [mark for mark in ERLANG_MARKS if mark in text] == [], text
