"""TLS on every port, client certificates, also as logins, and renewal without a restart."""

import http.client
import os
import random
import socket
import ssl

import grpc
import pika
import pytest
import trustme
from cryptography import x509
from pika.exceptions import AMQPConnectionError, AuthenticationError, ProbableAuthenticationError

from harness.amqp_channels import amqp_channel, channel_closes, closing_code, round_trip
from harness.cluster import LOOPBACK, REPOSITORY, TIMEOUT_S, NodeOptions, free_port, wait_until
from harness.grpc_client import ROUTED, Code, api_of, bodies, code_of, fails, peer_answer
from harness.programs import JAVA, CommandLine, output_of

AUTHORITY, STRANGER = trustme.CA(), trustme.CA()
FRONTS = ["amqp", "grpc", "http"]


class Files:
    """A certificate, its key, and the authority that all trust."""

    def __init__(self, directory, issuer=AUTHORITY, common_name=None):
        self._common_name = common_name
        directory.mkdir()
        self.certificate, self.key, self.ca = (directory / name for name in ("certificate.pem", "key.pem", "ca.pem"))
        AUTHORITY.cert_pem.write_to_path(self.ca)
        self.renew(issuer)

    def renew(self, issuer=AUTHORITY):
        issued = issuer.issue_cert(LOOPBACK, common_name=self._common_name)
        issued.private_key_pem.write_to_path(self.key)
        issued.cert_chain_pems[0].write_to_path(self.certificate)
        self.serial = x509.load_pem_x509_certificate(self.certificate.read_bytes()).serial_number

    def for_clients(self, **settings):
        return {
            "WARREN__AMQP__TLS_LISTEN": f"{LOOPBACK}:{free_port()}",
            "WARREN__TLS__CERTIFICATE": str(self.certificate),
            "WARREN__TLS__KEY": str(self.key),
            **{f"WARREN__{name.upper()}": str(value) for name, value in settings.items()},
        }

    def for_peers(self):
        paths = {"CERTIFICATE": self.certificate, "KEY": self.key, "CA": self.ca}
        return NodeOptions(env={f"WARREN__CLUSTER__TLS_{name}": str(path) for name, path in paths.items()})


def context(identity=None):
    context = ssl.create_default_context(cadata=AUTHORITY.cert_pem.bytes().decode())
    if identity:
        context.load_cert_chain(identity.certificate, identity.key)
    return context


def credentials(identity=None):
    own = [identity.key.read_bytes(), identity.certificate.read_bytes()] if identity else []
    return grpc.ssl_channel_credentials(AUTHORITY.cert_pem.bytes(), *own)


def amqps_port(node):
    return int(node.env["WARREN__AMQP__TLS_LISTEN"].rpartition(":")[2])


def amqps(node, identity=None):
    return amqp_channel(node, port=amqps_port(node), tls=context(identity))


def external(node, identity):
    """An AMQP connection that has only its certificate for a login."""
    tls = pika.SSLOptions(context(identity), node.host)
    login = pika.credentials.ExternalCredentials()
    return pika.BlockingConnection(pika.ConnectionParameters(node.host, amqps_port(node), "/", login, ssl_options=tls))


def by_certificate(node, identity):
    """The same over gRPC."""
    api = api_of(node, tls=credentials(identity))
    api.metadata = []
    return api


def secure_socket(port, identity=None):
    with socket.create_connection((LOOPBACK, port), TIMEOUT_S) as plain:
        return context(identity).wrap_socket(plain, server_hostname=LOOPBACK)


def serial_at(port):
    with secure_socket(port) as secure:
        return int(secure.getpeercert()["serialNumber"], 16)


def speaks_to(port, identity):
    """Whether HTTP/2 begins. In TLS 1.3 a client learns that it was refused only when it reads."""
    try:
        with secure_socket(port, identity) as secure:
            secure.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            return bool(secure.recv(1))
    except (ssl.SSLError, ConnectionError):
        return False


