"""The console's cookie, and requests that another site makes a browser send."""

from http.cookies import SimpleCookie

import pytest

from harness.http_client import Http

CONSOLE = {"X-Requested-With": "warren-console"}


def log_in(node, user, password, **headers):
    return Http(node, None, CONSOLE | headers).send("POST", "login", body={"username": user, "password": password})


def cookie_of(reply):
    assert reply.status == 200, reply
    return SimpleCookie(reply.headers["Set-Cookie"])["warren_session"]


def browser(node, token):
    return Http(node, None, CONSOLE | {"Cookie": f"theme=dark; warren_session={token}"})


@pytest.fixture
def login(member):
    return member()


@pytest.fixture
def token(admin, login):
    return cookie_of(log_in(admin.node, *login)).value


def test_the_cookie_is_kept_from_scripts_and_other_sites(admin, login):
    reply = log_in(admin.node, *login)
    assert reply.json["name"] == login[0]
    cookie = cookie_of(reply)
    assert (cookie["httponly"], cookie["samesite"], cookie["path"]) == (True, "Strict", "/")


def test_a_wrong_password_or_a_user_without_a_tag_gets_no_cookie(admin, member):
    for login in (member()[0], "wrong"), member(""):
        reply = log_in(admin.node, *login)
        assert reply.refusal(401)
        assert "Set-Cookie" not in reply.headers


def test_a_session_holds_on_every_node_until_it_is_logged_out(cluster, login, token):
    other_token = cookie_of(log_in(cluster.nodes[0], *login)).value
    assert [browser(node, token).get("whoami")["name"] for node in cluster.nodes] == [login[0]] * 3
    assert browser(cluster.nodes[1], token).post("logout").status == 204
    assert [browser(node, token).status("queues") for node in cluster.nodes] == [401] * 3
    assert browser(cluster.nodes[2], other_token).status("queues") == 200


@pytest.mark.parametrize(
    ("method", "body"),
    [("PUT", {"password": "changed", "tags": "management"}), ("PUT", {"tags": ""}), ("DELETE", None)],
    ids=["password", "tag", "user"],
)
def test_a_session_ends_with_what_it_was_given_for(admin, login, token, method, body):
    admin.succeed(method, "users/{}", login[0], body=body)
    assert browser(admin.node, token).status("queues") == 401


def test_a_changed_token_is_no_session(admin, token):
    def flipped(index):
        return token[:index] + ("1" if token[index] == "0" else "0") + token[index + 1 :]

    for wrong in "", token[:-4], flipped(0), flipped(len(token) // 2):
        assert browser(admin.node, wrong).status("whoami") == 401


def test_the_cookie_counts_only_beside_a_header_that_no_form_can_send(admin, vhost, token):
    form = Http(admin.node, None, {"Cookie": f"warren_session={token}"})
    assert form.status("queues") == 401
    assert form.send("PUT", "queues/{}/jobs", vhost, body={}).refusal(401)


def test_only_the_console_is_spared_the_browsers_password_prompt(admin):
    assert "WWW-Authenticate" not in browser(admin.node, "expired").send("GET", "whoami").headers
    assert Http(admin.node, None).send("GET", "whoami").headers["WWW-Authenticate"].startswith("Basic")


@pytest.mark.parametrize(
    "marks",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_another_site_changes_nothing_whatever_login_the_browser_has(admin, vhost, jobs, login, token, marks):
    for client in admin, browser(admin.node, token):
        assert client.send("DELETE", "queues/{}/jobs", vhost, headers=marks).refusal(403)
        assert client.send("POST", "bindings/{}/e/amq.topic/q/jobs", vhost, body={}, headers=marks).refusal(403)
    assert log_in(admin.node, *login, **marks).refusal(403)
    assert len(admin.get("queues/{}/jobs/bindings", vhost)) == 1


def test_the_consoles_own_page_may_write(admin, vhost, token):
    origin = {"Origin": f"http://{admin.node.host}:{admin.node.ports.http}"}
    # The last is a page behind a proxy that changes the Host header.
    for marks in origin, {"Origin": "https://proxy.example", "Sec-Fetch-Site": "same-origin"}:
        browser(admin.node, token).succeed("PUT", "queues/{}/jobs", vhost, body={}, headers=marks)


def test_another_site_is_given_no_leave_to_read(admin):
    marks = {"Origin": "https://elsewhere.example", "Access-Control-Request-Method": "GET"}
    for method in "OPTIONS", "GET":
        assert "Access-Control-Allow-Origin" not in admin.send(method, "overview", headers=marks).headers
