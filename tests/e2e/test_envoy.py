"""Envoy's rate limit service, on envoyproxy/ratelimit's files."""

import json
import re
import signal
import subprocess
import time

import grpc
import pytest
import yaml
from auditing import wait_shipped

from harness import ROOT, new_address, new_key, sentinel, wait_until
from harness.counters import total_charged
from harness.rpc import SHOULD_RATE_LIMIT, Rpc, descriptor, framed, message_type

OK, OVER = 1, 2
YEAR = 6  # so that no test meets the end of a window


CONFIG = """
domain: edge
descriptors:
  - key: user
    rate_limit: {unit: YEAR, requests_per_unit: 2, name: each-user}
  - key: user
    value: banned
    rate_limit: {unit: Year, requests_per_unit: 0}
  - key: user
    value: free
  - key: user
    value: root
    rate_limit: {unlimited: true}
  - key: path
    value: /a/*
    rate_limit: {unit: year, requests_per_unit: 11}
  - key: path
    value: /a/b/*
    rate_limit: {unit: year, requests_per_unit: 12}
  - key: path
    value: /a/b/c
    rate_limit: {unit: year, requests_per_unit: 13}
  - key: path
    value: /v*/users/*.json
    rate_limit: {unit: year, requests_per_unit: 14}
  - key: path
    rate_limit: {unit: year, requests_per_unit: 15}
    detailed_metric: true
    descriptors:
      - key: user
        value_to_metric: true
        rate_limit: {unit: year, requests_per_unit: 16}
  - key: file
    value: docs/*
    share_threshold: true
    rate_limit: {unit: year, requests_per_unit: 2}
  - key: trial
    shadow_mode: true
    rate_limit: {unit: year, requests_per_unit: 1}
  - key: vip
    rate_limit: {unit: year, requests_per_unit: 100, replaces: [{name: each-user}]}
  - key: tokens
    rate_limit: {unit: year, requests_per_unit: 1000}
"""


@pytest.fixture
def serve(nodes, stack, tmp_path):
    """Starts a node on a folder with one file. It gains `rpc`."""

    def serve(config=CONFIG, settings=None, keys=None, **flags):
        (tmp_path / "edge.yaml").write_text(config)
        policies = {"clients": {}, "domains": {"edge": settings or {}}, "keys": keys or {}}
        policies = policies if settings or keys else None
        node = nodes.start(policies, envoy_config=tmp_path, grpc=new_address(), **flags)
        node.rpc = Rpc(node.flags["grpc"])
        stack.callback(node.rpc.close)
        return node

    return serve


def remaining(response):
    return [status.limit_remaining for status in response.statuses]


def codes(response):
    return response.overall_code, [status.code for status in response.statuses]


def hits(entry, count, **fields):
    return descriptor(entry, hits_addend={"value": count}, **fields)


def test_the_wire_form_is_envoys(serve):
    """Spelled by hand from the field numbers in Envoy's rls.proto, not from our copy of them."""
    entry = b"\x0a\x0b" + b"\x0a\x04user\x12\x03ann"
    override, own_hits = b"\x12\x04\x08\x09\x10\x06", b"\x1a\x02\x08\x04"
    request = b"\x0a\x04edge\x12\x17" + entry + override + own_hits + b"\x18\x07\x78\x01"
    reply = serve().rpc.channel.unary_unary(SHOULD_RATE_LIMIT)(request, 30)
    status = b"\x08\x01" + b"\x12\x04\x08\x09\x10\x06" + b"\x18\x05" + b"\x22"
    assert reply[:3] == b"\x08\x01\x12" and reply[4:].startswith(status)


