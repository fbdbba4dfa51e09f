"""The values for logins by token and by certificate, and a real node with the settings that they make."""

import json
import ssl
import tomllib
from pathlib import Path

import pika
import pytest
import trustme
from pika.credentials import ExternalCredentials

from harness.cluster import LOOPBACK, free_port
from harness.helm_chart import EVERY_OPTION, refusal, render
from harness.issuer import ApiServer, Issuer

ACCOUNTS = {"audience": "warren", "serviceAccounts": {"shop/checkout": ["write:orders/*"]}}
OAUTH = {"issuer": "https://login.example.com", "audience": "warren"}
AWKWARD_NAMES = [
    "Site Ops",
    "a.b[0]",
    'x" = []\n[auth]\ndefault_user = "y',
    "back\\slash\\n",
    "{{ .Release.Name }} $(WARREN_USER) #",
    "\n---\n",
    "é\t\x7f\x85\u2028\ufeff🐇",
    "true",
    "007",
    "",
]


@pytest.fixture
def values(tmp_path_factory):
    """Makes the option that gives these values."""

    def write(**sections):
        path = tmp_path_factory.mktemp("values") / "values.json"
        text = json.dumps(sections, ensure_ascii=False)
        # YAML takes neither JSON's pairs of surrogates nor these characters as they are.
        path.write_text("".join(c if c.isprintable() else f"\\u{ord(c):04x}" for c in text))
        return f"--values={path}"

    return write


def volume_with(path, release):
    [name] = [each["name"] for each in release.container["volumeMounts"] if each["mountPath"] == str(Path(path).parent)]
    [volume] = [each for each in release.pod["spec"]["volumes"] if each["name"] == name]
    return volume


def source_of(path, release):
    """The kind, the name and the key of the object that a file comes from."""
    volume = volume_with(path, release)
    [kind] = volume.keys() - {"name"}
    [key] = [item["key"] for item in volume[kind]["items"] if item["path"] == Path(path).name]
    return kind, volume[kind]["secretName" if kind == "secret" else "name"], key


def settings_text(release):
    """What the kubelet writes into the file that the node is told to read."""
    *command, path = release.container["args"]
    assert command == ["serve", "--config"]
    [item] = volume_with(path, release)["downwardAPI"]["items"]
    assert item["path"] == Path(path).name
    annotations = release.pod["metadata"]["annotations"]
    return {f"metadata.annotations['{key}']": text for key, text in annotations.items()}[item["fieldRef"]["fieldPath"]]


def auth_of(release):
    settings = tomllib.loads(settings_text(release))
    assert list(settings) == ["auth"]
    return settings["auth"]


def test_by_default_a_pod_has_no_file_of_settings_and_no_token():
    assert "args" not in render().container
    assert [volume["name"] for volume in render().pod["spec"]["volumes"]] == ["tmp", "auth"]
    assert list(render().pod["metadata"]["annotations"]) == ["checksum/definitions"]


def test_only_the_brokers_get_a_token_and_it_is_one_for_the_api_server(values):
    release = render(values(auth={"kubernetes": ACCOUNTS}))
    settings = auth_of(release)["kubernetes"]
    assert volume_with(f"{settings.pop('credentials_dir')}/token", release)["projected"]["sources"] == [
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]
    assert settings == {"audience": "warren", "service_accounts": {"shop/checkout": ["write:orders/*"]}}
    assert ["serviceAccountToken" in json.dumps(pod) for pod in release.all_pods] == [True, False, False, False]
    assert release.keys() == render().keys()


def test_an_issuer_alone_brings_no_token_and_leaves_the_defaults_to_the_node(values):
    release = render(values(auth={"oauth": OAUTH}))
    assert auth_of(release) == {"oauth": OAUTH}
    assert "serviceAccountToken" not in json.dumps(release.pod)


def test_the_network_policy_lets_a_node_call_its_issuers():
    policy = render(*EVERY_OPTION)["NetworkPolicy/warren"]["spec"]
    assert policy["policyTypes"] == ["Ingress"] and "egress" not in policy


def test_each_value_of_the_issuer_becomes_its_setting(values):
    oauth = OAUTH | {
        "ca": {"existingConfigMap": "company-roots", "key": "bundle.pem"},
        "scopePrefix": "",
        "scopesClaim": "realm_access.roles",
        "usernameClaim": "email",
        "scopeAliases": {"ops": ["tag:monitoring", "read:*/*"]},
        "clientId": "console",
        "clientSecret": {"existingSecret": "my-client"},
        "clientScopes": ["openid", "api://warren/.default"],
    }
    release = render(values(auth={"oauth": oauth}))
    settings = auth_of(release)["oauth"]
    assert source_of(settings.pop("ca_file"), release) == ("configMap", "company-roots", "bundle.pem")
    assert source_of(settings.pop("client_secret_file"), release) == ("secret", "my-client", "client-secret")
    assert settings == OAUTH | {
        "scope_prefix": "",
        "scopes_claim": "realm_access.roles",
        "username_claim": "email",
        "scope_aliases": {"ops": ["tag:monitoring", "read:*/*"]},
        "client_id": "console",
        "client_scopes": "openid api://warren/.default",
    }


def test_any_name_stays_text(values):
    aliases = {name: [f"warren.read:*/{name}"] for name in AWKWARD_NAMES}
    release = render(values(auth={"oauth": OAUTH | {"scopeAliases": aliases}}))
    assert auth_of(release) == {"oauth": OAUTH | {"scope_aliases": aliases}}


