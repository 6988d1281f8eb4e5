"""The check routes: fields, headers, batches, bad input, and who may call."""

import hashlib
import math
import uuid

import pytest

from harness import Client, Nodes, wait_until


def per_key(limit, window="1h", **fields):
    return {"limit": limit, "window": window, "per": "key", "algorithm": "strict", **fields}


CLIENTS = {
    "bank": {"audit": "decisions", "limits": [per_key(2)]},
    "llm": {
        "limits": [
            per_key(10, name="rpm"),
            per_key(1000, "1m", name="tpm", unit="tokens", per="account"),
        ],
        "plans": {"pro": {"rpm": 20}},
    },
    "trial": {"shadow": True, "limits": [per_key(1)]},
    "quick": {"limits": [per_key(5, "1500ms")]},
    "free": {"limits": [per_key(1, optional=True)]},
}
KEYS = {
    "own": {"client": "bank"},
    "bound": {"client": "bank", "caller": "billing"},
    "gateway": {"role": "gateway"},
    "viewer": {"role": "viewer"},
}


def with_keys(names):
    """Each key's secret is "secret-" and its name."""
    digests = {name: hashlib.sha256(f"secret-{name}".encode()).hexdigest() for name in names}
    keys = {name: KEYS[name] | {"hash": f"sha256:{digests[name]}"} for name in names}
    return {"clients": CLIENTS, "keys": keys}


def bearer(name):
    return {"Authorization": f"Bearer secret-{name}"}


@pytest.fixture(scope="module")
def module_nodes():
    with Nodes() as nodes:
        yield nodes


@pytest.fixture(scope="module")
def node(module_nodes):
    return module_nodes.start({"clients": CLIENTS})


@pytest.fixture(scope="module")
def locked(module_nodes):
    return module_nodes.start(with_keys(KEYS), no_auth=False)


@pytest.fixture
def key(request):
    """A counter that no other test uses."""
    return hashlib.sha256(request.node.name.encode()).hexdigest()


def test_a_repeated_body_is_read_rightly_whatever_came_between(nodes):
    limits = [{"limit": 50, "window": "1h", "per": "key"}]
    node = nodes.start({"clients": {"c": {"limits": limits}}})
    between = [None, b"", b'{"client":"c","key":"b"', {"client": "c", "key": "b"}, {"k": "b" * 999}]
    for spent, body in enumerate(between * 2, 1):
        assert node.check("c", key="a")["remaining"] == 50 - spent
        if body is not None:
            node.http.post("/v1/check", body)


def test_an_allowed_check_has_an_id_its_standing_and_headers(node, key):
    reply = node.check("bank", key=key)
    assert set(reply.json) == {"allowed", "id", "source", "limit", "remaining", "reset_ms"}
    assert (reply.allowed, reply["limit"], reply["remaining"]) == (True, 2, 1)
    assert str(uuid.UUID(reply["id"], version=4)) == reply["id"]
    assert reply.headers["ratelimit-policy"] == '"default";q=2;w=3600'
    assert reply.headers["ratelimit"] == f'"default";r=1;t={math.ceil(reply["reset_ms"] / 1000)}'
    assert reply.headers["cache-control"] == "no-store"
    assert "retry-after" not in reply.headers


def test_a_refusal_rounds_retry_after_up_and_no_reset_is_later(node, key):
    check = {"key": key, "keys": {"account": key}, "cost": {"tokens": 600}}
    assert node.check("llm", **check).allowed
    reply = node.check("llm", **check)
    seconds = math.ceil(reply["retry_after_ms"] / 1000)
    assert (reply.allowed, reply["reason"]) == (False, "over_limit")
    assert reply.headers["retry-after"] == str(seconds) and seconds <= 61
    assert reply.headers["ratelimit"] == f'"rpm";r=9;t={seconds}, "tpm";r=400;t={seconds}'
    assert reply.headers["ratelimit-policy"].endswith('"tpm";q=1000;w=60;sentinel-unit="tokens"')
    standings = [(each["name"], each["unit"], each["remaining"]) for each in reply["limits"]]
    assert standings == [("rpm", "requests", 9), ("tpm", "tokens", 400)]
    assert reply["remaining"] == 400