def test_a_descriptor_finds_the_rule_that_the_reference_would(serve):
    rpc = serve().rpc
    for entries, expected in [
        (["path=/a/b/c"], 13),  # an exact value beats earlier wildcards
        (["path=/a/b/d"], 11),  # the first wildcard, not the longest
        (["path=/a/"], 11),
        (["path=/v2/users/7.json"], 14),
        (["path=/v2/users/7.xml"], 15),
        (["path="], 15),
        (["path=/x", "user=ann"], 16),
        (["path=/a/x", "user=ann"], None),  # no going back to the bare key
        (["path=/x", "user=ann", "more=1"], None),
        (["user=free"], None),
        (["User=ann"], None),
    ]:
        (status,) = rpc.ask("edge", descriptor(*entries)).statuses
        found = status.HasField("current_limit") and status.current_limit.requests_per_unit
        assert (status.code, found or None) == (OK, expected), entries
    assert remaining(rpc.ask("edge", "user=root")) == [2**32 - 1]
    assert codes(rpc.ask("edge", "user=banned")) == (OVER, [OVER])
    assert codes(rpc.ask("elsewhere", "user=banned")) == (OK, [OK])


def test_each_value_has_a_counter_unless_the_threshold_is_shared(serve, redis):
    rpc = serve(redis=redis.url).rpc
    long = "x" * 5000
    for value in "ann", "ann\0", "", "a,b", "a%2Cb", "é", long + "1", long + "2":
        assert [remaining(rpc.ask("edge", f"user={value}")) for _ in range(2)] == [[1], [0]]
    for path, user in ("a,user=b", "c"), ("a", "b,user=c"):
        assert remaining(rpc.ask("edge", descriptor(f"path={path}", f"user={user}"))) == [15]
    assert [rpc.ask("edge", f"file=docs/{n}").overall_code for n in range(3)] == [OK, OK, OVER]


def test_a_refusal_names_its_descriptor_and_spends_nothing(serve, redis):
    rpc = serve(redis=redis.url).rpc
    rpc.ask("edge", "user=ann", hits_addend=2)
    refused = rpc.ask("edge", "tokens=t", "other=x", "user=ann")
    assert codes(refused) == (OVER, [OK, OK, OVER])
    assert remaining(refused) == [1000, 0, 0] and total_charged(redis) == 2
    status = refused.statuses[2]
    assert (status.current_limit.name, status.current_limit.unit) == ("each-user", YEAR)
    year_s = 365 * 86400
    assert status.duration_until_reset.seconds == pytest.approx(
        year_s - time.time() % year_s, abs=9
    )
    (header,) = refused.response_headers_to_add
    assert (header.key, int(header.value)) == ("retry-after", status.duration_until_reset.seconds)


@pytest.mark.parametrize("shared", [True, False])
def test_hits_refunds_and_overrides(serve, redis, shared):
    rpc = serve(redis=shared and redis.url).rpc
    both = rpc.ask("edge", "tokens=a", hits("tokens=b", 300), hits("tokens=c", 0), hits_addend=10)
    assert remaining(both) == [990, 700, 1000]
    assert remaining(rpc.ask("edge", hits("tokens=b", 200, is_negative_hits=True))) == [900]
    assert remaining(rpc.ask("edge", hits("tokens=b", 2**64 - 1, is_negative_hits=True))) == [
        1000
    ]
    assert codes(rpc.ask("edge", hits("tokens=b", 2**64 - 1))) == (OVER, [OVER])
    assert remaining(rpc.ask("edge", "tokens=d", "tokens=d")) == [998, 998]
    netted = rpc.ask("edge", hits("tokens=d", 5), hits("tokens=d", 3, is_negative_hits=True))
    assert remaining(netted) == [996, 996]

    once = descriptor("unlisted=x", limit={"requests_per_unit": 1, "unit": YEAR})
    assert [rpc.ask("edge", once).overall_code for _ in range(2)] == [OK, OVER]
    once["limit"]["unit"] = "MONTH"
    assert rpc.ask("edge", once).overall_code == OK
    raised = descriptor("tokens=a", limit={"requests_per_unit": 5000, "unit": YEAR})
    assert remaining(rpc.ask("edge", raised)) == [4989]  # on its rule's counter


