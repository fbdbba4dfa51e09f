"""Tags, permissions and tokens, on every route."""

import base64
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from harness.amqp_channels import amqp_channel
from harness.http_client import EVERYTHING, TAKE, Http, assert_has, message, names, rabbitmq_hash

TAGS = ["management", "policymaker", "monitoring", "administrator"]
ANY_TAG = set(TAGS)
POLICYMAKERS = {"policymaker", "administrator"}
MONITORS = {"monitoring", "administrator"}
ADMINISTRATORS = {"administrator"}
NOBODY = set()

POLICY = {"pattern": "^$", "definition": {"max-length": 1}}
TOPICS = {"exchange": "amq.topic", "write": "^a", "read": "^a"}
LINE = {"version": 1, "body": "loaded"}
ALL_IN_MINE = ["configure:mine/*", "write:mine/*/*", "read:mine/*/*"]


def reads(allowed, paths):
    return [("GET", path, None, allowed) for path in paths.split()]


# Every user has all permissions, and every token all scopes, in `mine`, and none in `theirs`, where the connection is.
# A delete comes after the request that makes what it deletes.
ROUTES = [
    *reads(
        ANY_TAG,
        """
        overview cluster-name whoami healthchecks/node health/checks/alarms health/checks/virtual-hosts
        aliveness-test/mine connections channels consumers consumers/mine vhosts vhosts/mine/connections
        vhosts/mine/channels vhost-limits vhost-limits/mine queues queues/mine queues/mine/q queues/mine/q/bindings
        queues/mine/q/messages exchanges exchanges/mine exchanges/mine/amq.topic
        exchanges/mine/amq.topic/bindings/source exchanges/mine/amq.topic/bindings/destination bindings
        bindings/mine bindings/mine/e/amq.topic/q/q policies policies/mine policies/mine/p operator-policies
        operator-policies/mine operator-policies/mine/p user-limits user-limits/tagged
        version feature-flags deprecated-features extensions queues/detailed queues/quorum/mine/q/status
        healthchecks/node/warren@node-1 doctor doctor/mine queues/mine/q/publishers queues/mine/q/dead-letters
        queues/mine/q/export queues/mine/kept/messages/MESSAGE
        """,
    ),
    *reads(
        MONITORS,
        """
        nodes nodes/warren@node-1 connections/CONNECTION connections/CONNECTION/channels connections/username/guest
        channels/CONNECTION%20(1) vhost-limits/theirs consumers/theirs nodes/warren@node-1/memory
        connections/CONNECTION/queues connections/CONNECTION/consumers doctor/theirs
        """,
    ),
    *reads(
        ADMINISTRATORS,
        """
        users users/guest users/guest/permissions users/without-permissions permissions permissions/mine/guest
        vhosts/mine/permissions definitions definitions/mine audit user-limits/fenced topic-permissions
        topic-permissions/mine/fenced topic-permissions/mine/fenced/amq.topic users/fenced/topic-permissions
        vhosts/mine/topic-permissions queues/theirs queues/theirs/q queues/theirs/q/bindings exchanges/theirs
        exchanges/theirs/amq.topic exchanges/theirs/amq.topic/bindings/source bindings/theirs
        bindings/theirs/e/amq.topic/q/q policies/theirs policies/theirs/p operator-policies/theirs
        operator-policies/theirs/p vhosts/theirs/connections vhosts/theirs/channels
        all-configuration auth/hash_password/secret queues/quorum/theirs/q/status queues/theirs/q/publishers
        """,
    ),
    ("GET", "global-parameters", None, POLICYMAKERS),
    ("GET", "aliveness-test/theirs", None, NOBODY),
    *reads(NOBODY, "queues/theirs/q/messages queues/theirs/q/messages/1 queues/theirs/q/dead-letters"),
    ("GET", "queues/theirs/q/export", None, NOBODY),
    *(
        (method, path.format(vhost), body, allowed)
        for vhost, allowed in [("mine", ANY_TAG), ("theirs", NOBODY)]
        for method, path, body in [
            ("PUT", "queues/{}/new", {}),
            ("PATCH", "queues/{}/q", {"durable": True}),
            ("POST", "queues/{}/q/get", TAKE),
            ("POST", "queues/{}/q/redrive", {}),
            ("POST", "queues/{}/q/pause", None),
            ("POST", "queues/{}/q/resume", None),
            ("POST", "queues/{}/q/load", LINE),
            ("POST", "queues/{}/q/messages/take-back", {"ids": ["0"]}),
            ("POST", "queues/{}/q/messages/move", {"ids": ["0"]}),
            ("POST", "queues/{}/q/messages/delete", {"ids": ["0"]}),
            ("DELETE", "queues/{}/kept/messages/MESSAGE", None),
            ("DELETE", "queues/{}/q/contents", None),
            ("DELETE", "queues/{}/new", None),
            ("PUT", "exchanges/{}/new", {"type": "topic"}),
            ("POST", "exchanges/{}/amq.topic/publish", message("k")),
            ("DELETE", "exchanges/{}/new", None),
            ("POST", "bindings/{}/e/amq.topic/q/q", {"routing_key": "new"}),
            ("DELETE", "bindings/{}/e/amq.topic/q/q/new", None),
        ]
    ),
    ("PUT", "policies/mine/new", POLICY, POLICYMAKERS),
    ("DELETE", "policies/mine/new", None, POLICYMAKERS),
    ("PUT", "policies/theirs/new", POLICY, ADMINISTRATORS),
    ("DELETE", "policies/theirs/new", None, ADMINISTRATORS),
    ("PUT", "operator-policies/mine/new", POLICY, ADMINISTRATORS),
    ("DELETE", "operator-policies/mine/new", None, ADMINISTRATORS),
    ("PUT", "global-parameters/new", {"name": "new", "value": 1}, POLICYMAKERS),
    ("DELETE", "global-parameters/new", None, POLICYMAKERS),
    ("PUT", "cluster-name", {"name": "warren"}, ADMINISTRATORS),
    ("POST", "cluster/finish-upgrade", None, ADMINISTRATORS),
    ("PUT", "feature-flags/quorum_queue/enable", None, ADMINISTRATORS),
    ("POST", "rebalance/queues", None, ADMINISTRATORS),
    ("POST", "vhosts/mine/start/warren@node-1", None, ADMINISTRATORS),
    ("PUT", "vhosts/new", {}, ADMINISTRATORS),
    ("POST", "vhosts/new/deletion/protection", None, ADMINISTRATORS),
    ("DELETE", "vhosts/new/deletion/protection", None, ADMINISTRATORS),
    ("DELETE", "vhosts/new", None, ADMINISTRATORS),
    *(
        (method, path, body, ADMINISTRATORS)
        for path in [
            "vhost-limits/mine/max-queues",
            "vhost-limits/mine/max-bytes",
            "vhost-limits/mine/max-publish-rate",
            "user-limits/tagged/max-connections",
            "user-limits/tagged/max-channels",
        ]
        for method, body in [("PUT", {"value": 9999}), ("DELETE", None)]
    ),
    ("PUT", "users/new", {"password": "secret", "tags": ""}, ADMINISTRATORS),
    ("PUT", "permissions/mine/new", EVERYTHING, ADMINISTRATORS),
    ("PUT", "topic-permissions/mine/new/amq.topic", TOPICS, ADMINISTRATORS),
    ("DELETE", "topic-permissions/mine/new/amq.topic", None, ADMINISTRATORS),
    ("PUT", "topic-permissions/mine/new", TOPICS, ADMINISTRATORS),
    ("DELETE", "topic-permissions/mine/new", None, ADMINISTRATORS),
    ("DELETE", "permissions/mine/new", None, ADMINISTRATORS),
    ("DELETE", "users/new", None, ADMINISTRATORS),
    ("POST", "users/bulk-delete", {"users": ["new"]}, ADMINISTRATORS),
    ("POST", "definitions", {}, ADMINISTRATORS),
    ("POST", "definitions/mine", {}, ADMINISTRATORS),
    ("DELETE", "connections/CONNECTION", None, ADMINISTRATORS),
]


