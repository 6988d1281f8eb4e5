-- Redis, as far as Sentinel's script uses it. This chunk is given the script and how long a history
-- to keep for rewinding, and returns the functions that redis.c calls.

local script, history_ms = ...

local strings, expiries, hashes = {}, {}, {}
local now_ms, time, boots = 0, {}, 0
local undo, oldest, newest = {}, 1, 0

local function put(place, key, value)
  if history_ms > 0 then
    newest = newest + 1
    undo[newest] = {now_ms, place, key, place[key]}
    while undo[oldest][1] < now_ms - history_ms do
      undo[oldest], oldest = nil, oldest + 1
    end
  end
  place[key] = value
end

local function get(key)
  local expiry = expiries[key]
  return (not expiry or now_ms <= expiry) and strings[key] or false
end

local commands = {GET = get}

function commands.TIME()
  return time
end

function commands.INFO()
  return '#\r\nrun_id:' .. boots .. '\r\nmaster_replid2:0\r\nevicted_keys:0\r\nmaxmemory:0\r\n'
end

function commands.MGET(...)
  local values = {...}
  for i = 1, #values do
    values[i] = get(values[i])
  end
  return values
end

function commands.SET(key, value, option, amount)
  if option == 'PX' or option == 'PXAT' then
    assert(tonumber(amount) > 0, 'invalid expire time')
    put(expiries, key, amount + (option == 'PX' and now_ms or 0))
  elseif option ~= 'KEEPTTL' or not get(key) then
    assert(not option or option == 'KEEPTTL', 'the virtual Redis lacks this option of SET')
    put(expiries, key, nil)
  end
  put(strings, key, value)
end

function commands.SETRANGE(key, offset, part)
  local value = get(key)
  assert(value and #value >= offset + 0, 'the virtual Redis does not pad in SETRANGE')
  put(strings, key, value:sub(1, offset) .. part .. value:sub(offset + #part + 1))
end

function commands.DEL(...)
  for _, key in ipairs({...}) do
    put(strings, key, nil)
    put(expiries, key, nil)
  end
end

-- A list is replaced whole, so that rewinding restores it.
local function slice(key, first, last)
  local list, items = get(key) or {}, {}
  first, last = tonumber(first), tonumber(last)
  first, last = first < 0 and #list + first or first, last < 0 and #list + last or last
  for i = math.max(first, 0), math.min(last, #list - 1) do
    items[#items + 1] = list[i + 1]
  end
  return items
end

commands.LRANGE = slice

function commands.LTRIM(key, first, last)
  put(strings, key, slice(key, first, last))
end

function commands.RPUSH(key, item)
  local items = slice(key, 0, -1)
  if #items == 0 then
    put(expiries, key, nil)
  end
  items[#items + 1] = item
  put(strings, key, items)
end

function commands.PEXPIRE(key, life_ms)
  put(expiries, key, now_ms + life_ms)
end

local function hash(key)
  hashes[key] = hashes[key] or {}
  return hashes[key]
end

function commands.HSET(key, field, value)
  put(hash(key), field, value)
end

function commands.HDEL(key, field)
  put(hash(key), field, nil)
end

function commands.HGET(key, field)
  return hash(key)[field] or false
end

function commands.HGETALL(key)
  local items = {}
  for field, value in pairs(hash(key)) do
    items[#items + 1] = field
    items[#items + 1] = value
  end
  return items
end

local function call(name, ...)
  return (commands[name] or error('the virtual Redis lacks the command ' .. name))(...)
end

local globals = getfenv(script)
globals.redis = {call = call, pcall = call}

local function evaluate(now_us, keys, arguments)
  now_ms = (now_us - now_us % 1000) / 1000
  time[1], time[2] = (now_us - now_us % 1000000) / 1000000, now_us % 1000000
  globals.KEYS, globals.ARGV = keys, arguments
  return script()
end

-- Keeps what was written up to `kept_ms`; with 0, nothing.
local function restart(kept_ms)
  boots = boots + 1
  if kept_ms == 0 then
    strings, expiries, hashes = {}, {}, {}
  end
  while newest >= oldest and undo[newest][1] > kept_ms do
    local change = undo[newest]
    change[2][change[3]] = change[4]
    undo[newest], newest = nil, newest - 1
  end
end

return evaluate, restart
