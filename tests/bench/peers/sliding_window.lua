-- The Redis script of the nginx + Lua peer. Returns what remains, or -1 for a refusal.
-- It trusts the caller's clock, and charges before it looks, which saves it two Redis commands.
-- Each limit has two KEYS, this window's and the last's, and two ARGV: overlap and lifetime.
local limit, least = ARGV[#ARGV], math.huge
for i = 1, #KEYS, 2 do
    local count = redis.call("INCR", KEYS[i])
    if count == 1 then
        redis.call("PEXPIRE", KEYS[i], ARGV[i + 1])
    end
    local remaining = limit - count - math.floor((redis.call("GET", KEYS[i + 1]) or 0) * ARGV[i])
    if remaining < least then
        least = remaining
    end
end
if least >= 0 then
    return least
end
for i = 1, #KEYS, 2 do
    redis.call("DECR", KEYS[i])
end
return -1