def test_a_cost_that_can_never_fit_invites_no_retry(node, key):
    reply = node.check("bank", key=key, cost=3)
    assert (reply.allowed, reply["reason"]) == (False, "cost_exceeds_limit")
    assert "retry_after_ms" not in reply.json and "retry-after" not in reply.headers


def test_a_window_of_broken_seconds_is_left_out_of_the_policy_header(node, key):
    assert node.check("quick", key=key).headers["ratelimit-policy"] == '"default";q=5'


def test_a_check_that_no_limit_applies_to_has_no_standing(node):
    reply = node.check("free")
    assert reply.allowed and "remaining" not in reply.json and "ratelimit" not in reply.headers


def test_a_peek_has_no_id_and_spends_nothing(node, key):
    for reply in (
        node.check("bank", key=key, peek=True),
        node.http.get(f"/v1/check?client=bank&key={key}&peek=true"),
    ):
        assert reply.allowed and "id" not in reply.json
    assert node.check("bank", key=key)["remaining"] == 1


def test_a_shadow_client_is_told_what_would_have_happened(node, key):
    assert "shadow" not in node.check("trial", key=key).json
    reply = node.check("trial", key=key)
    assert (reply.allowed, reply["shadow"], reply["reason"]) == (True, True, "over_limit")
    assert "retry-after" not in reply.headers


def test_get_and_post_spell_the_same_check(node):
    cost = {"requests": 2, "tokens": 100}
    node.check("llm", key="a b&é", keys={"account": "x=1"}, plan="pro", cost=cost)
    reply = node.http.get(
        "/v1/check?client=llm&key=a+b%26%C3%a9&keys.account=x%3D1&plan=pro&cost=2&cost.tokens=100"
        "&caller=me&request_id=7&peek=false&"
    )
    assert [each["remaining"] for each in reply["limits"]] == [16, 800]


def test_json_as_encoders_really_write_it_is_understood(node, key):
    body = f'\ufeff {{"client":"bank","key":"{key}","cost":2.0,"plan":null,"keys":null}}\r\n'
    reply = node.http.post("/v1/check", body.encode(), {"Content-Type": "text/plain"})
    assert (reply.allowed, reply["remaining"]) == (True, 0)


@pytest.mark.parametrize(
    "fields, field",
    [
        ({"colour": "red"}, "colour"),
        ({"colour": None}, "colour"),
        ({"client": None}, "client"),
        ({"client": 7}, "client"),
        ({"key": None}, "key"),
        ({"key": "a\0b"}, "key"),
        ({"key": "x" * 513}, "key"),
        ({"keys": {"key": "again"}}, "key"),
        ({"keys": ["a"]}, "keys"),
        ({"keys": {"account": 7}}, "keys.account"),
        ({"keys": {f"k{i}": "x" for i in range(9)}}, "keys"),
        ({"cost": -1}, "cost"),
        ({"cost": 1.5}, "cost"),
        ({"cost": "1"}, "cost"),
        ({"cost": 10**13}, "cost"),
        ({"cost": {"requests": True}}, "cost.requests"),
        ({"cost": {"coins": 1}}, "cost.coins"),
        ({"cost": {f"u{i}": 1 for i in range(10)}}, "cost"),
        ({"peek": "yes"}, "peek"),
        ({"plan": "gold"}, "plan"),
        ({"caller": {}}, "caller"),
    ],
)
def test_a_bad_field_is_named_and_spends_nothing(node, key, fields, field):
    problem = node.http.post("/v1/check", {"client": "bank", "key": key} | fields)
    assert (problem.status, problem["field"]) == (400, field)
    assert problem["detail"].startswith(field)
    assert node.check("bank", key=key)["remaining"] == 1


