-- Puts into counters what a node knows and Redis does not: what it saw before Redis lost it, and
-- what it spent while Redis was away. Both work the same way, and may be repeated freely: a witness
-- key holds the slices that were put in already, and only the excess over it is added.
--
-- A debt's witness is its receipt, so it is charged exactly once. Restoring has one witness for all
-- nodes, the base, so the counter gains the maximum of what they saw, on top of what was charged
-- meanwhile. Once the base has expired, the counter stands in for it, which gives a plain maximum.

local BASE_LIFE = 60000

-- A stored counter as a table from the start of each slice's stretch to {stamp, amount}.
local function unfold(timing, stored)
  local slices = {}
  for at = HEAD_SIZE - SLICE_SIZE + 1, stored and #stored or 0, SLICE_SIZE do
    local stamp, amount = parse(SLICE, stored, at)
    local start = stamp - stamp % timing.width
    local slice = slices[start] or {0, 0}
    slices[start] = {math.max(slice[1], stamp), slice[2] + amount}
  end
  return slices
end

-- The reverse: the parts that store() takes, or nil if every slice is gone.
local function fold(timing, slices)
  local live = {}
  for _, slice in pairs(slices) do
    if weigh(timing, slice[1], slice[2]) > 0 then
      live[#live + 1] = slice
    end
  end
  if #live == 0 then
    return nil
  end
  table.sort(live, function(a, b) return a[1] < b[1] end)
  local sum, older, newest = 0, '', live[#live]
  local amount = newest[2]
  for i = 1, #live - 1 do
    if i < SLICES_MAX then
      sum, older = sum + live[i][2], older .. pack(SLICE, live[i][1], live[i][2])
    else
      amount = amount + live[i][2]
    end
  end
  return sum, newest[1], amount, older
end

-- Adds to `counter` the excess of `claim` over `witness`, `shift` later, and raises the witness.
local function add_excess(timing, counter, witness, claim, shift)
  local added = false
  for start, slice in pairs(claim) do
    local excess = slice[2] - (witness[start] and witness[start][2] or 0)
    if excess > 0 then
      local stamp = math.min(slice[1] + shift, now)
      local into = stamp - stamp % timing.width
      local old = counter[into] or {0, 0}
      counter[into] = {math.max(old[1], stamp), old[2] + excess}
      witness[start], added = slice, true
    end
  end
  return added
end

local function settle()
  local stored = call('MGET', unpack(KEYS))
  local epoch, began = read_marker(stored[1])
  if epoch ~= known_epoch then
    return {heading(STALE)}
  end

  -- Debts are stamped by the node's clock.
  local node_time, redis_time, count
  node_time, redis_time, count, position = parse('<I6I6H', request, position)
  local shift = redis_time - node_time
  local timings, reply = read_timings(), {heading(DONE)}
  for i = 1, count do
    local key, base_key, receipt_key = 3 * i - 1, 3 * i, 3 * i + 1
    local timing, seen, owed
    timing, seen, owed, position = parse('<HHc0Hc0', request, position)
    timing = timings[timing]

    local counter = unfold(timing, stored[key])
    local base = unfold(timing, stored[base_key] or stored[key])
    local restored = add_excess(timing, counter, base, unfold(timing, seen), 0)
    local charged =
      add_excess(timing, counter, unfold(timing, stored[receipt_key]), unfold(timing, owed), shift)

    local sum, stamp, amount, older = fold(timing, counter)
    reply[i + 1] = sum and store(KEYS[key], timing, 0, sum, stamp, amount, older) or false
    if charged then
      call('SET', KEYS[receipt_key], owed, 'PX', timing.life + timing.width)
    end
    if (restored or charged) and now < began + BASE_LIFE then
      sum, stamp, amount, older = fold(timing, base)
      local witness = sum and pack(HEAD, 0, sum, stamp, amount) .. older or ''
      call('SET', KEYS[base_key], witness, 'PX', began + BASE_LIFE - now)
    end
  end

  if #KEYS > 3 * count + 1 then
    call('DEL', unpack(KEYS, 3 * count + 2))
  end
  return reply
end