def https_status(port, path, identity=None):
    connection = http.client.HTTPSConnection(LOOPBACK, port, timeout=TIMEOUT_S, context=context(identity))
    try:
        connection.request("GET", path)
        return connection.getresponse().status
    finally:
        connection.close()


def fronts_open_to(node, identity=None):
    def amqp():
        with amqps(node, identity) as channel:
            return round_trip(channel)

    def over_grpc():
        with api_of(node, tls=credentials(identity)) as api:
            return code_of(api.ListQueues) == Code.OK

    def works(attempt):
        try:
            return attempt()
        except (OSError, AMQPConnectionError):
            return False

    attempts = [amqp, over_grpc, lambda: https_status(node.ports.http, "/readyz", identity) == 200]
    return [front for front, attempt in zip(FRONTS, attempts, strict=True) if works(attempt)]


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "node")


@pytest.fixture
def node(make_cluster, files):
    return make_cluster(1, files.for_clients()).nodes[0]


def test_a_replaced_certificate_serves_new_clients_and_old_ones_stay_connected(node, files):
    def serial_seen_by_java():
        source = REPOSITORY / "tests/java/TlsRoundTrip.java"
        return int(output_of(*JAVA, source, node.host, str(amqps_port(node)), files.ca))

    ports, first = [amqps_port(node), node.ports.grpc, node.ports.http], files.serial
    assert fronts_open_to(node) == FRONTS
    assert [*map(serial_at, ports), serial_seen_by_java()] == [first] * 4

    with amqps(node) as old:
        files.renew()
        wait_until(lambda: {*map(serial_at, ports)} == {files.serial}, "every port to show the new certificate")
        assert round_trip(old)
    assert fronts_open_to(node) == FRONTS
    assert serial_seen_by_java() == files.serial != first


@pytest.mark.parametrize(
    "spoil",
    [AUTHORITY.issue_cert(LOOPBACK).cert_chain_pems[0].write_to_path, os.remove],
    ids=["of another key", "missing"],
)
def test_a_certificate_that_is_half_replaced_leaves_the_old_one_in_use(node, files, spoil):
    spoil(files.certificate)
    wait_until(lambda: serial_at(amqps_port(node)) and "ignoring changed files" in node.log(), "a warning")
    assert serial_at(amqps_port(node)) == files.serial
    files.renew()
    wait_until(lambda: serial_at(amqps_port(node)) == files.serial, "the new certificate")


def test_a_message_of_16_mib_crosses_tls_both_ways(node):
    with amqps(node) as channel:
        assert round_trip(channel, random.Random(0).randbytes(16 << 20))


def test_a_certificate_turns_plain_grpc_off_and_leaves_plain_amqp_and_metrics_on(node):
    with api_of(node) as api, fails(Code.UNAVAILABLE):
        api.ListQueues()
    with amqp_channel(node) as channel:
        assert round_trip(channel)
    assert node.probe("/metrics")[0] == 200


def test_each_port_can_be_set_the_other_way(make_cluster, files):
    [node] = make_cluster(1, files.for_clients(amqp__plain="false", grpc__tls="false", http__tls="false")).nodes
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((node.host, node.ports.amqp))
    with api_of(node) as api:
        assert api.GetStatus().ready
    assert fronts_open_to(node) == ["amqp"]


def test_a_client_that_stalls_in_its_handshake_holds_up_no_other(node, stack):
    for port in amqps_port(node), node.ports.grpc, node.ports.http:
        stack.enter_context(socket.create_connection((node.host, port))).sendall(b"\x16\x03\x01")
    assert fronts_open_to(node) == FRONTS


def test_an_optional_client_certificate_may_be_absent_but_not_foreign(make_cluster, files, tmp_path):
    [node] = make_cluster(1, files.for_clients(tls__client_ca=files.ca)).nodes
    assert fronts_open_to(node) == FRONTS
    assert fronts_open_to(node, Files(tmp_path / "known")) == FRONTS
    assert fronts_open_to(node, Files(tmp_path / "foreign", STRANGER)) == []