def test_shadow_mode_counts_but_allows_and_a_replaced_rule_is_skipped(serve, redis):
    rpc = serve(redis=redis.url).rpc
    assert [codes(rpc.ask("edge", "trial=x")) for _ in range(3)] == [(OK, [OK])] * 3
    assert total_charged(redis) == 3
    for _ in range(3):
        assert codes(rpc.ask("edge", "user=ann", "vip=ann")) == (OK, [OK, OK])
    assert remaining(rpc.ask("edge", "user=ann")) == [1]


@pytest.mark.parametrize("source", ["shared", "fallback", "local"])
def test_usage_that_is_reported_afterwards_is_limited_by_default(serve, redis, source):
    node = serve(redis=source != "local" and redis.url)
    if source == "fallback":
        redis.kill()
        node.wait_mode("fallback")
    (room,) = remaining(node.rpc.ask("edge", hits("tokens=a", 0)))
    for verdict in OK, OVER:
        assert node.rpc.ask("edge", hits("tokens=a", 0)).overall_code == OK
        assert node.rpc.ask("edge", hits("tokens=a", room - 100)).overall_code == verdict
    assert node.rpc.ask("edge", hits("tokens=a", 0)).overall_code == OVER
    if source == "shared":
        assert node.rpc.ask("edge", hits("tokens=a", 5)).overall_code == OVER
        assert node.rpc.ask("edge", hits("tokens=a", 0)).overall_code == OVER
        assert total_charged(redis) == 1800


def test_hits_that_are_only_asked_for_cost_nothing_if_refused(serve, redis):
    rpc = serve(settings={"descriptor_hits": "asked"}, redis=redis.url).rpc
    verdicts = [rpc.ask("edge", hits("tokens=a", n)).overall_code for n in (900, 900, 100)]
    assert verdicts == [OK, OVER, OK]


def test_hits_that_are_already_spent_become_debt(serve, redis):
    rpc = serve(settings={"descriptor_hits": "spent"}, redis=redis.url).rpc
    for _ in range(2):
        assert rpc.ask("edge", hits("tokens=a", 0)).overall_code == OK
        assert rpc.ask("edge", hits("tokens=a", 900)).overall_code == OK
    assert rpc.ask("edge", hits("tokens=a", 0)).overall_code == OVER


def test_a_malformed_question_is_an_error(serve):
    rpc = serve().rpc
    for domain, descriptors, complaint in [
        ("", ["user=a"], "domain"),
        ("edge", [], "must not be empty"),
        ("edge", [descriptor()], "at least one entry"),
        ("edge", [descriptor("a=b", limit={"requests_per_unit": 1})], "unit"),
        ("edge", [f"user={n}" for n in range(33)], "at most 32 limits"),
        ("edge", ["a=b"] * 129, "at most 128"),
        ("edge", [descriptor(*["a=b"] * 1025)], "1024 entries"),
    ]:
        with pytest.raises(grpc.RpcError) as raised:
            rpc.ask(domain, *descriptors)
        assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert complaint in raised.value.details()
    assert remaining(rpc.ask("edge", *[f"user={n}" for n in range(32)])) == [1] * 32


@pytest.mark.parametrize("on_outage, code", [("open", OK), ("closed", OVER)])
def test_a_stalled_redis_is_answered_for_within_the_deadline(serve, redis, proxy, on_outage, code):
    link = proxy(redis.address)
    node = serve(settings={"on_outage": on_outage}, redis=f"redis://{link.address}")
    assert node.rpc.ask("edge", "tokens=a").overall_code == OK
    link.hold()
    assert codes(node.rpc.ask("edge", "tokens=a", timeout_s=1.5)) == (code, [code])
    link.heal()