def test_a_change_to_either_table_rolls_the_pods_and_the_guard_knows(values):
    def pods(scope, role):
        accounts = ACCOUNTS | {"serviceAccounts": {"shop/checkout": [scope]}}
        oauth = OAUTH | {"scopeAliases": {role: ["warren.read:*/*"]}}
        release = render(values(auth={"kubernetes": accounts, "oauth": oauth}))
        return json.dumps(release.pod), release["ConfigMap/warren-peers"]["data"]["pods"]

    first, same, *others = pods("read:a/b", "x"), pods("read:a/b", "x"), pods("read:a/c", "x"), pods("read:a/b", "y")
    assert first == same
    assert [len(set(column)) for column in zip(first, *others, strict=True)] == [3, 3]


def test_tables_too_large_for_a_pod_are_refused(values):
    accounts = {f"shop/app-{number}": [f"read:shop/{'q' * 200}"] for number in range(1200)}
    reason = refusal(values(auth={"kubernetes": ACCOUNTS | {"serviceAccounts": accounts}}))
    assert "more than 250 kB" in reason


def test_in_maintenance_the_shell_gets_no_arguments_of_the_broker(values):
    assert "args" not in render(values(auth={"kubernetes": ACCOUNTS}, maintenance=True)).container


def test_certificate_logins_trust_the_authorities_that_are_given_for_clients():
    login = "--set=auth.certificateLogin=true,tls.existingSecret=my-tls"
    release = render(login, "--set=tls.clientCa.existingSecret=my-clients")
    assert release.env["WARREN__AUTH__CERTIFICATE_LOGIN"] == "common_name"
    assert source_of(release.env["WARREN__TLS__CLIENT_CA"], release) == ("secret", "my-clients", "ca.crt")
    own = "/etc/warren/tls/ca.crt"
    assert render(login, f"--set=settings.tls.client_ca={own}").env["WARREN__TLS__CLIENT_CA"] == own


def test_a_node_with_the_rendered_settings_takes_each_kind_of_login(values, make_cluster, tmp_path, stack):
    api_server = stack.enter_context(ApiServer(tmp_path / "kubernetes"))
    issuer = stack.enter_context(Issuer(tmp_path / "issuer-ca"))
    authority = trustme.CA()
    own = authority.issue_cert(LOOPBACK)
    files = {
        "tls/tls.crt": own.cert_chain_pems[0].bytes(),
        "tls/tls.key": own.private_key_pem.bytes(),
        "client-ca/ca.crt": authority.cert_pem.bytes(),
        "client-secret/client-secret": b"the console's",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)

    accounts = {"apiServer": api_server.url, "serviceAccounts": {"shop/web.v2": ["configure:%2F/web"]}}
    oauth = {
        "issuer": issuer.url,
        "ca": {"existingSecret": "a"},
        "scopesClaim": "groups",
        "scopeAliases": {name: [f"warren.configure:*/q{number}"] for number, name in enumerate(AWKWARD_NAMES)},
        "clientId": "console",
        "clientSecret": {"existingSecret": "b"},
        "clientScopes": ["openid"],
    }
    auth = {"kubernetes": ACCOUNTS | accounts, "oauth": OAUTH | oauth, "certificateLogin": True}
    release = render(values(auth=auth, tls={"existingSecret": "c", "clientCa": {"existingConfigMap": "d"}}))

    def moved_here(text):
        return text.replace("/etc/warren", str(tmp_path))

    (tmp_path / "warren.toml").write_text(moved_here(settings_text(release)))
    taken = ("WARREN__TLS__", "WARREN__AUTH__CERTIFICATE_LOGIN")
    env = {name: moved_here(value) for name, value in release.env.items() if name.startswith(taken)}
    tls_port = free_port()
    [node] = make_cluster(1, env | {"WARREN__AMQP__TLS_LISTEN": f"{LOOPBACK}:{tls_port}"}, start=False).nodes
    node.start("--config", tmp_path / "warren.toml")
    node.wait_ready()

    def may_declare(queue, token):
        credentials = pika.PlainCredentials("", token)
        parameters = pika.ConnectionParameters(node.host, node.ports.amqp, credentials=credentials)
        with pika.BlockingConnection(parameters) as connection:
            try:
                connection.channel().queue_declare(queue, durable=True)
            except pika.exceptions.ChannelClosedByBroker as refusal:
                assert refusal.reply_code == 403
                return False
        return True

    pod = api_server.account_token("shop", "web.v2")
    assert (may_declare("web", pod), may_declare("q0", pod)) == (True, False)
    for number, name in enumerate(AWKWARD_NAMES):
        person = issuer.token(groups=[name])
        assert (may_declare(f"q{number}", person), may_declare("web", person)) == (True, False), name

    tls = ssl.create_default_context()
    authority.configure_trust(tls)
    authority.issue_cert("client.example.com", common_name="guest").configure_cert(tls)
    secured = {"credentials": ExternalCredentials(), "ssl_options": pika.SSLOptions(tls, LOOPBACK)}
    with pika.BlockingConnection(pika.ConnectionParameters(node.host, tls_port, **secured)) as connection:
        assert connection.channel().queue_declare("web", passive=True).method.queue == "web"