def test_a_required_client_certificate_is_needed_on_every_front_and_replaces_no_login(make_cluster, files, tmp_path):
    [node] = make_cluster(1, files.for_clients(tls__client_ca=files.ca, tls__require_client_certificate="true")).nodes
    known = Files(tmp_path / "known")
    assert fronts_open_to(node) == []
    assert fronts_open_to(node, Files(tmp_path / "foreign", STRANGER)) == []
    assert fronts_open_to(node, known) == FRONTS
    with api_of(node, "guest", "wrong", tls=credentials(known)) as api, fails(Code.UNAUTHENTICATED):
        api.ListQueues()

    warren = CommandLine(node, tls_ca=files.ca, patience=0)
    assert warren.json("queue", "list", "--tls-certificate", known.certificate, "--tls-key", known.key) == []
    assert warren.error(5, "queue", "list").startswith("warren: ")


@pytest.fixture
def login_node(make_cluster, files):
    """Takes certificates as logins. The user `adä` has no password, and permissions for what begins with `ada.`."""
    [node] = make_cluster(1, files.for_clients(tls__client_ca=files.ca, auth__certificate_login="common_name")).nodes
    with api_of(node, tls=credentials()) as api:
        api.PutUser(user={"name": "adä"})
        api.grant("adä", configure=r"^ada\.", read=r"^ada\.")
    return node


def test_a_certificate_logs_in_the_user_that_it_names_with_that_users_permissions(login_node, files, tmp_path):
    ada = Files(tmp_path / "ada", common_name="adä")
    with external(login_node, ada) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.queue_declare("ada.jobs", durable=True)
        for body in b"for gRPC", b"for the command line":
            channel.basic_publish("", "ada.jobs", body, pika.BasicProperties(user_id="adä"))
        with channel_closes(403, "refused for user 'adä'"):
            channel.queue_declare("jobs", durable=True)

    with by_certificate(login_node, ada) as api:
        assert bodies(api.pull("ada.jobs")) == [b"for gRPC"]
        with fails(Code.PERMISSION_DENIED, "adä"):
            api.DeclareQueue(name="jobs")

    warren = CommandLine(login_node, tls_ca=files.ca, tls_certificate=ada.certificate, tls_key=ada.key)
    assert warren("consume", "ada.jobs", "-n", 1, "--certificate-login") == b"for the command line\n"
    assert "adä" in warren.error(4, "user", "list", "--certificate-login")
    assert "--tls-certificate" in CommandLine(login_node).error(2, "queue", "list", "--certificate-login")


def test_a_password_counts_before_a_certificate(login_node, tmp_path):
    ada = Files(tmp_path / "ada", common_name="adä")
    with api_of(login_node, tls=credentials(ada)) as api:
        assert [user.name for user in api.ListUsers().users] == ["adä", "guest"]
    with api_of(login_node, "adä", "", tls=credentials(ada)) as api, fails(Code.UNAUTHENTICATED):
        api.ListQueues()
    with amqps(login_node, ada) as channel:
        assert round_trip(channel)


def test_a_certificate_is_no_login_once_its_user_is_deleted(login_node, files, tmp_path):
    ada = Files(tmp_path / "ada", common_name="adä")
    channel = external(login_node, ada).channel()
    with by_certificate(login_node, ada) as api, api_of(login_node, tls=credentials()) as administrator:
        assert code_of(api.ListQueues) == Code.OK
        administrator.DeleteUser(name="adä")
        assert closing_code(channel) == 320
        with fails(Code.UNAUTHENTICATED, "the certificate is not that of a user"):
            api.ListQueues()
    with pytest.raises(ProbableAuthenticationError):
        external(login_node, ada)
    warren = CommandLine(login_node, tls_ca=files.ca, tls_certificate=ada.certificate, tls_key=ada.key)
    assert "not that of a user" in warren.error(4, "queue", "list", "--certificate-login")
    wait_until(lambda: login_node.log().count("login refused: the certificate names no user") == 3, "three refusals")