def test_files_are_reloaded_and_counts_outlast_it(serve, tmp_path):
    node = serve()
    assert remaining(node.rpc.ask("edge", "tokens=a", hits_addend=10)) == [990]
    (tmp_path / ".hidden").write_text("nonsense")
    (tmp_path / "more").mkdir()
    (tmp_path / "more/b.yml").write_text(
        "domain: team/b\ndescriptors: [{key: k, rate_limit: {unit: day}}]"
    )
    (tmp_path / "edge.yaml").write_text(CONFIG.replace("1000", "2000"))
    wait_until(lambda: remaining(node.rpc.ask("edge", hits("tokens=a", 0))) == [1990])
    assert node.rpc.ask("team/b", "k=1").overall_code == OVER
    assert node.rpc.ask("team_b", "k=1").overall_code == OK  # its client's name, not its own

    (tmp_path / "edge.yaml").write_text(CONFIG.replace("shadow_mode", "shadow_mod"))
    error = wait_until(lambda: node.status()["policies"]["file"]["error"])
    assert "edge.yaml:38" in error and 'did you mean "shadow_mode"' in error
    assert remaining(node.rpc.ask("edge", "tokens=a")) == [1989]


def fault(node):
    return node.status()["policies"]["file"]["error"] or ""


def limit_of(node, domain="edge"):
    return node.rpc.ask(domain, hits("tokens=a", 0)).statuses[0].current_limit.requests_per_unit


@pytest.mark.parametrize("flaw", ["wrong", "missing", "open for writing"])
def test_a_key_is_revoked_while_an_envoy_file_cannot_be_loaded(serve, stack, tmp_path, flaw):
    (kept, kept_entry), (revoked, revoked_entry) = new_key(role="gateway"), new_key(client="edge")
    node = serve(keys={"kept": kept_entry, "revoked": revoked_entry}, no_auth=False)
    node.rpc.metadata = [("authorization", f"Bearer {kept}")]
    node.http.token = revoked
    body = {"domain": "edge", "descriptors": [descriptor("user=free")]}
    assert node.http.post("/json", body).status == 200

    path = tmp_path / "edge.yaml"
    if flaw == "open for writing":
        stack.enter_context(path.open("w"))
    else:
        path.write_text("domain: [") if flaw == "wrong" else path.unlink()
        wait_until(lambda: fault(node))
    domains = {"edge": {"algorithm": "strict"}} | ({"coming": {}} if fault(node) else {})
    node.write_policies({"clients": {}, "keys": {"kept": kept_entry}, "domains": domains})
    wait_until(lambda: node.http.post("/json", body).status == 401, "the revocation", 20)
    assert limit_of(node) == 1000
    assert node.admin.get("/v1/clients/edge")["algorithm"] == "strict"
    assert (str(tmp_path) in fault(node)) == (flaw != "open for writing")


def test_envoy_files_are_reloaded_while_the_policy_file_is_wrong(serve, tmp_path):
    node = serve(settings={"algorithm": "strict"})
    node.write_policies({"clients": {}, "domains": {"egde": {"algorithm": "strict"}}})
    node.signal(signal.SIGHUP)
    wait_until(lambda: '"egde", which is not in' in fault(node))
    (tmp_path / "edge.yaml").write_text(CONFIG.replace("1000", "2000"))
    wait_until(lambda: limit_of(node) == 2000)
    assert "egde" in fault(node) and node.admin.get("/v1/clients/edge")["algorithm"] == "strict"

    # Neither draft would do alone.
    (tmp_path / "edge.yaml").write_text(CONFIG.replace("domain: edge", "domain: egde"))
    wait_until(lambda: limit_of(node, "egde") == 1000)
    assert not fault(node) and limit_of(node) == 0


