"""The usage routes and `sentinel export`."""

import csv
import datetime
import io
import json
from urllib.parse import urlencode

import pytest
from auditing import check_many, policies, wait_shipped

from harness import Client, new_key, sentinel

ROUTES = "usage", "trend", "refused", "outages", "decisions", "export"


def get(node, route, client="api", **parameters):
    response = node.admin.get(f"/v1/clients/{client}/{route}?{urlencode(parameters)}")
    assert response.status == 200, response
    return response


def export(database, *flags):
    return sentinel("export", "--postgres", database.url, *flags)


def add_counts(database, *rows):
    """Each row is (client, time, caller, source, unit, allowed, denied, charged)."""
    assert export(database, "--days", 1).returncode == 0  # creates the tables
    for row in rows:
        for span in "minute", "hour":
            database.sql(
                f"INSERT INTO sentinel.counts_by_{span} AS c VALUES"
                f" (%s, date_trunc('{span}', %s::timestamptz, 'UTC'), %s, %s, %s, %s, %s, %s)"
                " ON CONFLICT (client, at, caller, source, unit) DO UPDATE SET"
                " allowed = c.allowed + excluded.allowed, denied = c.denied + excluded.denied,"
                " charged = c.charged + excluded.charged",
                row,
            )


def requests(at, allowed, denied=0, client="api", caller="", source="shared"):
    return client, at, caller, source, "requests", allowed, denied, allowed


def figures(item):
    return item["allowed"], item["denied"]


def test_live_usage_needs_no_postgres_and_spends_nothing(nodes, redis):
    client = {
        "limits": [
            {"name": "all", "limit": 1000, "window": "1h", "unit": "tokens"},
            {"name": "each", "limit": 5, "window": "1h", "per": "key"},
            {"name": "ip", "limit": 9, "window": "1h", "per": "address", "key_type": "ip"},
        ],
        "plans": {"pro": {"each": 50}},
        "overrides": {"monitor": {"each": "unlimited"}},
    }
    for limit in client["limits"]:
        limit["algorithm"] = "strict"
    closed = {"on_outage": "closed", "limits": [{"limit": 3, "window": "1h"}]}
    a, b = nodes.start_many(2, {"clients": {"api": client, "bank": closed}}, redis=redis.url)
    check_many(a, 2, key="alice", keys={"address": "192.0.2.1"}, cost={"tokens": 100})

    def usage(**parameters):
        limits = get(b, "usage", **parameters)["limits"]
        return [(limit["limit"], limit["used"], limit["remaining"]) for limit in limits]

    assert usage() == [(1000, 200, 800), (5, None, None), (9, None, None)]
    assert usage(key="alice", **{"keys.address": "192.0.2.1"})[1:] == [(5, 2, 3), (9, 2, 7)]
    assert usage(key="alice", plan="pro")[1] == (50, 2, 48)
    assert usage(key="monitor")[:2] == [(1000, 200, 800), (None, None, None)]
    assert b.admin.get("/v1/clients/api/usage?keys.address=x")["field"] == "keys.address"
    assert b.admin.get("/v1/clients/api/trend").status == 501

    redis.kill()
    assert get(b, "usage")["source"] == "fallback"
    bank = get(b, "usage", "bank")
    assert (bank["source"], bank["limits"][0]["used"]) == ("none", None)


def test_live_usage_describes_buckets_calendar_windows_and_concurrency(nodes):
    bucket = {"limit": 10, "window": "1d", "algorithm": "bucket", "burst": 30}
    limits = [
        {"name": "a"} | bucket,
        {"name": "b", "per": "key"} | bucket,
        {"name": "c", "limit": 7, "window": "month", "algorithm": "fixed"},
        {"name": "d", "concurrent": 4, "lease": "2m"},
    ]
    node = nodes.start({"clients": {"api": {"limits": limits}}})
    fields = "limit", "refill", "used", "window", "concurrent"
    assert [tuple(map(limit.get, fields)) for limit in get(node, "usage")["limits"]] == [
        (30, 10, 0, "1d", False),
        (30, 10, None, "1d", False),
        (7, None, 0, "month", False),
        (4, None, 0, "2m", True),
    ]


