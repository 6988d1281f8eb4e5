"""The dashboard in headless Chromium, against real nodes."""

import csv
import json
import re

import pytest
from auditing import wait_shipped
from selenium.webdriver import ActionChains, Keys

from harness import ROOT, Client, burst, new_key, wait_until
from harness.browser import Browser
from harness.redis_groups import RedisCluster

LIMIT = '[aria-label="Limit default"]'
BY_DAY = '[aria-label="Checks by day"]'
SECOND_LIMIT = '//fieldset[@aria-label="Limit 2"]'


def hourly(limit, **fields):
    """Strict, so that nothing fades while a test looks at it."""
    return {"limits": [{"limit": limit, "window": "1h", "algorithm": "strict", **fields}]}


@pytest.fixture(scope="module")
def shared_browser():
    with Browser() as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    """An exception on the page, or a breach of its security policy, fails the test."""
    yield shared_browser
    shared_browser.devtools("Emulation.setTimezoneOverride", timezoneId="")
    shared_browser.emulate()
    shared_browser.driver.get("about:blank")
    assert shared_browser.faults() == []


def start_with_key(nodes, clients, **options):
    """A node, and a key for the first of its clients."""
    key, entry = new_key(client=next(iter(clients)))
    return nodes.start({"clients": clients, "keys": {"own": entry}}, **options), key


def sign_in_as_admin(browser, node, place=""):
    browser.sign_in(node.admin.address, node.admin.token, place)


def wait_rows(browser, expected, within="main", columns=slice(None)):
    wait_until(lambda: [row[columns] for row in browser.rows(within)] == expected, repr(expected))


def add_history(database, client):
    """Each of the last 39 days has figures of its own, at noon UTC."""
    for table in "counts_by_minute", "counts_by_hour":
        database.sql(
            f"""INSERT INTO sentinel.{table}
                SELECT %s, date_trunc('day', now(), 'UTC') + interval '12h' - age * interval '24h',
                    'batch', CASE age WHEN 12 THEN 'fallback' ELSE 'shared' END, 'requests',
                    1000 + age, age, 1000 + age
                FROM generate_series(1, 39) age""",
            [client],
        )


def test_live_usage_follows_checks_without_redis_or_postgres(nodes, browser):
    limits = hourly(10)["limits"] + hourly(3, name="each", per="account")["limits"]
    limits[0]["name"] = "default"
    node, key = start_with_key(nodes, {"bank": {"limits": limits}})
    browser.sign_in(node.address, key)
    browser.wait_text("10 requests per hour.* 10 left, 0 spent", LIMIT)
    browser.wait_text("runs without PostgreSQL")

    browser.type("For account", "acme")
    assert node.check("bank", cost=3, keys={"account": "acme"}).allowed
    browser.wait_text(r"7 left, 3 spent 30% used All back in (1 h|59 min)", LIMIT)
    browser.wait_text("0 left, 3 spent Used up", '[aria-label="Limit each"]')
    assert browser.driver.switch_to.active_element == browser.control("For account")

    node.stop()
    browser.wait_text("Live usage cannot be refreshed.* s old.* 7 left")
    node.start()
    wait_until(lambda: "cannot be refreshed" not in browser.texts("main")[0], "the page to recover")


def test_each_kind_of_limit_is_put_in_its_own_words(nodes, browser):
    limits = [
        {"name": "a", "limit": 60, "window": "1m", "burst": 10},
        {"name": "b", "limit": 9000, "window": "month", "unit": "tokens"},
        {"name": "c", "concurrent": 4, "lease": "30s", "per": "key"},
    ]
    node, key = start_with_key(nodes, {"llm": {"limits": limits}})
    browser.sign_in(node.address, key)
    assert wait_until(lambda: browser.texts(".limit h3")) == [
        "60 requests per minute, in bursts of 10, on this node",
        "9,000 tokens per calendar month, on this node",
        "4 at a time, for each key",
    ]


