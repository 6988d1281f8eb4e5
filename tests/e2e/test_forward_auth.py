"""/v1/auth/CLIENT as a proxy calls it. test_proxies.py has real ones."""

import hashlib
import http.client

import pytest

from harness import new_key, sentinel

KEY, GATEWAY = new_key(role="gateway")
WEB_KEY, WEB = new_key(client="web")
VIEWER_KEY, VIEWER = new_key(role="viewer")
HOUR = {"window": "1h", "algorithm": "strict"}
HASHED = "sha256:" + hashlib.sha256(b"vip-secret").hexdigest()
POLICIES = {
    "clients": {
        "web": {
            "limits": [{"name": "ip", "limit": 3, "per": "key", "key_type": "ip", **HOUR}],
            "plans": {"pro": 100},
            "overrides": {"2001:db8::7": 50},
        },
        "api": {
            "limits": [{"name": "api", "limit": 20, "per": "key", **HOUR}],
            "overrides": {"vip": 70, HASHED: 90},
        },
        "shop": {
            "limits": [
                {"name": "ip", "limit": 10, "per": "ip", "key_type": "ip", **HOUR},
                {"name": "account", "limit": 5, "per": "account", "optional": True, **HOUR},
            ]
        },
        "trial": {"shadow": True, "limits": [{"limit": 0, "per": "key", **HOUR}]},
    },
    "keys": {"gateway": GATEWAY, "web": WEB, "viewer": VIEWER},
}


@pytest.fixture
def node(nodes):
    return nodes.start(POLICIES, no_auth=False, trusted_proxies="127.0.0.0/8, 10.0.0.0/8")


def ask(node, path, *headers, user="192.0.2.1", key=KEY):
    """`headers` are pairs, so that a name can be repeated."""
    connection = http.client.HTTPConnection(*node.address, timeout=30)
    connection.putrequest("GET", f"/v1/auth/{path}")
    for name, value in [*headers, ("X-Forwarded-For", user), ("Sentinel-Key", key)]:
        if value is not None:
            connection.putheader(name, value)
    connection.endheaders()
    reply = connection.getresponse()
    assert reply.headers["Content-Length"] == "0"
    connection.close()
    return reply


def left(node, path, *headers, **more):
    reply = ask(node, path, *headers, **more)
    assert reply.status == 200, reply.headers
    return int(reply.headers["RateLimit"].split(";")[1].removeprefix("r="))


def test_a_refusal_has_the_chosen_status_and_says_when_to_return(node):
    assert [left(node, "web") for _ in range(3)] == [2, 1, 0]
    for path, status in ("web", 429), ("web/status=403", 403), ("web/status=503/", 503):
        reply = ask(node, path)
        assert reply.status == status and reply.headers["Sentinel-Reason"] == "over_limit"
        assert 3000 < int(reply.headers["Retry-After"]) <= 3700
    assert left(node, "web", user="192.0.2.2") == 2


def test_forged_hops_before_the_last_untrusted_one_share_its_counter(node):
    replies = [ask(node, "web", user=f"198.51.100.{i}, 192.0.2.1, 10.1.1.1") for i in range(10)]
    assert [reply.status for reply in replies] == [200] * 3 + [429] * 7
    assert ask(node, "web").status == 429


def test_every_spelling_of_one_address_is_one_counter(node):
    spellings = ["192.0.2.1", "192.0.2.1:555", "::ffff:192.0.2.1", "junk,192.0.2.1 ,10.0.0.1"]
    assert [left(node, "api", user=user) for user in spellings] == [19, 18, 17, 16]
    assert left(node, "api", ("X-Forwarded-For", "1.1.1.1, 192.0.2.1"), user="10.0.0.1") == 15
    assert left(node, "api", ("X-Forwarded-For", "1.1.1.1")) == 14
    assert [left(node, "api", user=f"[2001:db8::{i}]:1") for i in (1, 2)] == [19, 18]
    assert left(node, "web", user="2001:db8::7") == 49


def test_the_walk_stops_at_an_entry_that_is_no_address(node):
    assert [left(node, "web", user=f"1.1.1.{i}, unknown, 10.0.0.1") for i in (1, 2)] == [2, 1]
    assert left(node, "web", user="10.0.0.1") == 0