def test_all_clients_are_listed_nearest_their_limit_first(nodes, redis):
    limits = [{"name": n, "limit": size, "window": "1d"} for n, size in (("a", 100), ("b", 10))]
    clients = {f"c{i:03}": {"limits": limits} for i in range(600)}
    node = nodes.start({"clients": clients | policies()["clients"]}, redis=redis.url)
    for client, count in ("c599", 9), ("c300", 5), ("c007", 1):
        check_many(node, count, client)

    def names(**parameters):
        page = node.admin.get(f"/v1/usage?{urlencode(parameters)}")
        return page["total"], [client["client"] for client in page["clients"]]

    assert names(limit=4) == (601, ["c599", "c300", "c007", "c000"])
    assert names(offset=600) == (601, ["api"])
    assert names(search="C59", sort="name", offset=8) == (10, ["c598", "c599"])
    fullest = node.admin.get("/v1/usage")["clients"][0]["fullest"]
    assert (fullest["name"], fullest["used"], fullest["limit"]) == ("b", 9, 10)
    assert node.admin.get("/v1/usage?sort=size")["field"] == "sort"


def test_a_clients_key_reads_only_its_own(nodes, database):
    key, entry = new_key(client="api")
    document = policies() | {"keys": {"own": entry}}
    document["clients"]["other"] = document["clients"]["api"]
    node = nodes.start(document, postgres=database.url)
    (foreign,) = check_many(node, 1, "other")
    wait_shipped(node)
    own = Client(node.address, key)
    for route in ROUTES:
        assert own.get(f"/v1/clients/api/{route}").status == 200
        assert own.get(f"/v1/clients/other/{route}").status == 403
        assert node.http.get(f"/v1/clients/api/{route}").status == 401
        assert node.admin.get(f"/v1/clients/nobody/{route}").status == 404
    assert own.get("/v1/usage").status == 403
    assert own.get(f"/v1/clients/api/decisions?id={foreign}")["decisions"] == []
    assert own.get("/v1/clients/api/trend")["total"]["allowed"] == 0
    assert own.get("/v1/clients/api/export?format=json").json == []
    own.close()


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
def test_a_trend_divides_by_day_caller_and_source(nodes, database, pgbouncer, pooled):
    add_counts(
        database,
        requests("2026-02-28 23:59Z", 1000),
        requests("2026-03-01 00:00Z", 5, 1, caller="a"),
        ("api", "2026-03-01 00:00Z", "a", "shared", "tokens", 0, 0, 700),
        requests("2026-03-29 22:58Z", 20, 2, source="fallback"),
        requests("2026-03-29 22:59Z", 0, 3, source="none"),
        requests("2026-03-29 23:01Z", 1, caller="a", source="fallback"),
        requests("2026-03-31 23:00Z", 300),
        requests("2026-03-05 12:00Z", 9999, client="other"),
    )
    node = nodes.start(policies(), postgres=(pgbouncer(database) if pooled else database).url)
    march = {"month": "2026-03", "timezone": "Europe/London"}  # clocks go forward on the 29th

    trend = get(node, "trend", **march)
    charged = {"requests": 26, "tokens": 700}
    assert trend["total"] == {"allowed": 26, "denied": 6, "in_outage": 26, "charged": charged}
    assert len(trend["points"]) == 31 and not trend["has_gaps"]
    assert {p["at"]: figures(p) for p in trend["points"] if p["allowed"]} == {
        "2026-03-01T00:00:00+00:00": (5, 1),
        "2026-03-29T00:00:00+00:00": (20, 5),
        "2026-03-30T00:00:00+01:00": (1, 0),
    }
    assert [(c["caller"], *figures(c)) for c in trend["callers"]] == [(None, 20, 5), ("a", 6, 1)]
    assert [s["source"] for s in trend["sources"]] == ["fallback", "none", "shared"]
    assert figures(get(node, "trend", caller="a", source="shared", **march)["total"]) == (5, 1)
    assert len(get(node, "trend", step="hour", **march)["points"]) == 31 * 24 - 1
    assert [(o["to"], *figures(o)) for o in get(node, "outages", **march)["outages"]] == [
        ("2026-03-30T00:02:00+01:00", 1, 0),
        ("2026-03-30T00:00:00+01:00", 20, 5),
    ]
    for days in 1, 10, 15, 400:
        assert len(get(node, "trend", days=days)["points"]) == days