def test_an_envoy_domain_is_shown_without_limits(nodes, browser):
    sign_in_as_admin(browser, nodes.start(envoy_config=ROOT / "examples/envoy/config"))
    browser.wait_text(r"Envoy domain, \d+ rules")
    browser.click("edge")
    browser.wait_text(r"An Envoy domain with \d+ rules")
    browser.click("Policy")
    browser.wait_text("Its rules are in the --envoy-config files")


def test_trends_match_sql_over_10_15_and_30_days(nodes, redis, database, browser):
    clients = {"bank": hourly(5), "other": hourly(5)}
    node, key = start_with_key(nodes, clients, redis=redis.url, postgres=database.url)
    for number in range(8):
        node.check("bank", caller="billing", key="eve" if number < 7 else "bob")
    wait_shipped(node)
    for client in clients:
        add_history(database, client)
    browser.sign_in(node.address, key)
    browser.click("As a table (days in UTC)")

    recent = """FROM sentinel.usage WHERE client = 'bank'
                AND minute >= date_trunc('day', now(), 'UTC') - (%s - 1) * interval '24h'"""
    sums = "sum(allowed)::int, sum(denied)::int"
    for days in 10, 15, 30:
        browser.click(f"{days} days")
        wait_until(lambda: len(browser.rows(BY_DAY)) == days, f"{days} days")
        day = "date_trunc('day', minute, 'UTC')"
        by_day = database.sql(f"SELECT {sums} {recent} GROUP BY {day} ORDER BY {day}", [days])
        assert [row[1:] for row in browser.rows(BY_DAY)] == [[f"{a:,}", f"{d}"] for a, d in by_day]
        allowed, denied = map(list, zip(*by_day))
        assert browser.texts(f"{BY_DAY} .figure") == [f"{sum(allowed):,}", f"{sum(denied):,}"]
        chart = "Chart.getChart(document.querySelector('daily-chart').canvas)"
        assert browser.run(f"return {chart}.data.datasets.map((d) => d.data)") == [allowed, denied]

        callers = database.sql(f"SELECT caller, {sums} {recent} GROUP BY 1 ORDER BY 2 DESC", [days])
        assert browser.rows("[aria-label=Callers]") == [
            [c, f"{a:,}", f"{d}"] for c, a, d in callers
        ]
        outages = [row[1:] for row in browser.rows('[aria-label="Periods in fallback"]')]
        assert outages == ([["1,012", "12"]] if days > 12 else [])
    assert browser.rows('[aria-label="Most refused keys"]') == [["eve", "2"], ["bob", "1"]]
    assert browser.run("return Object.keys(Chart.instances).length") == 1

    browser.click("Download CSV")
    file = browser.downloads / "bank-30-days.csv"
    wait_until(file.exists, "the download")
    rows = list(csv.DictReader(file.read_text().splitlines()))
    assert sum(int(row["allowed"]) for row in rows) == sum(allowed)

    browser.devtools("Emulation.setTimezoneOverride", timezoneId="Asia/Tokyo")
    browser.open(node.address, "?days=10")
    browser.wait_text("days in Asia/Tokyo")
    assert len(browser.rows(BY_DAY)) == 10


def test_decisions_are_paged_and_filtered(nodes, redis, database, browser):
    node, key = start_with_key(nodes, {"bank": hourly(58)}, redis=redis.url, postgres=database.url)
    for number in range(60):
        node.check("bank", caller=f"service-{number % 20}", request_id=f"r{number}")
    wait_shipped(node)
    request_ids = slice(6, 7)

    browser.sign_in(node.address, key)
    browser.click("Decisions")
    browser.click("Show more")
    wait_rows(browser, [[f"r{number}"] for number in reversed(range(60))], columns=request_ids)
    browser.type("Caller", "service-19")
    wait_rows(browser, [["r59"], ["r39"], ["r19"]], columns=request_ids)
    browser.choose("Result", "Refused")
    wait_rows(browser, [["Refused over the limit"]], columns=slice(1))
    browser.type("Key", "nobody")
    browser.wait_text("No decision matches")