def test_only_a_common_name_that_the_authority_has_signed_is_a_login(login_node, tmp_path):
    for identity in None, Files(tmp_path / "nameless"):
        with pytest.raises(AuthenticationError):
            external(login_node, identity)
        with by_certificate(login_node, identity) as api, fails(Code.UNAUTHENTICATED, "authorization"):
            api.ListQueues()

    foreign = Files(tmp_path / "foreign", STRANGER, "guest")
    with pytest.raises((OSError, AMQPConnectionError)):
        external(login_node, foreign)
    with by_certificate(login_node, foreign) as api, fails(Code.UNAVAILABLE):
        api.ListQueues()

    with by_certificate(login_node, Files(tmp_path / "odd", common_name="x\nforged line")) as api:
        assert code_of(api.ListQueues) == Code.UNAUTHENTICATED
    login_node.wait_log(r"x\nforged line")
    assert "\nforged line" not in login_node.log()


def test_a_certificate_is_no_login_unless_the_setting_says_so(make_cluster, files, tmp_path):
    [node] = make_cluster(1, files.for_clients(tls__client_ca=files.ca)).nodes
    guest = Files(tmp_path / "guest", common_name="guest")
    with pytest.raises(AuthenticationError):
        external(node, guest)
    with by_certificate(node, guest) as api, fails(Code.UNAUTHENTICATED, "authorization"):
        api.ListQueues()


def test_the_command_line_trusts_only_the_authority_that_it_is_given(node, files, tmp_path):
    STRANGER.cert_pem.write_to_path(tmp_path / "stranger.pem")
    warren = CommandLine(node, patience=0)
    assert warren.json("queue", "list", "--tls-ca", files.ca) == []
    assert "certificate" in warren.error(5, "queue", "list", "--tls-ca", tmp_path / "stranger.pem")
    assert "the node speaks TLS: give its authority in --tls-ca" in warren.error(5, "queue", "list")


def test_a_key_that_is_not_the_certificates_stops_the_start(make_cluster, files, tmp_path):
    wrong_key = Files(tmp_path / "other").key
    [node] = make_cluster(1, files.for_clients(tls__key=wrong_key), start=False).nodes
    result = node.run("serve")
    assert result.returncode == 1
    assert str(wrong_key) in result.stderr


def test_nodes_let_in_only_a_peer_whose_certificate_their_authority_signed(make_cluster, tmp_path):
    identities = [Files(tmp_path / "1"), Files(tmp_path / "2"), Files(tmp_path / "3")]
    cluster = make_cluster([identity.for_peers() for identity in identities])
    leader, outsider = cluster.leader(), cluster.follower()
    own = identities[outsider.id - 1]
    assert peer_answer(leader, leader.env["WARREN__CLUSTER__SECRET"]) == Code.UNAVAILABLE
    callers = [None, Files(tmp_path / "foreign", STRANGER), own]
    assert [speaks_to(leader.ports.cluster, caller) for caller in callers] == [False, False, True]

    outsider.kill()
    own.renew(STRANGER)
    outsider.start()
    outsider.wait_log("TLS handshake failed")
    with api_of(leader) as api:
        api.DeclareQueue(name="jobs")
        assert api.publish("jobs", b"replicated") == [ROUTED]
    assert not outsider.is_ready()

    own.renew()
    outsider.wait_ready()
    with api_of(outsider) as api:
        assert bodies(api.pull("jobs")) == [b"replicated"]


def test_a_peer_with_a_good_certificate_still_needs_the_secret(make_cluster, files):
    cluster = make_cluster([files.for_peers() for _ in range(3)])
    outsider = cluster.follower()
    outsider.kill()
    outsider.env["WARREN__CLUSTER__SECRET"] = "wrong"
    outsider.start()
    outsider.wait_log("the cluster secret is missing or wrong")
    assert not outsider.is_ready()