@pytest.fixture(scope="module")
def cluster(shared_cluster, issuer):
    with shared_cluster("access-cluster", issuer.settings()) as cluster:
        yield cluster
    for node in cluster.nodes:
        assert "panicked at" not in node.log()


@pytest.fixture(scope="module")
def admin(cluster):
    return Http(cluster.nodes[0])


@pytest.fixture
def scene(admin, cluster):
    for vhost in "mine", "theirs":
        admin.put("vhosts/{}", vhost)
        admin.put("queues/{}/q", vhost, body={"durable": True})
        admin.put("policies/{}/p", vhost, body=POLICY)
        admin.put("operator-policies/{}/p", vhost, body=POLICY)
        admin.put("vhost-limits/{}/max-connections", vhost, body={"value": 9})
    admin.put("queues/mine/kept", body={})
    admin.publish("mine", "kept")
    [kept] = admin.get("queues/mine/kept/messages")["items"]
    admin.put("queues/theirs/new", body={})
    admin.put("exchanges/theirs/new", body={"type": "topic"})
    admin.post("bindings/theirs/e/amq.topic/q/q", body={"routing_key": "new"})
    for user in "tagged", "fenced":
        admin.put("users/{}", user, body={"password": "secret", "tags": "administrator"})
    admin.put("topic-permissions/mine/fenced", body=TOPICS)
    admin.put("user-limits/fenced/max-channels", body={"value": 9})

    def user_with(tag):
        admin.put("users/tagged", body={"password": "secret", "tags": tag})
        admin.put("permissions/mine/tagged", body=EVERYTHING)
        return Http(admin.node, ("tagged", "secret"))

    with amqp_channel(cluster.nodes[1], vhost="theirs") as channel:
        channel.basic_consume("q", print)
        [connection] = names(admin.get("vhosts/theirs/connections"))
        yield SimpleNamespace(user_with=user_with, connection=quote(connection, safe=""), message=kept["id"])
    for vhost in "mine", "theirs":
        admin.delete("vhosts/{}", vhost)