def test_a_decision_shows_its_wait_and_its_settlement(nodes, redis, database, browser):
    clients = {"llm": hourly(5000, unit="tokens")}
    node, key = start_with_key(nodes, clients, redis=redis.url, postgres=database.url)
    assert node.http.post("/v1/pause", {"client": "llm", "for_ms": 1000}).status == 200
    answer = node.check("llm", cost={"tokens": 1200}, reserve=True, wait_ms=20000)
    assert (
        node.http.post("/v1/settle", {"ticket": answer["ticket"], "cost": {"tokens": 9}}).status
        == 200
    )
    wait_shipped(node)

    browser.sign_in(node.address, key)
    browser.click("Decisions")
    browser.wait_text(rf"Allowed after {answer['waited_ms']:,} ms")
    wait_rows(browser, [["9 tokens, settled from 1,200 tokens"]], columns=slice(4, 5))


def test_a_client_sees_nothing_of_another(nodes, database, browser):
    clients = {"bank": hourly(5), "rival": hourly(777)}
    node, key = start_with_key(nodes, clients, postgres=database.url)
    node.check("rival", caller="secret-service")
    wait_shipped(node)

    browser.sign_in(node.admin.address, key)
    for place in "clients/rival", "clients/rival/decisions", "clients", "cluster", "keys":
        browser.open(node.admin.address, place)
        browser.wait_text("5 left.* No checks in this period")
        assert not re.search("rival|777|secret-service", browser.driver.page_source)
    assert browser.texts("nav a") == ["Usage", "Decisions"]

    reports = "", "/usage", "/trend", "/refused", "/outages", "/decisions", "/export"
    paths = [f"v1/clients/rival{report}" for report in reports] + ["v1/usage", "v1/history"]
    ask = """const [paths, done] = arguments;
        import("./dashboard/api.js").then(({ request }) => Promise.all(paths.map((path) =>
          request(path).catch((error) => error).then(({ status }) => status)))).then(done)"""
    assert browser.driver.execute_async_script(ask, paths) == [403] * len(paths)


def test_signing_in_explains_each_wrong_key_and_keeps_the_right_one_out_of_addresses(
    nodes, browser
):
    gateway, entry = new_key(role="gateway")
    own, own_entry = new_key(client="bank")
    node = nodes.start({"clients": {"bank": hourly(5)}, "keys": {"g": entry, "own": own_entry}})
    browser.open(node.address)
    for key, complaint in [
        ("", "Enter a key"),
        ("wrong", "The key is not known"),
        ("“quoted”", "only ASCII"),
        (gateway, "can only make checks"),
        (node.admin.token, "open the admin port"),
    ]:
        browser.type("Key", f"{key}\n")
        browser.wait_text(complaint, "#fault")
        assert browser.run("return sessionStorage.length") == 0

    browser.type("Key", f" Bearer {own} \n")
    browser.wait_text("5 left")
    asked = browser.run("return performance.getEntriesByType('resource').map(({name}) => name)")
    for address in [*asked, browser.driver.current_url]:
        assert address.startswith(f"http://{node.address}/") and own not in address

    node.write_policies({"clients": {"bank": hourly(5)}})
    browser.wait_text("This key is no longer valid.* Sign in")
    assert browser.run("return sessionStorage.length") == 0