def test_json_shares_the_counters(serve):
    node = serve()
    body = {"domain": "edge", "descriptors": [descriptor("user=ann"), descriptor("user=free")]}
    node.rpc.ask("edge", "user=ann")
    allowed = node.http.post("/json", body | {"hitsAddend": "1"})
    answer = allowed.json
    assert allowed.status == 200
    assert re.fullmatch(r"\d+s", answer["statuses"][0].pop("durationUntilReset"))
    limit = {"requestsPerUnit": 2, "unit": "YEAR", "name": "each-user"}
    statuses = [{"code": "OK", "currentLimit": limit}, {"code": "OK"}]
    assert answer == {"overallCode": "OK", "statuses": statuses}
    refused = node.http.post("/json", body)
    assert (refused.status, refused.json["overallCode"]) == (429, "OVER_LIMIT")

    own = descriptor("a=b", limit={"requests_per_unit": 9, "unit": "YEAR"}, hits_addend=4)
    response = node.http.post("/json", body | {"descriptors": [own]})
    assert response.json["statuses"][0]["limitRemaining"] == 5
    for wrong, field in [
        ({"hits": 1}, "hits"),
        ({"descriptors": [{"entries": [{"key": 1}]}]}, "descriptors[0].entries[0].key"),
        ({"descriptors": [own | {"limit": {"unit": "EON"}}]}, "descriptors[0].limit.unit"),
    ]:
        response = node.http.post("/json", body | wrong)
        assert (response.status, response.json["field"]) == (400, field)


def test_a_domain_is_a_client_to_keys_the_audit_and_administration(serve, redis, database):
    key, entry = new_key(client="edge", caller="mesh")
    node = serve(keys={"k": entry}, redis=redis.url, postgres=database.url, no_auth=False)
    node.rpc.metadata = [("authorization", f"Bearer {key}")]
    node.rpc.ask("edge", descriptor("path=/x", "user=ann"), "other=1", "user=b;c", hits_addend=2)
    with pytest.raises(grpc.RpcError) as raised:
        node.rpc.ask("another", "user=ann")
    assert raised.value.code() == grpc.StatusCode.PERMISSION_DENIED
    wait_shipped(node)
    assert database.sql("SELECT client, key, caller, allowed FROM sentinel.decisions") == [
        ("edge", "path=/x,user=ann;user=b%3Bc", "mesh", True)
    ]

    domain = {"name": "edge", "rules": 13, "algorithm": "fixed"}
    (listed,) = node.admin.get("/v1/clients").json["clients"]
    assert (listed["owner"], listed["domain"]) == ("file", domain)
    usage = node.admin.get("/v1/clients/edge/usage").json
    assert (usage["source"], usage["domain"], usage["limits"]) == ("shared", domain, [])
    (gauge,) = node.admin.get("/v1/usage").json["clients"]
    assert (gauge["source"], gauge["fullest"]) == ("shared", None)
    assert node.status()["clients"]["shares"][0]["domain"] == domain
    assert node.admin.get("/v1/clients/edge/trend").status == 200
    assert node.admin.post("/v1/clients/edge/reset", {}).status == 400
    assert node.admin.delete("/v1/clients/edge").status == 409
    assert node.admin.post("/v1/apply", {"clients": {}, "domains": {}}).status == 400
    node.http.token = key
    check = node.check("edge")
    assert check.status == 400 and "Envoy domain" in check.json["detail"]


def test_h2load_is_counted_exactly(serve, redis, tmp_path_factory):
    node = serve(redis=redis.url)
    request = message_type("rls.Request")(domain="edge", descriptors=[descriptor("tokens=a")])
    body = tmp_path_factory.mktemp("h2load") / "body"
    body.write_bytes(framed(request.SerializeToString()))
    # Windows of 16 bytes, so that every reply waits for flow control.
    command = ["h2load", "-n3000", "-c4", "-m100", "-w4", "-Hcontent-type: application/grpc"]
    url = f"http://{node.flags['grpc']}{SHOULD_RATE_LIMIT}"
    result = subprocess.run([*command, "-d", body, url], capture_output=True, text=True, timeout=60)
    assert "3000 succeeded" in result.stdout
    checks = node.status()["checks"]
    assert (checks["allowed"], checks["refused"], total_charged(redis)) == (1000, 2000, 1000)


