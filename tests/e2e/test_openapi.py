"""docs/openapi.yaml against the table of routes, and against a running node's answers."""

import re

import jsonschema
import yaml

from auditing import wait_shipped
from harness import ROOT

SPEC = yaml.safe_load((ROOT / "docs/openapi.yaml").read_text())
OPERATIONS = {
    (port, method.upper(), path): operation
    for path, item in SPEC["paths"].items()
    for method, operation in item.items()
    if method != "parameters"
    for port in operation["tags"]
}
POLICIES = """
clients:
  web: {limits: [{limit: 1, window: 1h, per: key, algorithm: strict}]}
  llm:
    limits:
      - {name: drip, limit: 60, window: 1m, burst: 50}
      - {name: monthly, limit: 9000, window: month, timezone: Europe/London, unit: tokens}
      - {name: seats, concurrent: 20, lease: 2m}
"""
DOMAIN = "{domain: edge, descriptors: [{key: k, rate_limit: {unit: day, requests_per_unit: 9}}]}"


def closed(schema):
    """The same, but a field that it leaves out is an error."""
    if isinstance(schema, list):
        return [closed(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    default = {"additionalProperties": False} if "properties" in schema else {}
    return default | {name: closed(value) for name, value in schema.items()}


def validate(instance, schema):
    jsonschema.Draft202012Validator.check_schema(schema)
    root = closed(schema | {"components": SPEC["components"]})
    errors = jsonschema.Draft202012Validator(root).iter_errors(instance)
    assert [f"{error.json_path}: {error.message}" for error in errors] == []


def resolve(item):
    if "$ref" not in item:
        return item
    _, _, kind, name = item["$ref"].split("/")
    return SPEC["components"][kind][name]


class Tour:
    """Makes requests, holds them and their answers to the document, and notes what it covered."""

    def __init__(self, node):
        node.http.token = node.admin.token
        self.ports = {"checks": node.http, "admin": node.admin}
        self.unvisited = set(OPERATIONS)

    def __call__(self, method, target, body=None, status=200):
        """Asks each port that is said to serve it, and returns the last answer."""
        path, _, query = target.partition("?")
        keys = [
            key
            for key in OPERATIONS
            if key[1] == method and re.fullmatch(re.sub(r"{\w+}", "[^/]+", key[2]), path)
        ]
        for key in keys:
            operation = OPERATIONS[key]
            names = {resolve(parameter)["name"] for parameter in operation.get("parameters", [])}
            for name in re.findall(r"([\w.]+)=", query):
                assert ("dotted" if "." in name else name) in names, target
            if body is not None and status < 400:
                validate(body, operation["requestBody"]["content"]["application/json"]["schema"])
            client = self.ports[key[0]]
            response = client.request(method, target, body, {"Sentinel-Key": client.token})
            assert response.status == status, (target, response)
            self.check_answer(operation["responses"], response)
            self.unvisited.discard(key)
        return response

    @staticmethod
    def check_answer(answers, response):
        content = resolve(answers.get(str(response.status)) or answers["default"]).get("content")
        assert bool(content) == bool(response.body), response
        kind = response.headers.get("content-type", "").partition(";")[0]
        if content and "*/*" not in content:
            validate(response.json if "json" in kind else response.text, content[kind]["schema"])


def test_the_document_has_exactly_the_routes_that_are_served():
    source = (ROOT / "node/api/routes.c").read_text()
    rows = re.findall(r'{(CHECKS|ADMIN|BOTH),\s+METHOD_(\w+),\s+"([^"]+)"', source)
    assert len(rows) == len(re.findall(r"METHOD_\w+,", source))
    ports = {"CHECKS": ["checks"], "ADMIN": ["admin"], "BOTH": ["checks", "admin"]}
    served = {
        (p, method, path.replace("**", "*")) for row, method, path in rows for p in ports[row]
    }
    assert {(p, method, re.sub(r"{\w+}", "*", path)) for p, method, path in OPERATIONS} == served


def tour_checks(ask):
    check = {
        "client": "llm",
        "cost": {"tokens": 9},
        "caller": "me",
        "request_id": "r",
        "wait_ms": 1,
    }
    ticket = ask("POST", "/v1/check", check)["ticket"]
    ask("POST", "/v1/renew", {"ticket": ticket})
    ask("POST", "/v1/settle", {"ticket": ticket, "cost": {"tokens": 5}})
    ask("POST", "/v1/renew", {"ticket": ticket}, 409)
    ask("GET", "/v1/check?client=llm&cost.tokens=1&peek=true")
    ask("GET", "/v1/check?client=web&key=a&reserve=true&idempotency_key=i")
    ask("GET", "/v1/check?client=web&key=a", status=429)
    repeat = {"client": "web", "key": "a", "reserve": True, "idempotency_key": "i"}
    assert ask("POST", "/v1/checks", [repeat, {"client": "nobody"}]).json[0]["replayed"]
    ask("POST", "/v1/pause", {"client": "web", "key": "b", "for_ms": 60000})
    ask("POST", "/v1/check", {"client": "web", "key": "b"}, 429)
    ask("POST", "/v1/check", {}, 400)
    for status in 200, 429:
        ask("GET", "/v1/auth/web", status=status)
    descriptor = {"entries": [{"key": "k", "value": "v"}]}
    ask("POST", "/json", {"domain": "edge", "descriptors": [descriptor]})


def tour_administration(ask):
    policy = yaml.safe_load(POLICIES)["clients"]["llm"] | {"plans": {"pro": {"drip": 600}}}
    ask("PUT", "/v1/clients/new?dry_run=true", policy)
    ask("PUT", "/v1/clients/new", policy, 201)
    ask("POST", "/v1/apply?prune=true", {"clients": {"new": policy | {"shadow": True}}})
    ask("POST", "/v1/keys", {"name": "k", "client": "new"}, 201)
    ask("POST", "/v1/clients/web/reset", {"key": "a"})
    for target in "clients?limit=9", "clients/new", "keys?client=new", "history?limit=2":
        ask("GET", f"/v1/{target}")
    ask("DELETE", "/v1/keys/k")
    ask("DELETE", "/v1/clients/new")
    ask("DELETE", "/v1/members/nobody", status=404)


def tour_reading(ask):
    for target in "/healthz", "/readyz", "/status", "/metrics", "/v1/identity", "/v1/usage":
        ask("GET", target)
    for client in "llm", "web":
        for report in "usage", "trend?days=2", "refused", "outages", "decisions", "export?by=day":
            ask("GET", f"/v1/clients/{client}/{report}")
    ask("GET", "/v1/clients/llm/export?format=json")
    ask("GET", "/dashboard")
    ask("GET", "/dashboard/", status=308)
    ask("GET", "/dashboard/main.js")


def test_every_route_answers_as_the_document_says(nodes, redis, database, tmp_path):
    (tmp_path / "edge.yaml").write_text(DOMAIN)
    node = nodes.start(
        POLICIES, redis=redis.url, postgres=database.url, envoy_config=tmp_path, no_auth=False
    )
    tour = Tour(node)
    tour_checks(tour)
    tour_administration(tour)
    wait_shipped(node)
    tour_reading(tour)
    assert tour.unvisited == set()
