-- Puts into counters what a node knows and Redis does not: what it saw before Redis lost it, and
-- what it spent while Redis was away. Both work the same way, and may be repeated freely: a witness
-- key holds the slices that were put in already, and only the excess over it is added.
--
-- A debt's witness is its receipt, so it is charged exactly once. Restoring has one witness for all
-- nodes, the base, so the counter gains the maximum of what they saw, on top of what was charged
-- since the base was made. Until then, and once it has expired, the counter stands in for it, which
-- gives a plain maximum.

local BASE_LIFE = 60000

-- The slices by which `claim` exceeds `witness`, stamped `shift` later. Raises the witness.
local function take_excess(witness, claim, shift)
  local slices = {}
  for start, slice in pairs(claim) do
    local excess = slice[2] - (witness[start] and witness[start][2] or 0)
    if excess > 0 then
      slices[#slices + 1] = {math.min(slice[1] + shift, now), excess}
      witness[start] = slice
    end
  end
  return slices
end

local function add_all(timing, counter, slices)
  for _, slice in ipairs(slices) do
    add(timing, counter, slice[1], slice[2])
  end
end

-- What is left of a debt to a bucket. It drains at the node's share alone, since every other node
-- may owe as much, and the bucket had only one drain for them all.
local function undrained(timing, debt, own_drain)
  table.sort(debt, function(a, b) return a[1] > b[1] end)
  local share, sum, level = {period = timing.period, drain = own_drain}, 0, 0
  for _, slice in ipairs(debt) do
    sum = sum + slice[2]
    level = math.max(level, sum - drained(share, now - slice[1]))
  end
  return level
end

-- A bucket has no slices to compare, so it is restored to the plain maximum.
local function restore_bucket(timing, counter, seen)
  local level = counter[0] and pour(timing, counter[0][1], counter[0][2]) or 0
  local seen_level = seen ~= '' and open(timing, seen, parse(HEAD, seen)) or 0
  add(timing, counter, now, seen_level - level)
end

local function reconcile()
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
    local timing, own_drain, seen, owed
    timing, own_drain, seen, owed, position = parse('<HI6Hc0Hc0', request, position)
    timing = timings[timing]

    local value = counter_or_nil(stored[key])
    local counter, base = load(timing, value), unfold(timing, stored[base_key] or value)
    local debt = take_excess(unfold(timing, stored[receipt_key]), unfold(timing, owed), shift)
    local lost = {}
    if timing.drain then
      restore_bucket(timing, counter, seen)
      add(timing, counter, now, undrained(timing, debt, own_drain))
    else
      lost = take_excess(base, unfold(timing, seen), 0)
      add_all(timing, counter, lost)
      add_all(timing, counter, debt)
    end

    reply[i + 1] = save(KEYS[key], timing, counter)
    if #debt > 0 then
      call('SET', KEYS[receipt_key], owed, 'PX', timing.life + timing.width)
    end
    if #lost + #debt > 0 and now < began + BASE_LIFE then
      local sum, stamp, amount, older = fold(timing, base)
      local witness = sum and pack(HEAD, 0, sum, stamp, amount) .. older or ''
      call('SET', KEYS[base_key], witness, 'PX', began + BASE_LIFE - now)
    end
  end

  if #KEYS > 3 * count + 1 then
    call('DEL', unpack(KEYS, 3 * count + 2))
  end
  return reply
end

if operation == RECONCILE then
  return reconcile()
end