def test_a_changed_limit_binds_the_next_check_on_another_node(nodes, redis, database, browser):
    first, second = nodes.start_many(2, redis=redis.url, postgres=database.url)
    sign_in_as_admin(browser, first)
    browser.wait_text("There are no clients yet")
    browser.click("New client")
    browser.type("Client name", "bank")
    browser.type("Limit", "1")
    browser.type("Window", "1 hour\n")
    browser.wait_text("Saved, and in force on 2 of 2 nodes")
    assert [second.check("bank").allowed for _ in range(2)] == [True, False]

    browser.click("Policy")
    browser.type("Limit", "2\n")
    browser.wait_text("Saved, and in force on 2 of 2 nodes")
    assert [second.check("bank").allowed for _ in range(2)] == [True, False]
    browser.wait_text("2 requests per hour")
    browser.click("History", within="//main")
    changes = ["limits[0].limit 1 → 2"], ["limits[0].limit 1 limits[0].window 1h"]
    wait_rows(browser, list(changes), columns=slice(3, 4))

    browser.click("Policy")
    browser.click("Delete client")
    browser.click("Delete", within="//dialog")
    browser.wait_text("Deleted bank.* There are no clients yet")
    assert second.check("bank").status == 404


def test_the_editor_shows_errors_by_the_field_and_loses_nothing(nodes, redis, database, browser):
    node = nodes.start({"clients": {"filed": hourly(5)}}, redis=redis.url, postgres=database.url)
    each = hourly(5, name="each", per="key", key_type="ip", optional=True, margin="2s", spread=1)
    policy = each | {"shadow": True, "outage_fraction": 0.25, "plans": {"pro": {"each": 9}}}
    assert node.admin.put("/v1/clients/web", policy).status == 201
    stored = node.admin.get("/v1/clients/web").json

    def assert_fault(label, complaint, within=""):
        browser.click("Save")
        browser.wait_text(complaint, "#fault")
        control = browser.control(label, within)
        assert browser.driver.switch_to.active_element == control
        assert browser.texts("[aria-invalid]") and control.get_attribute("aria-invalid") == "true"

    sign_in_as_admin(browser, node, "clients/web/policy")
    browser.click("Add a limit")
    for label, text in ("Name", "all"), ("Limit", "100"), ("Window", "60"):
        browser.type(label, text, SECOND_LIMIT)
    assert_fault("Window", "needs a unit", SECOND_LIMIT)
    browser.click("Remove", SECOND_LIMIT)
    browser.type("Overrides", "{oops")
    assert_fault("Overrides", "JSON")
    browser.type("Overrides", json.dumps({"10.0.0.1": {"nonesuch": 1}}))
    assert_fault("Overrides", "nonesuch")
    browser.type("Overrides", "")
    browser.click("Save")
    browser.wait_text("Saved")
    assert node.admin.get("/v1/clients/web").json == stored

    browser.click("Policy")
    browser.type("Limit", "6")
    node.admin.put("/v1/clients/web", hourly(7))
    browser.click("Save")
    browser.wait_text("someone else has changed this client")
    browser.go("new")
    for label, text in ("Client name", "web"), ("Limit", "1"), ("Window", "1m\n"):
        browser.type(label, text)
    browser.wait_text("already a client with this name", "#fault")
    assert node.admin.get("/v1/clients/web").json == hourly(7)

    browser.go("clients/filed/policy")
    browser.wait_text("Read-only. The node's policy file owns this client")
    assert not browser.control("Limit").is_enabled() and "Save" not in browser.texts("button")


def test_an_issued_key_works_until_it_is_revoked_and_a_viewer_only_reads(nodes, database, browser):
    node = nodes.start(postgres=database.url, no_auth=False)
    node.admin.put("/v1/clients/bank", hourly(5))
    sign_in_as_admin(browser, node, "keys")
    browser.type("Name", "billing")
    browser.type("Client", "nonesuch\n")
    browser.wait_text('no client called "nonesuch"', "#fault")
    browser.type("Client", "bank\n")
    secret = browser.control("Copy the key now: it is not shown again").get_attribute("value")
    caller = Client(node.address, secret)
    for choice, status in ("Cancel", 200), ("Revoke", 401):
        browser.click("Revoke", within="//table")
        browser.click(choice, within="//dialog")
        browser.wait_text("Revoked billing" if choice == "Revoke" else "Issued billing")
        assert caller.check("bank").status == status

    browser.click("Sign out")
    browser.sign_in(node.admin.address, node.admin.post("/v1/keys", {"role": "viewer"})["key"])
    for place, words in [
        ("clients", "1–1 of 1"),
        ("clients/bank/policy", "Changes need the admin token"),
        ("keys", "viewer"),
    ]:
        browser.go(place)
        browser.wait_text(words, "main")
        assert not re.search("New client|Save|Issue|Revoke", browser.texts("main")[0])


