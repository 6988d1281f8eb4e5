"""Measurements of Sentinel alone, at size."""

import contextlib
import dataclasses

import psutil
from contender import Figures, Settings, Workload, verify
from ours import Sentinel


def memory(stack: contextlib.ExitStack, settings: Settings) -> Figures:
    """The whole resident size of a node that holds a million live local keys."""
    keys = 1_000_000
    ours = Sentinel(stack, dataclasses.replace(settings, audit="off"), "local")
    ours.send(Workload("", keys, 32, 16), requests=keys)
    verify("the live counters number", ours.node.status()["table"]["counters"], keys)
    return {"resident_mb": psutil.Process(ours.node.pid).memory_info().rss / 1e6}


MEASUREMENTS = {"memory": memory}