@pytest.mark.parametrize(
    "query, field",
    [
        ("colour=red", "colour"),
        ("client=llm", "client"),
        ("cost=1&cost.requests=1", "cost.requests"),
        ("cost=-1", "cost"),
        ("cost.tokens=", "cost.tokens"),
        ("peek=maybe", "peek"),
        ("keys=a", "keys"),
        ("caller=%zz", "caller"),
        ("caller=%f", "caller"),
        ("caller=%ff", "caller"),
        ("%ff%22=1", '?"'),
    ],
)
def test_a_bad_query_parameter_is_named(node, query, field):
    problem = node.http.get(f"/v1/check?client=bank&key=k&{query}")
    assert (problem.status, problem["field"]) == (400, field)


@pytest.mark.parametrize(
    "body, explanation",
    [
        (b"", "empty"),
        (b'{"client":"bank"', "not valid JSON"),
        (b'{"client":"free"} {}', "not valid JSON"),
        (b'{"client":"\xff"}', "not valid JSON"),
        (b"[" * 60_000, "not valid JSON"),
        (b'{"client":"free","client":"free"}', "client"),
        (b'["bank"]', "JSON object"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_body_is_explained(node, body, explanation):
    problem = node.http.post("/v1/check", body)
    assert problem.status == 400 and explanation in problem["detail"]


def test_a_body_far_larger_than_any_check_is_refused(node):
    assert node.check("free", caller="x" * 70_000).status == 413
    assert node.http.post("/v1/checks", [{}] * 100_000).status == 413


def test_a_post_does_not_ignore_its_query(node):
    problem = node.http.post("/v1/check?peek=true", {"client": "free"})
    assert (problem.status, problem["field"]) == (400, "peek")


def test_each_check_of_a_batch_is_decided_alone(nodes, redis):
    local = {"counting": "local", "limits": [per_key(5)]}
    node = nodes.start({"clients": CLIENTS | {"web": local}}, redis=redis.url)
    bank, web = {"client": "bank", "key": "k"}, {"client": "web", "key": "k"}
    checks = [bank, web, bank | {"colour": [{}]}, {"client": "nobody"}, 7, bank, bank]
    reply = node.http.post("/v1/checks", checks)
    assert reply.status == 200
    assert [
        (each.get("allowed"), each.get("source", each.get("status"))) for each in reply.json
    ] == [
        (True, "shared"),
        (True, "local"),
        (None, 400),
        (None, 404),
        (None, 400),
        (True, "shared"),
        (False, "shared"),
    ]
    assert reply.json[2]["field"] == "colour"


def test_a_batch_has_from_0_to_1000_checks_and_a_bad_one_spends_nothing(node, key):
    check = {"client": "bank", "key": key}
    assert node.http.post("/v1/checks", []).json == []
    assert node.http.post("/v1/checks", check).status == 400
    assert node.http.post("/v1/checks", [check] * 1001).status == 413
    assert (
        node.http.post("/v1/checks", b'[{"client":"bank","key":"%s"},' % key.encode()).status == 400
    )
    answers = node.http.post("/v1/checks", [check] * 1000).json
    assert [each["allowed"] for each in answers] == [True] * 2 + [False] * 998


@pytest.mark.parametrize(
    "headers, status",
    [
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Referer": "http://elsewhere.example/page"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "none"}, 200),
        ({"Host": "behind-a-proxy.example"}, 200),
    ],
)
def test_without_keys_pages_of_other_sites_are_refused(node, headers, status):
    assert node.http.get("/v1/check?client=free", headers).status == status
    assert node.http.post("/v1/checks", [], headers).status == status


def test_no_auth_opens_nothing_but_checks(node):
    assert node.admin.get("/v1/clients").status == 200
    assert node.admin.get("/v1/clients", {"Authorization": ""}).status == 401


@pytest.mark.parametrize(
    "name, statuses",
    [
        ("own", [200, 403, 403, 200, 403, 403, 403]),
        ("gateway", [200, 200, 404, 403, 403, 403, 403]),
        ("viewer", [403, 403, 403, 200, 200, 200, 403]),
        ("unknown", [401] * 7),
    ],
)
def test_a_key_does_what_its_role_allows(locked, name, statuses):
    calls = [
        (locked.http, "GET", f"/v1/check?client=bank&key={name}"),
        (locked.http, "GET", "/v1/check?client=free"),
        (locked.http, "GET", "/v1/check?client=nobody"),
        (locked.admin, "GET", "/v1/clients/bank"),
        (locked.admin, "GET", "/v1/clients/free"),
        (locked.admin, "GET", "/v1/clients"),
        (locked.admin, "DELETE", "/v1/members/n9"),
    ]
    replies = [port.request(method, path, None, bearer(name)) for port, method, path in calls]
    assert [reply.status for reply in replies] == statuses


def test_a_client_key_cannot_tell_which_other_clients_exist(locked):
    checks = [{"client": "llm"}, {"client": "nobody"}]
    existing, missing = locked.http.post("/v1/checks", checks, bearer("own")).json
    assert existing == missing and existing["status"] == 403


def test_a_bound_key_cannot_pass_as_another_caller(locked, key):
    def check(**fields):
        return locked.http.post(
            "/v1/check", {"client": "bank", "key": key} | fields, bearer("bound")
        )

    assert check(caller="other")["field"] == "caller"
    assert check().allowed and check(caller="billing").allowed


def test_a_bound_key_is_audited_as_its_caller_by_the_time_the_node_exits(nodes, database):
    node = nodes.start(with_keys(["bound"]), no_auth=False, postgres=database.url)
    node.http.token = "secret-bound"
    reply = node.check("bank", key="k", request_id="r1")
    node.stop()
    rows = database.sql("SELECT id::text, caller, request_id FROM sentinel.decisions")
    assert rows == [(reply["id"], "billing", "r1")]


def test_each_request_on_a_connection_shows_its_own_key(locked):
    path = "/v1/check?client=free"
    right = "Bearer secret-gateway"
    assert locked.http.get(path, {"authorization": "bearer  secret-gateway "}).allowed
    for position in range(len(right)):
        assert locked.http.get(path, {"Authorization": right}).allowed
        wrong = right[:position] + "#" + right[position + 1 :]
        assert locked.http.get(path, {"Authorization": wrong}).status == 401
    problem = locked.http.get(path)
    assert (problem.status, problem.headers["www-authenticate"]) == (401, "Bearer")


def test_a_revoked_key_stops_working_on_a_connection_that_used_it(nodes):
    node = nodes.start(with_keys(["gateway", "own"]), no_auth=False)
    node.http.token = "secret-gateway"
    assert node.check("free").allowed
    node.write_policies(with_keys(["own"]))
    wait_until(lambda: node.status()["policies"]["keys"] == 1, "the reload")
    assert node.check("free").status == 401


def test_the_admin_token_checks_any_client(locked, stack):
    client = Client(locked.address, locked.admin.token)
    stack.callback(client.close)
    assert client.check("free").allowed


@pytest.mark.parametrize("path", ["/status", "/metrics"])
def test_status_is_open_on_loopback_but_not_under_another_name(locked, path):
    def status(host, **headers):
        return locked.admin.get(path, {"Host": host, "Authorization": ""} | headers).status

    assert status("localhost:9090") == status("[::1]:9090") == status("127.0.0.1") == 200
    assert status("rebound.example:9090") == status("127.0.0.1.example") == 401
    assert status("rebound.example", **bearer("own")) == 403
    assert status("rebound.example", **bearer("viewer")) == 200
