"""TLS to Redis, and the least that its user needs to be allowed."""

import re

import pytest
from traffic import KEYS, POLICIES, shared_answer

from harness import ROOT, Redis, new_address, sentinel
from harness.certificates import Authority
from harness.redis_groups import RedisCluster, RedisSentinels, call


def start_tls_redis(stack, pair):
    """Returns the server and its URL."""
    address = new_address()
    files = ["--tls-cert-file", str(pair.certificate), "--tls-key-file", str(pair.key)]
    tls = ["--tls-port", str(address.port), "--tls-auth-clients", "no", *files]
    return stack.enter_context(Redis(*tls, password="hunter2")), f"rediss://:hunter2@{address}"


def test_counts_are_shared_over_tls(nodes, stack, authority):
    redis, url = start_tls_redis(stack, authority.issue())
    node = nodes.start(POLICIES, redis=url, redis_ca=authority.path)
    answers = node.http.post(
        "/v1/checks", [{"client": "open", "key": f"{i:0100}"} for i in range(999)]
    )
    assert {answer["source"] for answer in answers.json} == {"shared"}
    assert len(redis.client.keys("*:open:*")) == 999
    assert node.status()["redis"]["tls"]


@pytest.mark.parametrize("flaw", ["name", "authority", "no authority", "age"])
def test_a_bad_certificate_is_refused_before_the_password_is_sent(
    nodes, stack, authority, tmp_path, flaw
):
    pair, ca, cause = {
        "name": (authority.issue("a", hosts=["elsewhere.test"]), authority.path, "mismatch"),
        "authority": (authority.issue("b"), Authority(tmp_path, "other").path, "issuer"),
        "no authority": (authority.issue("c"), None, "issuer"),
        "age": (authority.issue("d", days=-1), authority.path, "expired"),
    }[flaw]
    redis, url = start_tls_redis(stack, pair)
    redis.client.config_resetstat()
    node = nodes.create(POLICIES, redis=url, redis_ca=ca).start()
    node.wait_mode("fallback")
    assert re.search(f"TLS failed: .*{cause}", node.status()["redis"]["last_error"])
    assert "cmdstat_auth" not in redis.client.info("commandstats")


def test_a_certificate_is_presented_to_a_redis_that_asks(nodes, stack, authority):
    redis, url = start_tls_redis(stack, authority.issue())
    call(redis, "CONFIG", "SET", "tls-ca-cert-file", str(authority.path))
    call(redis, "CONFIG", "SET", "tls-auth-clients", "yes")
    flags = {"redis": url, "redis_ca": authority.path}
    nodes.create(POLICIES, **flags).start().wait_mode("fallback")

    own = authority.issue("node")
    node = nodes.start(POLICIES, redis_cert=own.certificate, redis_key=own.key, **flags)
    assert node.check("closed")["source"] == "shared"


def test_a_failover_is_followed_over_tls(nodes, stack, authority, tmp_path):
    group = RedisSentinels(stack, password="hunter2", sentinel_password="hunter3", tls=authority)
    own = authority.issue("node")
    flags = {"redis": group.url(":hunter2@"), "redis_sentinel_password": "hunter3"}
    flags |= {"redis_cert": own.certificate, "redis_key": own.key}
    assert flags["redis"].startswith("rediss+sentinel://")
    node = nodes.start(POLICIES, redis_ca=authority.path, **flags)
    assert node.check("tight", cost=40)["source"] == "shared"
    group.kill_primary()
    assert shared_answer(node, "tight")["remaining"] == 60
    assert node.check("open", key="after")["source"] == "shared"
    assert group.replica.client.keys("*:after")

    wary = nodes.create(POLICIES, redis_ca=Authority(tmp_path, "other").path, **flags).start()
    wary.wait_mode("fallback")
    assert "TLS failed" in wary.status()["redis"]["last_error"]


def test_verification_can_be_turned_off_with_a_warning(nodes, stack, authority):
    _, url = start_tls_redis(stack, authority.issue(hosts=["elsewhere.test"]))
    node = nodes.start(POLICIES, redis=url, redis_unverified=True)
    assert node.check("closed")["source"] == "shared"
    assert "not verified" in node.log


@pytest.mark.parametrize(
    "scheme, option, message",
    [
        ("redis", "--redis-ca", "starts with rediss"),
        ("rediss", "--redis-ca", "absent.pem"),
        ("rediss", "--redis-cert", "given together"),
        ("redis", "--redis-sentinel-user", "needs a redis+sentinel://"),
    ],
)
def test_an_option_that_cannot_work_stops_the_start(scheme, option, message):
    result = sentinel(
        *("node", "--policies", ROOT / "examples/policies.yaml", "--no-auth"),
        *("--listen", new_address(), "--admin", new_address()),
        *("--redis", f"{scheme}://{new_address()}", option, "absent.pem"),
    )
    assert result.returncode and message in result.stderr


def test_the_documented_acl_is_enough(nodes, stack):
    [rules] = re.findall(r"ACL SETUSER (.*?)```", (ROOT / "docs/redis.md").read_text(), re.S)
    cluster = RedisCluster(stack, shards=1)
    [shard] = cluster.shards
    call(shard, "ACL", "SETUSER", *rules.split())
    node = nodes.start(POLICIES, redis=f"redis+cluster://sentinel:PASSWORD@{shard.address}")

    for key in KEYS[:3]:
        decision = node.check("open", key=key, cost=5, reserve=True, idempotency_key=key)
        assert decision["source"] == "shared"
        assert node.http.post("/v1/settle", {"ticket": decision["ticket"], "cost": 2}).status == 200
    assert node.http.post("/v1/pause", {"client": "tight", "for_ms": 1000})["shared"]
    shard.client.flushall()
    node.wait_log("may have lost data")
    node.stop()
    assert call(shard, "ACL", "LOG") == []