def test_clients_are_sorted_by_fullness_searched_and_paged(nodes, redis, browser):
    names = [f"c{number:03}" for number in range(120)]
    node = nodes.start({"clients": dict.fromkeys(names, hourly(200))}, redis=redis.url)
    burst([node.http], [{"client": name, "cost": cost} for cost, name in enumerate(names, 81)])

    def wait_names(expected):
        wait_rows(browser, [[name] for name in expected], columns=slice(1))

    sign_in_as_admin(browser, node)
    wait_names(names[:69:-1])
    assert browser.rows()[0] == ["c119", "200 requests per hour", "0", "Used up"]
    browser.click("Next")
    wait_names(names[69:19:-1])
    browser.type("Search by name", "C00")
    wait_names(names[9::-1])
    browser.choose("Sort by", "Name")
    wait_names(names[:10])
    browser.click("c003")
    browser.wait_text("116 left")
    browser.driver.back()
    wait_names(names[:10])


def test_the_banner_and_the_cluster_view_tell_of_outages(nodes, redis, browser):
    clients = {"web": hourly(60), "bank": hourly(5) | {"on_outage": "closed"}}
    first, _, third = nodes.start_many(3, {"clients": clients}, redis=redis.url, gossip=True)
    sign_in_as_admin(browser, first, "cluster")
    browser.wait_text("All is well: 3 of 3 nodes are counting in Redis")
    wait_rows(browser, [["Closed", "33.3%", "All 3"]] * 3, columns=slice(3, 6))

    browser.go("clients/web")
    redis.kill()
    browser.wait_text(
        r"^Redis unreachable for \d+ s: 3 of 3 nodes are on local budgets; "
        r"1 fail-closed client is being refused\.",
        ".banner",
    )
    browser.wait_text("on local budgets.* 10 requests per hour, on this node", "main")
    browser.go("clients/bank")
    browser.wait_text("This client fails closed", "main")

    redis.start()
    wait_until(lambda: browser.texts(".banner") == [""], "the banner to go")
    third.kill()
    browser.click("Cluster")
    browser.wait_text("^n3 is down or cut off: n1 knows 2 of 3 to be serving", ".verdict")
    wait_rows(browser, [["50%", "2 of 3, not n3"]] * 2 + [["–", "–"]], columns=slice(4, 6))


def test_the_cluster_view_names_a_node_that_only_redis_hears(nodes, redis, browser):
    options = {"policies": {"clients": {}}, "redis": redis.url, "gossip": True}
    node = nodes.start(**options)
    nodes.start(env={"SENTINEL_CLUSTER_SECRET": nodes.secret[::-1]}, **options)
    sign_in_as_admin(browser, node, "cluster")
    browser.wait_text("^n2 is seen in Redis, but not heard by n1. Check UDP", ".verdict")


def test_the_cluster_view_names_a_dead_shard(nodes, stack, browser):
    cluster = RedisCluster(stack)
    node = nodes.start({"clients": {"web": hourly(60)}}, redis=cluster.url)
    wait_until(lambda: sum(len(s["lanes"]) for s in node.status()["redis"]["servers"]) == 12)
    dead = cluster.shards[0]
    dead.kill()
    sign_in_as_admin(browser, node, "cluster")
    browser.wait_text(f"^Part of Redis is .*: {dead.address}, with 4 of 12 lanes", ".verdict")