def test_days_are_right_where_they_do_not_begin_on_the_hour_or_at_midnight(nodes, database):
    india = [requests("2026-04-30 18:29Z", 1), requests("2026-04-30 18:30Z", 10)]
    chile = [requests("2026-09-06 04:00Z", 100), requests("2026-09-30 12:00Z", 1000)]
    add_counts(database, *india, *chile)
    node = nodes.start(policies(), postgres=database.url)

    def allowed(month, timezone):
        points = get(node, "trend", month=month, timezone=timezone)["points"]
        return len(points), {p["at"][:10]: p["allowed"] for p in points if p["allowed"]}

    assert allowed("2026-04", "Asia/Kolkata") == (30, {"2026-04-30": 1})
    assert allowed("2026-05", "Asia/Kolkata") == (31, {"2026-05-01": 10})
    assert allowed("2026-09", "America/Santiago") == (30, {"2026-09-06": 100, "2026-09-30": 1000})


def test_the_most_refused_keys_are_known_with_or_without_rows(nodes, database):
    document = policies(1)
    document["clients"]["web"] = policies(1, audit="counts")["clients"]["api"]
    node = nodes.start(document, postgres=database.url)
    for client in "api", "web":
        for key, count in ("rare", 2), ("often", 30), ("never", 1):
            check_many(node, count, client, key)
    wait_shipped(node)
    for client in "api", "web":
        keys = get(node, "refused", client)["keys"]
        assert [(key["key"], key["denied"]) for key in keys] == [("often", 29), ("rare", 1)]

    for wave in range(3):
        node.http.post(
            "/v1/checks", [{"client": "api", "key": f"{wave}-{i // 2}"} for i in range(180)]
        )
        wait_shipped(node)
    largest_hour = (
        "SELECT count(*) FROM sentinel.refusals_by_hour GROUP BY client, at ORDER BY 1 DESC"
    )
    assert database.sql(largest_hour)[0][0] <= 200
    assert get(node, "refused", limit=1)["keys"][0]["key"] == "often"


def test_decisions_come_newest_first_in_pages_and_can_be_filtered(nodes, database):
    node = nodes.start(policies(100), postgres=database.url)
    first = check_many(node, 150, caller="a")
    wait_shipped(node)
    second = check_many(node, 60, key="<b>", caller="b", request_id="r&1")
    wait_shipped(node)

    def ids(**filters):
        found, cursor = [], ""
        while cursor is not None:
            page = get(node, "decisions", limit=70, cursor=cursor, **filters)
            assert page["decisions"] or not found
            found, cursor = found + [d["id"] for d in page["decisions"]], page["next"]
        return found[::-1]

    assert ids() == [*first, *second]
    assert ids(allowed="false") == ids(reason="over_limit") == list(first)[100:]
    assert ids(caller="b") == ids(key="<b>") == ids(request_id="r&1") == list(second)
    assert ids(source="fallback") == []
    (decision,) = get(node, "decisions", id=next(iter(second)))["decisions"]
    assert ids(to=decision["at"]) == list(first)
    assert ids(**{"from": decision["at"]}) == list(second)
    assert (decision["key"], decision["cost"], decision["node"]) == ("<b>", {"requests": 1}, "n1")


