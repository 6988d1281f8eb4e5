"""Keeps three nodes, Redis and PostgreSQL under light traffic and random faults.

It fails if memory or descriptors grow, a sanitizer reports, a node that was not killed fails to
answer, the cluster does not recover, or the audit differs from the answers.
"""

import argparse
import contextlib
import copy
import random
import statistics
import sys
import time
from collections import Counter, defaultdict
from typing import Any

import psutil
from callers import DOMAIN, POLICIES, Caller
from faults import FAULTS, Cluster

from harness import Nodes, Postgres, Proxy, Redis, exit_on_signals, new_address, wait_until

# ASan holds 256 MiB of freed memory by default, which would pass for a leak.
ASAN_OPTIONS = "quarantine_size_mb=2"
MEMORY_SLACK_MIB = 4
DESCRIPTOR_SLACK = 3
ROUNDS_TO_JUDGE_GROWTH = 40

Samples = dict[str, list[tuple[float, int]]]  # MiB and descriptors after each round, by process


def start(stack: contextlib.ExitStack) -> Cluster:
    redis = stack.enter_context(Redis())
    postgres = stack.enter_context(Postgres(fsync="off", shared_buffers="32MB"))
    database = postgres.create_database()
    links = [stack.enter_context(Proxy(redis.address)) for _ in range(3)]
    nodes = stack.enter_context(Nodes())
    for link in links:
        node = nodes.create(
            POLICIES,
            redis=redis.url_via(link.address),
            redis_timeout="250ms",
            postgres=database.url,
            gossip=True,
            grpc=new_address(),
            local_memory="8MiB",  # the pages of a larger table would take hours to all be touched
            env={"ASAN_OPTIONS": ASAN_OPTIONS},
        )
        node.flags["envoy_config"] = node.write("edge.yaml", DOMAIN)
        node.start()
    cluster = Cluster(redis, postgres, database, list(nodes), links)
    wait_until_well(cluster)
    return cluster


def wait_until_well(cluster: Cluster) -> None:
    def is_well(status: Any) -> bool:
        return bool(status["mode"] == "shared" and status["cluster"]["live"] == 3)

    wait_until(
        lambda: all(is_well(node.status()) for node in cluster.nodes),
        "every node to share its counts and hear the others",
        timeout_s=60,
        interval_s=0.2,
    )


def edit_policies(cluster: Cluster, rng: random.Random) -> None:
    algorithm = rng.choice(["sliding", "strict", "fixed", "bucket"])
    limit = {"limit": rng.randrange(2, 9), "window": rng.choice(["1s", "2s", "5s"])}
    policies: Any = copy.deepcopy(POLICIES)
    policies["clients"]["api"]["limits"][0] |= limit | {"algorithm": algorithm}
    for node in cluster.nodes:
        node.write_policies(policies)
    written = rng.choice(cluster.nodes).admin.put("/v1/clients/stored", {"limits": [limit]})
    assert written.status in (200, 201, 503), written


def look(cluster: Cluster, samples: Samples) -> None:
    """Reads what an operator would, and samples the processes that are never ended."""
    for node, link in zip(cluster.nodes, cluster.links):
        link.sent.clear()
        for path in "/metrics", "/v1/usage", "/v1/clients/api/trend?days=1":
            answer = node.admin.get(path)
            assert answer.status in (200, 503), answer
    first, second, _ = cluster.nodes
    (worker,) = first.children()
    for name, pid in {"n1": first.pid, "n2": second.pid, "n1's worker": worker.pid}.items():
        process = psutil.Process(pid)
        samples[name].append((process.memory_info().rss / 2**20, process.num_fds()))


def disturb(cluster: Cluster, rng: random.Random, seconds: float) -> Samples:
    samples: Samples = defaultdict(list)
    longest_s = min(7, seconds / 5)  # enough for a frozen node to be declared dead
    began = time.monotonic()
    while (elapsed_s := time.monotonic() - began) < seconds:
        fault, hold_s = rng.choice(FAULTS), rng.uniform(0.1, 1) * longest_s
        print(f"{elapsed_s:6.0f} s  {fault.__name__.replace('_', ' ')} for {hold_s:.1f} s")
        with fault(cluster, rng):
            time.sleep(hold_s)
        edit_policies(cluster, rng)
        time.sleep(rng.random() * longest_s / 2)  # often too short to recover in
        look(cluster, samples)
    return samples