def test_without_postgres_live_usage_stays_and_trends_come_back(nodes, postgres, browser):
    node = nodes.start({"clients": {"bank": hourly(5)}}, postgres=postgres.create_database().url)
    postgres.stop()
    assert node.check("bank").allowed
    sign_in_as_admin(browser, node, "clients/bank")
    browser.wait_text("PostgreSQL unreachable from n1.* 1 decision is waiting", ".banner")
    browser.wait_text("4 left.* Trends cannot be shown", "main")

    node.write_policies("clients: [")
    browser.click("Cluster")
    browser.wait_text("n1 cannot load a file of policies.*policies.yaml:")
    browser.click("History", within="//header")
    browser.wait_text("The history cannot be shown")
    postgres.start()
    browser.wait_text("Nothing has been changed yet")


def test_markup_stays_text_and_every_view_fits_a_phone(nodes, redis, database, browser):
    markup = "<img src=x onerror=alert(1)><b>" + "W" * 200
    name = "w" * 64
    node = nodes.start(redis=redis.url, postgres=database.url)
    policy = hourly(0, name=name, per=name) | {"overrides": {markup: 0}}
    node.admin.put(f"/v1/clients/{name}", policy, {"Sentinel-Author": markup[:100]})
    node.admin.post("/v1/keys", {"name": name, "client": name, "caller": markup})
    assert not node.check(name, keys={name: markup}, caller=markup, request_id=markup).allowed
    wait_shipped(node)

    sign_in_as_admin(browser, node)
    browser.emulate(width=320, scheme="dark")
    tabs = {"usage": 2, "decisions": 3, "keys": 1, "history": 1, "policy": 0}
    places = {f"clients/{name}/{tab}": count for tab, count in tabs.items()}
    for place, count in (places | {"clients": 0, "cluster": 0, "new": 0}).items():
        browser.open(node.admin.address, place)
        wait_until(lambda: browser.texts("main") and not browser.texts("main [aria-busy]"), place)
        assert browser.texts("main")[0].count(markup) == count, place
        assert not browser.texts("main :is(img, b)"), place
        overflow = (
            "const root = document.documentElement; return root.scrollWidth - root.clientWidth"
        )
        assert browser.run(overflow) == 0, place


def test_the_keyboard_alone_reaches_a_client_and_refreshes_keep_its_place(nodes, browser):
    node = nodes.start({"clients": {"bank": hourly(5)}})

    def press(*keys):
        ActionChains(browser.driver).send_keys(*keys).perform()
        return browser.run("return document.activeElement.innerText")

    browser.open(node.admin.address)
    browser.control("Key")
    press(node.admin.token, Keys.ENTER)
    browser.wait_text("0% used")
    assert press(Keys.TAB * 3) == "bank"
    node.check("bank")
    browser.wait_text("20% used")
    press(Keys.ENTER)
    browser.wait_text("4 left")
    assert press(Keys.TAB * 3) == "Policy"
    press(Keys.ENTER)
    browser.wait_text("Read-only")
    assert press(Keys.TAB) == "Keys"


def test_both_ports_serve_the_files_under_a_strict_policy(nodes):
    key, entry = new_key(client="bank", caller="billing")
    node = nodes.start({"clients": {"bank": hourly(5)}, "keys": {"own": entry}})
    for address in node.address, node.admin.address:
        anyone = Client(address)
        for path, media_type in ("", "text/html"), ("/chart.min.js", "text/javascript"):
            headers = anyone.get(f"/dashboard{path}").headers
            assert headers["content-type"].startswith(media_type)
            assert headers["content-security-policy"].startswith("default-src 'none'; ")
            assert "unsafe" not in headers["content-security-policy"]
        assert anyone.get("/dashboard/").headers["location"] == "../dashboard"
        assert anyone.get("/dashboard/nonesuch.js").status == 404
        assert anyone.get("/v1/identity").status == 401
        identity = dict(name="own", role="client", client="bank", caller="billing", postgres=False)
        assert Client(address, key).get("/v1/identity").json == identity