def test_a_bad_parameter_is_named_and_a_postgres_outage_is_a_503(nodes, database, proxy):
    link = proxy(database.address)
    key, entry = new_key(client="api")
    node = nodes.start(
        policies() | {"keys": {"own": entry}}, postgres=database.via(link.address).url
    )
    bad = {
        "trend": "days=0 days=x month=2026-13 timezone=Mars/Base timezone=UTC%2B3 step=week"
        " timezone=Europe/Paris%2B1 step=minute source=redis caller=%ff limit=1001"
        " month=2026-01&days=1",
        "decisions": "allowed=maybe id=1 from=soon cursor=1_2 key=%00 reason=none",
        "export": "by=key format=xml",
    }
    for route, queries in bad.items():
        for query in queries.split():
            response = node.admin.get(f"/v1/clients/api/{route}?{query}")
            assert (response.status, response.json.get("field")) == (400, query.split("=")[0])
    assert node.admin.get("/v1/clients/api/trend?dyas=3").status == 400

    link.refuse()
    for route in ROUTES:
        assert node.admin.get(f"/v1/clients/api/{route}").status == (
            200 if route == "usage" else 503
        )
    refusal = node.http.get("/v1/clients/api/trend", {"Authorization": f"Bearer {key}"})
    assert refusal.status == 503 and link.address.host not in refusal.text
    link.heal()
    get(node, "trend")


def test_export_gives_a_month_by_caller_in_cells_that_are_safe_to_open(nodes, database):
    callers = ["\t=1", " =1", "+1", "-1", "=cmd|' /c calc'!A1", "@sum", 'a,"b"\nc']
    add_counts(
        database,
        requests("2026-05-31 22:59Z", 1000),
        *(requests("2026-05-31 23:00Z", 2, 1, caller=caller) for caller in callers),
        requests("2026-06-30 22:59Z", 7, client="llm"),
        ("llm", "2026-06-30 22:59Z", "", "shared", "tokens", 0, 0, 10**19),
    )
    june = "--month", "2026-06", "--timezone", "Europe/London"
    result = export(database, *june, "--by", "caller")
    assert (result.returncode, result.stderr) == (0, "")
    assert list(csv.reader(io.StringIO(result.stdout))) == [
        ["client", "caller", "allowed", "denied", "charged_requests", "charged_tokens"],
        *(["api", c if c[0] == "a" else "'" + c, "2", "1", "2", "0"] for c in callers),
        ["llm", "", "7", "0", "7", str(10**19)],
    ]
    as_json = json.loads(export(database, *june, "--by", "Source, day", "--format", "JSON").stdout)
    assert [(row["client"], row["day"], row["source"], *figures(row)) for row in as_json] == [
        ("api", "2026-06-01", "shared", 14, 7),
        ("llm", "2026-06-30", "shared", 7, 0),
    ]

    node = nodes.start(policies(), postgres=database.url)
    served = get(node, "export", month="2026-06", timezone="Europe/London", by="caller")
    assert served.headers["content-type"].startswith("text/csv")
    assert served.text == export(database, *june, "--by", "caller", "--client", "api").stdout
    mistake = export(database, "--month", "December")
    assert mistake.returncode == 2 and "--month: must be a year and a month" in mistake.stderr


def test_export_covers_every_client_and_warns_of_a_node_that_has_not_shipped(nodes, database):
    node = nodes.start(policies(), postgres=database.url)
    check_many(node, 1)
    wait_shipped(node)
    database.sql(
        "INSERT INTO sentinel.counts_by_hour SELECT 'c' || n, at, caller, source, unit, n, 0, n"
        " FROM sentinel.counts_by_hour, generate_series(1, 250) n"
    )
    result = export(database, "--days", 2, "--strict", "--format", "json")
    assert (result.returncode, result.stderr) == (0, "")
    assert sorted(row["allowed"] for row in json.loads(result.stdout)) == [1, *range(1, 251)]

    node.kill()
    database.sql("UPDATE sentinel.journals SET shipped_until = %s", [datetime.date(2026, 1, 9)])
    result = export(database, "--days", 2, "--strict")
    assert result.returncode == 3 and "node n1 may have records" in result.stderr
    assert export(database, "--month", "2025-12").stderr == ""
    node.start().stop()
    assert export(database, "--days", 2).stderr == ""