def judge_growth(samples: Samples) -> list[str]:
    """The first half is left for caches and pools to fill; the last two quarters are compared."""
    problems = []
    for name, rounds in samples.items():
        if len(rounds) < ROUNDS_TO_JUDGE_GROWTH:
            print(f"{name}: too few rounds to judge growth")
            continue
        size = len(rounds) // 4
        quarters = [rounds[i * size : (i + 1) * size] for i in range(4)]
        memory = [statistics.median(mib for mib, _ in quarter) for quarter in quarters]
        descriptors = [statistics.median_low(count for _, count in quarter) for quarter in quarters]
        print(f"{name}, by quarter: {[round(m, 1) for m in memory]} MiB, {descriptors} descriptors")
        if memory[3] > memory[2] + MEMORY_SLACK_MIB:
            problems.append(f"the memory of {name} grew")
        if descriptors[3] > descriptors[1] + DESCRIPTOR_SLACK:
            problems.append(f"the descriptors of {name} grew")
    return problems


def judge_audit(cluster: Cluster, caller: Caller) -> list[str]:
    name = caller.node.name
    wait_until(lambda: not caller.node.status()["audit"]["pending"], f"{name} to ship", 60, 0.2)
    found = cluster.database.sql(
        "SELECT id::text, allowed, client = 'edge' FROM sentinel.decisions WHERE node = %s", [name]
    )
    rows = {id: allowed for id, allowed, _ in found}
    grpc_rows = Counter(allowed for _, allowed, is_grpc in found if is_grpc)
    answered = len(caller.answers) + caller.grpc_answers.total()
    print(
        f"{name}: {answered} answers ({caller.grpc_answers.total()} over gRPC), {len(found)} rows, "
        f"{caller.unanswered} checks unanswered; sources {dict(caller.sources)}"
    )
    wrongs = {
        "too few answers to judge": not caller.answers or not caller.grpc_answers,
        "a row twice": len(rows) != len(found),
        "an answer without its row": not caller.answers.items() <= rows.items(),
        "a gRPC answer without its row": not caller.grpc_answers <= grpc_rows,
        "a row that nobody asked for": len(rows) > answered + caller.unanswered,
    }
    return [f"{name} has {wrong}" for wrong, holds in wrongs.items() if holds]


def judge_totals(cluster: Cluster) -> list[str]:
    agree = cluster.database.value(
        "SELECT NOT EXISTS (SELECT FROM sentinel.gaps) AND (sum(allowed), sum(denied)) ="
        " (SELECT count(*) FILTER (WHERE allowed), count(*) FILTER (WHERE NOT allowed)"
        "  FROM sentinel.decisions) FROM sentinel.usage"
    )
    return [] if agree else ["the audit has a gap, or its counts differ from its rows"]


def soak(seconds: float, seed: int) -> list[str]:
    rng = random.Random(seed)
    with contextlib.ExitStack() as stack:
        cluster = start(stack)
        gap_s = min(0.08, seconds / 500)
        callers = [
            Caller(node, node is cluster.nodes[-1], rng.getrandbits(64), gap_s)
            for node in cluster.nodes
        ]
        for caller in callers:
            caller.start()
            stack.callback(caller.finishing.set)
        problems = judge_growth(disturb(cluster, rng, seconds))

        wait_until_well(cluster)
        for caller in callers:
            caller.finishing.set()
        for caller in callers:
            caller.join()
        for caller in callers:
            caller.finish_in_good_health()
            problems += caller.problems[:10] + judge_audit(cluster, caller)
        problems += judge_totals(cluster)
    return problems


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200, help="default: 20 minutes")
    parser.add_argument("--seed", type=int, default=random.randrange(2**32), help="of the faults")
    options = parser.parse_args()
    exit_on_signals(1)
    print(f"seed {options.seed}")
    problems = soak(options.seconds, options.seed)
    if problems:
        sys.exit("\n".join(f"soak: {problem}" for problem in problems))
    print("soak: passed")


if __name__ == "__main__":
    main()
