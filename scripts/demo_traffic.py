"""What gives the dashboard something to show in scripts/run: two clients with real, steady traffic,
and on request a third with invented history."""

import contextlib
import http.client
import random
import time
from typing import Any, NoReturn

from harness import Client, Database, wait_until

SAMPLE = "sample-shop"
SHOP: dict[str, Any] = {
    "limits": [
        {"name": "all", "limit": 400, "window": "1m"},
        {"name": "each", "limit": 60, "window": "1m", "per": "key"},
    ]
}
PAYMENTS = {"on_outage": "closed", "limits": [{"limit": 70, "window": "1m"}]}
CALLERS = {"storefront": 11, "mobile-app": 6, "partner-api": 3, "reports": 1}  # by weight

# An hour's traffic follows the time of day and the weekend, and grows over the month. Two days are
# busy enough for many refusals, and in two hours Redis is away. It is put in the first minute of
# each hour, and stops before the current one, which belongs to real checks.
SAMPLE_COUNTS = """
WITH hours AS (
    SELECT age, at,
        (0.55 - 0.4 * cos((extract(hour FROM at) - 3) * pi() / 12)) * (1 - age / 2400.0)
            * CASE WHEN extract(isodow FROM at) > 5 THEN 0.65 ELSE 1 END AS load,
        CASE WHEN age / 24 IN (4, 17) THEN 0.3 ELSE 0.05 END AS refused
    FROM generate_series(1, 30 * 24) age,
        LATERAL (SELECT date_trunc('hour', now(), 'UTC') - age * interval '1 hour') hour (at)
), counts AS (
    SELECT %(client)s, at, caller || ' (sample)',
        CASE WHEN age IN (150, 500) THEN 'fallback' ELSE 'shared' END, 'requests',
        allowed, (allowed * refused * 2 * random())::bigint, allowed
    FROM hours, unnest(%(callers)s, %(weights)s) callers (caller, weight),
        LATERAL (SELECT (load * weight * (700 + 400 * random()))::bigint) made (allowed)
), by_minute AS (
    INSERT INTO sentinel.counts_by_minute SELECT * FROM counts
)
INSERT INTO sentinel.counts_by_hour SELECT * FROM counts
"""
SAMPLE_REFUSALS = """
INSERT INTO sentinel.refusals_by_hour (client, at, key, denied)
SELECT client, at, 'user-' || n * 37 || ' (sample)', sum(denied) / (2 * n * n)
FROM sentinel.counts_by_hour, generate_series(1, 5) n
WHERE client = %(client)s GROUP BY client, at, n HAVING sum(denied) >= 2 * n * n
"""


def create_clients(admin: Client, shop: str) -> str:
    """In PostgreSQL, so that the dashboard can edit them. Returns a key of the shop's own."""
    for name, policy in (shop, SHOP), ("payments", PAYMENTS):
        response = admin.put(f"/v1/clients/{name}", policy)
        assert response.status == 201, response
    return str(admin.post("/v1/keys", {"name": shop, "client": shop})["key"])


def load_sample_history(database: Database) -> None:
    """The client's name and every caller and key in it say that it is a sample."""
    wait_until(lambda: bool(database.value("SELECT to_regclass('sentinel.usage')")), "the tables")
    names = {"client": SAMPLE, "callers": list(CALLERS), "weights": list(CALLERS.values())}
    with contextlib.closing(database.connect()) as connection, connection.cursor() as cursor:
        cursor.execute(SAMPLE_COUNTS, names)
        cursor.execute(SAMPLE_REFUSALS, names)


def keep_flowing(gateway: Client, shop: str) -> NoReturn:
    """About six checks a second. The shop's busiest user asks for more than its limit."""
    while True:
        (caller,) = random.choices(list(CALLERS), list(CALLERS.values()))
        user = f"user-{int(random.paretovariate(0.5)) % 100}"
        # The reader is invited to stop servers, and to delete these clients.
        with contextlib.suppress(OSError, http.client.HTTPException):
            if random.random() < 0.17:
                gateway.check("payments", caller=caller)
            else:
                gateway.check(shop, caller=caller, key=user)
        time.sleep(random.expovariate(6))