@pytest.mark.parametrize(
    "descriptors, complaint",
    [
        ("[{value: v}]", "descriptors[0].key: is missing"),
        ("[{key: k}, {key: k}]", "descriptors[1]: an earlier descriptor has the same key"),
        ("[{key: k, rate_limit: {unit: fortnight}}]", "rate_limit.unit: must be second, minute"),
        ("[{key: k, rate_limit: {unit: day, unlimited: true}}]", "does not go with"),
        ("[{key: k, rate_limit: {unit: day, name: n, replaces: [{name: n}]}}]", "replace itself"),
        ("[{key: k, value: v, share_threshold: true}]", "share_threshold: needs a value with"),
        ("[{key: k, quota_mode: true}]", "quota_mode: is not supported"),
        ("[{key: k, metadata: {a: b}}]", "metadata: unknown field"),
        ("[{key: 'k*'}]", "not in a key"),
        ("{key: k}", "descriptors: must be a list"),
    ],
)
def test_validate_names_what_is_wrong(tmp_path, descriptors, complaint):
    (tmp_path / "d.yaml").write_text(f"domain: d\ndescriptors: {descriptors}\n")
    result = sentinel("validate", "--envoy-config", tmp_path)
    assert result.returncode == 1 and "d.yaml:2: " in result.stderr and complaint in result.stderr


def test_validate_holds_the_policy_file_to_the_domains(tmp_path):
    config, policies = tmp_path / "d.yaml", tmp_path / "policies.yaml"
    blanks = "{key: k, value: '', descriptors: [], rate_limit: {unlimited: true, unit: null}}"
    config.write_text(f"domain: d\ndescriptors: [{blanks}]")
    for text, expected in [
        ("clients: {}\ndomains: {'*': {algorithm: strict}}", "rules: 1, algorithm: strict"),
        ("clients: {}\ndomains: {e: {}}", 'the domain "e", which is not in'),
        ("clients: {}\ndomains: {d: {limits: 1}}", "policies.yaml:2: domains.d.limits: unknown"),
        ("clients: {d: {limits: [{limit: 1, window: 1s}]}}", "policy file has that name"),
    ]:
        policies.write_text(text)
        result = sentinel("validate", policies, "--envoy-config", config)
        assert expected in result.stdout + result.stderr


def test_validate_prints_domains_as_it_understood_them(tmp_path):
    config, policies = tmp_path / "edge.yaml", tmp_path / "policies.yaml"
    config.write_text(CONFIG)
    policies.write_text("clients: {}\ndomains: {edge: {Shadow: 'Yes', algorithm: STRICT}}")
    arguments = "validate", policies, "--envoy-config", config
    plain = re.sub(r".*_metric: true\n", "", re.sub("YEAR|Year", "year", CONFIG))
    assert json.loads(sentinel(*arguments, "--json").stdout) == {
        "clients": {},
        "domains": {"edge": {"shadow": True, "algorithm": "strict"}},
        "envoy_config": {"edge": yaml.safe_load(plain)},
    }
    assert "(clients: 0, keys: 0)" in sentinel(*arguments).stdout


def test_envoy_files_are_capped_together(tmp_path):
    for name in "ab":
        with open(tmp_path / name, "wb") as file:
            file.truncate(2**25 + 1)
    assert "holds over 67108864 bytes" in sentinel("validate", "--envoy-config", tmp_path).stderr


def test_the_example_is_valid():
    example = ROOT / "examples/envoy"
    result = sentinel("validate", example / "policies.yaml", "--envoy-config", example / "config")
    assert "edge (descriptors: 5, rules: 4" in result.stdout, result.stderr