def test_nobody_is_trusted_unless_named(nodes):
    node = nodes.start(POLICIES)
    assert [left(node, "web", user=f"192.0.2.{i}") for i in range(3)] == [2, 1, 0]
    assert node.log.count("not in --trusted-proxies") == 1
    refusal = sentinel("node", "--policies", node.policy_path, "--trusted-proxies", "10.0.0.0/33")
    assert refusal.returncode == 2 and '"10.0.0.0/33"' in refusal.stderr


def test_the_user_cannot_choose_anything_by_query_or_header(node):
    query = "?client=api&plan=pro&cost=0&peek=true&key=1.1.1.1&status=403&%zz"
    headers = ("Idempotency-Key", "again"), ("X-Real-IP", "1.1.1.1"), ("Forwarded", "for=1.1.1.1")
    assert [left(node, "web" + query, *headers) for _ in range(3)] == [2, 1, 0]
    assert ask(node, "web" + query, *headers).status == 429


def test_the_operator_chooses_cost_and_plan_in_the_path(node):
    assert left(node, "web/plan=pro/cost=30/caller=edge") == 70


def test_the_proxy_presents_its_own_key_and_the_users_counts_for_nothing(node):
    assert left(node, "web", ("Authorization", "Bearer of-the-application"), key=WEB_KEY) == 2
    for path, key, complaint in [
        ("web", None, "Sentinel-Key"),
        ("web", "wrong", "not known"),
        ("web", VIEWER_KEY, "viewer"),
        ("api", WEB_KEY, "only for"),
    ]:
        reply = ask(node, path, ("Authorization", f"Bearer {KEY}"), key=key)
        assert reply.status == 500 and complaint in reply.headers["Sentinel-Error"]


def test_without_keys_a_users_cross_site_request_passes_but_a_pages_own_does_not(nodes):
    node = nodes.start(POLICIES)
    site = ("Sec-Fetch-Site", "cross-site")
    assert ask(node, "web", site, user=None, key=None).status == 500
    assert left(node, "web", site, key=None) == 2


def test_a_header_is_the_key_and_the_address_stands_in_for_it(node):
    path = "api/key=header:X_Api-Key"
    assert [left(node, path, ("x_api-key", key)) for key in "aba"] == [19, 19, 18]
    assert left(node, path, ("X_Api-Key", "vip")) == 69
    assert [left(node, path), left(node, path, ("X_Api-Key", ""))] == [19, 18]
    assert left(node, path, user="192.0.2.2") == 19
    for forgery in "192.0.2.1", "address:192.0.2.1", HASHED:
        assert left(node, path, ("X_Api-Key", forgery)) == 19


def test_a_header_too_long_or_not_text_is_still_counted(node):
    for value in b"x" * 4000, b"x" * 3999 + b"y", b"\xff\xfe":
        assert [left(node, "api/key=header:K", ("K", value)) for _ in range(2)] == [19, 18]


def test_secrets_are_counted_by_their_hash(node):
    assert left(node, "api/key=secret:K", ("K", "vip-secret")) == 89
    assert left(node, "api/key=header:Authorization", ("Authorization", "Bearer vip-secret")) == 88
    assert left(node, "api/key=header:authorization", ("Authorization", "bEARER  vip-secret")) == 87


def test_a_key_that_is_ambiguous_or_no_address_is_refused_and_not_an_error(node):
    twice = ("K", "a"), ("k", "b")
    for reply in ask(node, "api/key=header:K", *twice), ask(node, "web/key=header:K", ("K", "a")):
        assert (reply.status, reply.headers["Sentinel-Reason"]) == (429, "bad_key")
    assert ask(node, "trial/key=header:K", *twice).status == 200
    assert ask(node, "trial").status == 200


def test_an_optional_limit_applies_only_with_its_header(node):
    path = "shop/keys.account=header:Account"
    assert '"account"' not in ask(node, path).headers["RateLimit"]
    state = ask(node, path, ("Account", "acme")).headers["RateLimit"]
    assert '"ip";r=8' in state and '"account";r=4' in state


def test_the_operators_mistakes_are_named_and_are_server_errors(node):
    for path, complaint in [
        ("nobody", "no client named"),
        ("web/status=200", "status: must be"),
        ("web/peek=true", "unknown option"),
        ("web/a%0d%0aX-Forged:%20b", "a??X-Forged"),
        ("web/cost=1/cost=0", "given twice"),
        ("web/key=X-Api-Key", "header:NAME"),
        ("web/plan=gold", "not a plan"),
    ]:
        reply = ask(node, path)
        assert reply.status == 500 and complaint in reply.headers["Sentinel-Error"], path
    assert left(node, "web") == 2
