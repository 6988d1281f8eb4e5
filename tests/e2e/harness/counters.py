"""What Sentinel has written to Redis, read without its help. store/counter.h gives the form."""

from .redis_server import Redis

COUNTERS = "*:v1:{??}:*"

_SUM = """
local sum = 0
for _, key in ipairs(redis.call("KEYS", ARGV[1])) do
    local _, older, _, newest = struct.unpack("<I6I6I6I6", redis.call("GET", key))
    sum = sum + older + newest
end
return sum
"""


def total_charged(redis: Redis) -> int:
    """Over every counter, with slices that are fading counted in full."""
    return int(redis.client.eval(_SUM, 0, COUNTERS))
