"""Usage: python3 recipes.py bank|llm PROVIDER_URL, with SENTINEL_URL and SENTINEL_TOKEN set."""

import json
import os
import sys
import urllib.error
import urllib.request
import uuid

SENTINEL = os.environ.get("SENTINEL_URL", "http://127.0.0.1:8080")
AUTHORIZATION = {"Authorization": "Bearer " + os.environ.get("SENTINEL_TOKEN", "")}


def post(url, body, headers=None):
    """Waits for less than the lease, so that a call never outlives it."""
    request = urllib.request.Request(url, json.dumps(body).encode(), headers or {})
    try:
        return urllib.request.urlopen(request, timeout=90)
    except urllib.error.HTTPError as response:
        return response


def sentinel(route, **body):
    """Every request made here is safe to repeat."""
    for attempts_left in 2, 1, 0:
        try:
            response = post(f"{SENTINEL}/v1/{route}", body, AUTHORIZATION)
            answer = json.load(response)
        except OSError:
            if not attempts_left:
                raise
            continue
        if response.status == 200:
            return answer
        if response.status != 503 or not attempts_left:
            raise RuntimeError(answer.get("reason") or answer["detail"])


def acquire(client, **fields):
    key = str(uuid.uuid4())
    return sentinel("check", client=client, wait_ms=75_000, idempotency_key=key, **fields)


def call_bank(url):
    """Many services share one quota. If the bank refuses all the same, they all back off."""
    for _ in range(3):
        acquire("bank", caller="payments")
        response = post(url, {})
        if response.status != 429:
            return json.load(response)
        seconds = response.headers.get("Retry-After", "")
        sentinel(
            "pause",
            client="bank",
            for_ms=1000 * max(int(seconds), 1) if seconds.isdigit() else 5000,
        )
    raise RuntimeError("the bank keeps refusing")


def call_llm(url, prompt, max_tokens=1000):
    """Reserves the most that the call can cost, and then settles for what it did."""
    tokens = len(prompt.encode()) + max_tokens
    ticket = acquire("llm", cost={"tokens": tokens}, reserve=True)["ticket"]
    try:
        answer = json.load(post(url, {"prompt": prompt, "max_tokens": max_tokens}))
        tokens = answer["usage"]["total_tokens"]
        return answer
    finally:
        sentinel("settle", ticket=ticket, cost={"tokens": tokens})


if __name__ == "__main__":
    recipe, provider = sys.argv[1:]
    print(json.dumps(call_bank(provider) if recipe == "bank" else call_llm(provider, "Hello")))