def assert_answered_as(tag, user, scene):
    """Every route answers the user if it is for this tag, and refuses if it is not."""
    wrong = []
    for method, path, body, allowed in ROUTES:
        target = path.replace("CONNECTION", scene.connection).replace("MESSAGE", scene.message)
        status = user.send(method, target, body=body).status
        if status not in ((200, 201, 204) if tag in allowed else (401,)):
            wrong.append(f"{method} {path}: {status}")
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize(
    "tag", [None, "", "impersonator", *TAGS], ids=lambda tag: {None: "no-login", "": "none"}.get(tag)
)
def test_a_route_answers_only_the_tags_that_it_is_for(admin, scene, tag):
    assert_answered_as(tag, Http(admin.node, None) if tag is None else scene.user_with(tag), scene)


@pytest.mark.parametrize("tag", TAGS)
def test_a_tokens_tag_opens_the_same_routes_as_a_users(admin, issuer, scene, tag):
    assert_answered_as(tag, Http(admin.node, token=issuer.token(f"tag:{tag}", *ALL_IN_MINE, sub="tagged")), scene)


def test_no_route_answers_a_token_that_is_wrong_or_expired_or_has_no_tag(admin, issuer, scene, subtests):
    scopes = ["tag:administrator", *ALL_IN_MINE]
    tokens = {
        "empty": "",
        "wrong": issuer.forged_token(*scopes),
        "expired": issuer.token(*scopes, seconds=-1),
        "no scope": issuer.token(sub="guest"),
        "no tag": issuer.token(*ALL_IN_MINE, sub="guest"),
    }
    for fault, token in tokens.items():
        with subtests.test(fault):
            assert_answered_as(None, Http(admin.node, token=token), scene)


@pytest.mark.parametrize("login", ["password", "token"])
@pytest.mark.parametrize("tag", TAGS)
def test_a_list_leaves_out_what_the_user_may_not_see(admin, issuer, scene, tag, login):
    token = issuer.token(f"tag:{tag}", *ALL_IN_MINE)
    user = scene.user_with(tag) if login == "password" else Http(admin.node, token=token)

    def vhost_of(item):
        return item.get("vhost") or item.get("queue", item).get("vhost") or item["name"]

    for route in "vhosts", "vhost-limits", "connections", "channels", "consumers":
        assert ("theirs" in map(vhost_of, user.get(route))) == (tag in MONITORS), route
    for route in "queues", "exchanges", "bindings", "policies", "operator-policies":
        seen = {"mine", "theirs"} & set(map(vhost_of, user.get(route)))
        assert seen == ({"mine", "theirs"} if tag in ADMINISTRATORS else {"mine"}), route
    assert [item["user"] for item in user.get("user-limits")] == (["fenced"] if tag in ADMINISTRATORS else [])
    if tag not in ADMINISTRATORS:
        assert user.get("queues", page=1)["total_count"] == 2
    if tag in MONITORS:
        assert_has(user.get("overview")["object_totals"], queues=4, connections=1, consumers=1)
    else:
        assert_has(user.get("overview")["object_totals"], queues=2, connections=0, consumers=0)


