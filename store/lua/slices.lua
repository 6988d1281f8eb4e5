-- A counter taken apart, for the rarer operations that change more than its newest slice. It is a
-- table from the start of each slice's stretch to {stamp, amount}; a bucket's one slice is at 0.

local function unfold(timing, stored)
  local slices = {}
  for at = HEAD_SIZE - SLICE_SIZE + 1, stored and #stored or 0, SLICE_SIZE do
    local stamp, amount = parse(SLICE, stored, at)
    local start = stretch_start(timing, stamp)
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
      amount = math.min(amount + live[i][2], AMOUNT_MAX)
    end
  end
  return sum, newest[1], amount, older
end

local function load(timing, stored)
  if timing.drain and stored then
    local _, _, _, stamp, amount = open(timing, stored, parse(HEAD, stored))
    return {[0] = {stamp, amount}}
  end
  return unfold(timing, stored)
end

-- Writes the counter, and returns its stored form.
local function save(key, timing, slices)
  local sum, stamp, amount, older = fold(timing, slices)
  if sum then
    return store(key, timing, sum, stamp, amount, older)
  end
  call('DEL', key)
  return ''
end

-- Charges `amount` as of `stamp`, whatever the limit.
local function add(timing, slices, stamp, amount)
  local start = stretch_start(timing, stamp)
  if timing.drain then
    amount = amount - drained(timing, now - stamp)
    start, stamp = 0, slices[0] and slices[0][1] or now
  end
  if amount > 0 then
    local slice = slices[start] or {0, 0}
    slices[start] = {math.max(slice[1], stamp), math.min(slice[2] + amount, AMOUNT_MAX)}
  end
end

-- The twin of counter_refund().
local function refund(timing, slices, stamp, amount)
  local slice = slices[timing.drain and 0 or stretch_start(timing, stamp)]
  if slice then
    slice[2] = math.max(slice[2] - amount, 0)
  end
end
