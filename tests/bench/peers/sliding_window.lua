-- The Redis script of the nginx + Lua peer. Returns what remains, or -1 for a refusal.
-- It trusts the caller's clock, and charges before it looks, which saves it two Redis commands.
local count = redis.call("INCR", KEYS[1])
if count == 1 then
    redis.call("PEXPIRE", KEYS[1], ARGV[3])
end
local remaining = ARGV[1] - count - math.floor((redis.call("GET", KEYS[2]) or 0) * ARGV[2])
if remaining < 0 then
    redis.call("DECR", KEYS[1])
    return -1
end
return remaining