@pytest.mark.parametrize(
    ("lacking", "method", "path", "body"),
    [
        ("configure", "PUT", "queues/{}/new", {}),
        ("configure", "DELETE", "queues/{}/jobs", None),
        ("configure", "PUT", "exchanges/{}/new", {"type": "topic"}),
        ("write", "PUT", "queues/{}/new", {"arguments": {"x-dead-letter-exchange": "amq.topic"}}),
        ("write", "POST", "exchanges/{}/amq.default/publish", message("jobs")),
        ("write", "POST", "bindings/{}/e/amq.topic/q/jobs", {}),
        ("read", "POST", "bindings/{}/e/amq.topic/q/jobs", {}),
        ("read", "POST", "queues/{}/jobs/get", TAKE),
        ("read", "DELETE", "queues/{}/jobs/contents", None),
        ("read", "GET", "queues/{}/jobs/export", None),
        ("read", "GET", "queues/{}/jobs/dead-letters", None),
        ("read", "POST", "queues/{}/jobs/messages/delete", {"ids": ["0"]}),
        ("read", "POST", "queues/{}/jobs/messages/take-back", {"ids": ["0"]}),
        ("read", "POST", "queues/{}/jobs/messages/move", {"ids": ["0"]}),
        ("write", "POST", "queues/{}/jobs/messages/move", {"ids": ["0"]}),
        ("write", "POST", "queues/{}/jobs/load", LINE),
        ("configure", "POST", "queues/{}/jobs/pause", None),
        ("configure", "POST", "queues/{}/jobs/resume", None),
    ],
)
def test_no_tag_takes_the_place_of_a_permission(admin, vhost, jobs, member, lacking, method, path, body):
    login = member("administrator", **{lacking: ""})
    user = Http(admin.node, login)
    assert user.send(method, path, vhost, body=body).refusal(401)
    admin.put("permissions/{}/{}", vhost, login[0], body=EVERYTHING)
    user.succeed(method, path, vhost, body=body)


def test_a_user_sees_and_may_close_only_its_own_connections(admin, amqp, amqp_as, member):
    login = member()
    amqp_as(*login)
    user = Http(admin.node, login)
    [own] = user.get("connections")
    assert own["user"] == login[0]
    assert [channel["user"] for channel in user.get("channels")] == [login[0]]
    assert user.delete("connections/{}", own["name"]) == 204


@pytest.mark.parametrize("header", ["Basic", "Basic !!!", "Basic " + base64.b64encode(b"guest").decode(), "Bearer x"])
def test_a_malformed_login_is_refused(admin, header):
    assert Http(admin.node, None, {"Authorization": header}).send("GET", "whoami").refusal(401)


def test_a_refusal_does_not_tell_whether_the_user_exists(admin, member):
    known, unknown = (Http(admin.node, (name, "wrong")).send("GET", "whoami") for name in (member()[0], "nobody"))
    assert (known.status, known.json) == (401, unknown.json)


def test_a_password_is_stored_as_rabbitmq_stores_it(admin, member):
    name, password = member()
    user = admin.get("users/{}", name)
    assert user["hashing_algorithm"] == "rabbit_password_hashing_sha256"
    assert user["password_hash"] == rabbitmq_hash(password, salt=base64.b64decode(user["password_hash"])[:4])


def test_changing_only_the_tags_keeps_the_password(admin, member):
    login = member()
    admin.put("users/{}", login[0], body={"tags": ["monitoring"]})
    assert_has(Http(admin.node, login).get("whoami"), name=login[0], tags=["monitoring"])


def test_a_user_with_an_empty_hash_cannot_log_in(admin, unique):
    name = unique("user")
    admin.put("users/{}", name, body={"password_hash": "", "tags": "management"})
    assert Http(admin.node, (name, "")).status("whoami") == 401
    assert name in names(admin.get("users/without-permissions"))
    admin.post("users/bulk-delete", body={"users": [name, "nobody"]})
    assert admin.status("users/{}", name) == 404
