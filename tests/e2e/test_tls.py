"""TLS on a node's ports, and in the commands that call them."""

import contextlib
import json
import shutil
import signal
import socket
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from harness import Address, Authority, Client, sentinel, wait_until

POLICIES = {"clients": {"api": {"limits": [{"limit": 1_000_000, "window": "1h"}]}}}
CHECK = b"GET /v1/check?client=api HTTP/1.1\r\nHost: test\r\n\r\n"


@pytest.fixture
def start(nodes, authority):
    def start(pair=None, context=None, **flags):
        flags |= (pair or authority.issue()).flags
        return nodes.start(POLICIES, trust=context or authority.context(), **flags)

    return start


def connect(node, context):
    plain = socket.create_connection(node.address, 30)
    return context.wrap_socket(plain, server_hostname="localhost", suppress_ragged_eofs=False)


def read_to_end(sock):
    return b"".join(iter(lambda: sock.recv(65536), b""))


def serial(node, authority):
    with connect(node, authority.context()) as sock:
        return x509.load_der_x509_certificate(sock.getpeercert(True)).serial_number


def tls_drops(node):
    return node.metrics()['http_drops_total{port="checks",cause="tls"}']


def unverified():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def test_both_ports_serve_the_chain_and_report_its_expiry(start, authority, tmp_path):
    pair = Authority(tmp_path, "intermediate", authority).issue()
    node = start(pair)
    assert node.check("api").allowed
    assert 29 < node.status()["tls"]["expires_in_ms"] / 86_400_000 <= 30
    assert node.metrics()["tls_expiry_time_seconds"] == pair.expires.timestamp()


def test_a_listener_can_stay_plain(start):
    node = start(tls_on="Checks")
    assert node.check("api").allowed
    assert node.status()["tls"]["listeners"] == ["checks"]


def test_versions_and_protocols_are_agreed(start, authority):
    node = start()
    context = authority.context()
    context.set_alpn_protocols(["h2", "http/1.1"])
    for version in ssl.TLSVersion.TLSv1_3, ssl.TLSVersion.TLSv1_2:
        context.maximum_version = version
        with connect(node, context) as sock:
            sock.sendall(CHECK)
            assert sock.recv(4096).startswith(b"HTTP/1.1 200")
            assert sock.selected_alpn_protocol() == "http/1.1"
        with context.wrap_socket(
            socket.create_connection(node.address), server_hostname="localhost"
        ) as first:
            first.sendall(CHECK)
            first.recv(4096)
            session = first.session
        with context.wrap_socket(
            socket.create_connection(node.address), server_hostname="localhost", session=session
        ) as second:
            assert second.session_reused

    context.set_alpn_protocols(["h2"])
    with pytest.raises(ssl.SSLError):
        connect(node, context)
    assert tls_drops(node) == 1


@pytest.mark.parametrize("count, piece", [(3, 1), (1100, 60_000), (5000, 50_001)])
def test_every_check_before_the_clients_goodbye_is_answered(start, authority, count, piece):
    """However records are cut, and though back-pressure stops the node reading in between.

    1100 checks and the goodbye fit one read, and their replies pass the cap on a backlog.
    """
    node = start()
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = authority.context().wrap_bio(incoming, outgoing, server_hostname="localhost")
    with socket.create_connection(node.address, 30) as sock:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while not tls.version():
            with contextlib.suppress(ssl.SSLWantReadError):
                tls.do_handshake()
                break
            sock.sendall(outgoing.read())
            incoming.write(sock.recv(65536))
        tls.write(CHECK * count)
        with pytest.raises(ssl.SSLWantReadError):
            tls.unwrap()
        while outgoing.pending:
            sock.sendall(outgoing.read(piece))
        incoming.write(read_to_end(sock))

    answers = b""
    with pytest.raises(ssl.SSLZeroReturnError):
        while True:
            answers += tls.read(65536)
    assert answers.count(b"HTTP/1.1 200") == count


def test_the_node_ends_a_connection_without_truncating_it(start, authority):
    context = authority.context()
    context.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    with connect(start(), context) as sock:
        sock.sendall(CHECK.replace(b"Host", b"Connection: close\r\nHost"))
        assert read_to_end(sock).startswith(b"HTTP/1.1 200")


def test_plain_http_is_told_to_use_https_and_spends_nothing(start):
    node = start()
    with contextlib.closing(Client(node.address)) as plain:
        response = plain.check("api")
    assert response.status == 400 and "https://" in response["detail"]
    assert node.status()["checks"]["allowed"] == 0
    assert tls_drops(node) == 1


