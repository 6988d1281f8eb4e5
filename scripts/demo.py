"""What scripts/run starts: three nodes behind HAProxy, with their own Redis and PostgreSQL."""

import argparse
import contextlib
import socket
from typing import Any

import demo_traffic
import yaml

from harness import ROOT, Address, Client, Database, HAProxy, Node, Nodes, Postgres, Redis
from harness import exit_on_signals, new_key, wait_until

POLICIES = ROOT / "examples/policies.yaml"


def free_address(stack: contextlib.ExitStack, usual_port: int) -> Address:
    """Holds the UDP port of the same number, so that another run cannot make the same choice."""
    claim = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    for port in range(usual_port, usual_port + 1000):
        if (address := Address("127.0.0.1", port)).is_free():
            with contextlib.suppress(OSError):
                claim.bind(address)
                return address
    raise SystemExit(f"run: no free port from {usual_port} to {port}")


def start_balancer(stack: contextlib.ExitStack, nodes: list[Node]) -> HAProxy:
    rules = ["balance roundrobin", "option httpchk GET /readyz", "option redispatch"]
    rules += [f"server {node.name} {node.address} check inter 500ms" for node in nodes]
    return stack.enter_context(HAProxy(rules, address=free_address(stack, 8080)))


def use_up_quota(caller: Client) -> None:
    print('\nThe client "bank" has 5 calls a minute. The nodes take turns to answer:\n')
    for _ in range(7):
        response = caller.check("bank")
        if response.allowed:
            print(f"  {response.status} allowed, {response['remaining']} left")
        else:
            print(f"  {response.status} refused, retry in {response.headers['retry-after']} s")


def explain(caller: Client, nodes: list[Node], redis: Redis, database: Database) -> None:
    print(
        f"""
Ask for yourself:

  curl -i -H 'Authorization: Bearer {caller.token}' \
http://{caller.address}/v1/check -d '{{"client":"llm","cost":{{"tokens":40000}}}}'

See the cluster, and the audit:

  build/sentinel status --admin {nodes[0].admin.address}
  psql {database.url} \
-c "SELECT * FROM sentinel.decisions WHERE client IN ('bank', 'llm')"

Take Redis away, and bring it back:

  kill -STOP {redis.pid}
  kill -CONT {redis.pid}

Policies: {nodes[0].policy_path} (reloaded when you save it)
Logs:     {" ".join(str(node.log_path) for node in nodes)}"""
    )


def invite(admin: Client, shop: str, shop_key: str) -> None:
    print(
        f"""
Open the dashboard, where "{shop}" and "payments" have a little traffic:

  http://{admin.address}/dashboard

Admin token: {admin.token}
Client key:  {shop_key} (sees "{shop}" alone)

Ctrl-C stops everything."""
    )


def main() -> None:
    parser = argparse.ArgumentParser("scripts/run", description=__doc__)
    about = f'give the client "{demo_traffic.SAMPLE}" 30 days of invented history'
    parser.add_argument("--sample-history", action="store_true", help=about)
    with_samples = parser.parse_args().sample_history
    exit_on_signals(0)
    key, entry = new_key(role="gateway")
    policies = POLICIES.read_text() + "\n" + yaml.safe_dump({"keys": {"demo": entry}})

    with contextlib.ExitStack() as stack:
        print("Starting Redis, PostgreSQL, three nodes and HAProxy.")
        redis = stack.enter_context(Redis())
        database = stack.enter_context(Postgres()).create_database()
        cluster = stack.enter_context(Nodes())
        options: dict[str, Any] = dict(redis=redis.url, postgres=database.url, gossip=True)
        options |= dict(min_nodes=3, no_auth=False, redis_timeout="1s")
        first = cluster.start(policies, admin=free_address(stack, 9090), **options)
        for _ in range(2):
            node = cluster.create(admin=free_address(stack, 9090), **options)
            node.flags["policies"] = first.policy_path
            node.env |= first.env
            node.start().wait_mode("shared")
        nodes = list(cluster)
        wait_until(lambda: all(n.status()["cluster"]["live"] == 3 for n in nodes), "gossip")

        caller = Client(start_balancer(stack, nodes).address, key)
        use_up_quota(caller)
        explain(caller, nodes, redis, database)

        shop = demo_traffic.SAMPLE if with_samples else "shop"
        shop_key = demo_traffic.create_clients(first.admin, shop)
        if with_samples:
            demo_traffic.load_sample_history(database)
            print(f'\nThe last 30 days of "{shop}" are invented sample history.')
        invite(first.admin, shop, shop_key)
        demo_traffic.keep_flowing(caller, shop)


if __name__ == "__main__":
    try:
        main()
    except AssertionError as failure:  # the harness's account of a server that would not start
        raise SystemExit(f"run: {failure}")