@pytest.mark.parametrize("opening", [b"", b"\x16\x03\x01\x02", b"\x16" + b"\xff" * 100])
def test_a_handshake_that_stalls_or_makes_no_sense_is_dropped(start, opening):
    node = start(request_timeout="500ms")
    with socket.create_connection(node.address, 30) as sock:
        sock.sendall(opening)
        assert b"HTTP" not in read_to_end(sock)
    assert tls_drops(node) >= 1


def test_a_renewal_is_served_only_once_it_is_whole(start, authority):
    old, new = authority.issue("old"), authority.issue("new", days=90)
    node = start(old)
    with connect(node, authority.context()) as lasting:
        shutil.copy(new.certificate, old.certificate)
        wait_until(lambda: "is not the key" in (node.status()["tls"]["error"] or ""), "a refusal")
        assert serial(node, authority) == old.serial
        assert node.metrics()["tls_reload_failing"] == 1

        shutil.copy(new.key, old.key)
        wait_until(lambda: node.status()["tls"]["error"] is None, "the renewal")
        assert serial(node, authority) == new.serial
        assert node.metrics()["tls_expiry_time_seconds"] == new.expires.timestamp()
        lasting.sendall(CHECK)
        assert lasting.recv(4096).startswith(b"HTTP/1.1 200")


def test_bad_files_leave_the_old_certificate_in_use(start, authority):
    pair = authority.issue()
    node = start(pair)
    for spoil, complaint in [
        (lambda: authority.issue(days=-1), "has expired"),
        (lambda: pair.certificate.write_text(pair.certificate.read_text()[:300]), "not a usable"),
        (pair.key.unlink, "No such file"),
    ]:
        spoil()
        node.signal(signal.SIGHUP)
        node.wait_log(complaint)
        assert serial(node, authority) == pair.serial


def test_files_with_a_byte_order_mark_and_crlf_work(start, authority):
    pair = authority.issue()
    for path in pair.certificate, pair.key:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert start(pair).check("api").allowed


def test_a_node_does_not_start_on_files_that_it_cannot_use(nodes, authority):
    pair, other = authority.issue(), authority.issue("other")
    locked = pair.key.with_name("locked.key")
    locked.write_bytes(
        serialization.load_pem_private_key(pair.key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"secret"),
        )
    )
    for flags, complaint in [
        ({"tls_key": None}, "needs both"),
        ({"tls_key": other.key}, "is not the key of"),
        ({"tls_key": locked}, "without a passphrase"),
        ({"tls_cert": pair.key}, "not a usable PEM certificate"),
        ({"tls_on": "chekcs"}, '"chekcs" is none of'),
    ]:
        node = nodes.create(POLICIES, **pair.flags | flags).start(wait=False)
        assert node.wait() != 0 and complaint in node.log


def test_commands_verify_the_chain_the_name_and_the_date(start, authority, tmp_path):
    def check(node, *flags):
        return sentinel("check", "api", "--url", f"https://{node.address}", *flags)

    node = start()
    assert check(node, "--ca", authority.path).returncode == 0
    assert "local issuer" in check(node).stderr
    assert "local issuer" in check(node, "--ca", Authority(tmp_path, "other").path).stderr
    assert "cannot read PEM" in check(node, "--ca", tmp_path / "none").stderr
    assert "use https://" in sentinel("check", "api", "--url", node.address).stderr
    assert node.status()["checks"]["allowed"] == 1

    misnamed = start(authority.issue("misnamed", ["elsewhere.test"]), unverified())
    assert "mismatch" in check(misnamed, "--ca", authority.path).stderr
    expired = start(authority.issue("expired", days=-1), unverified())
    assert "has expired" in check(expired, "--ca", authority.path).stderr
    assert expired.status()["tls"]["expired"]


def test_status_asks_each_peer_whose_certificate_is_for_the_shared_name_or_its_address(
    start, authority
):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        admin = Address(*probe.getsockname())
    shared = authority.issue("shared", ["localhost"])
    token = {"SENTINEL_ADMIN_TOKEN": "t" * 32}
    first = start(shared, unverified(), gossip=True, admin=admin, env=token, name="first")
    start(shared, unverified(), gossip=True, env=token, name="same")
    start(authority.issue("own", [first.address.host]), gossip=True, env=token, name="own")
    start(authority.issue("bad", ["a.test"]), unverified(), gossip=True, env=token, name="bad")

    def errors():
        flags = "--admin", f"localhost:{admin.port}", "--ca", authority.path
        found = json.loads(sentinel("status", "--all", "--json", *flags, env=token).stdout)
        return {node["node"]: node.get("error", "") for node in found}

    wait_until(lambda: sum(not error for error in errors().values()) == 3, "three answers")
    wait_until(lambda: "mismatch" in errors().get("bad", ""), "the fourth to be distrusted")
