-- The limit arithmetic: the twin of store/counter.c, whose header explains it and the stored form.

local SLICES_MAX, SLICE_SIZE, HEAD_SIZE = 64, 12, 24
local HEAD, SLICE = '<I6I6I6I6', '<I6I6'
local AMOUNT_MAX = 4e12
local ceil, floor = math.ceil, math.floor

local function read_timing()
  local width, align, phase, hold, fade, period, drain
  width, align, phase, hold, fade, period, drain, position =
    parse('<I6I6I6I6I6I6I6', request, position)
  return {
    width = width, align = align, phase = phase, life = hold + fade, fade = fade,
    period = period, drain = drain > 0 and drain, start = now - (now + phase) % width,
  }
end

local function read_timings()
  local timings, count = {}
  count, position = parse('<H', request, position)
  for i = 1, count do
    timings[i] = read_timing()
  end
  return timings
end

local function stretch_start(timing, stamp)
  return stamp - (stamp + timing.phase) % timing.width
end

local function drained(timing, elapsed)
  return elapsed > 0 and floor(elapsed * timing.drain / timing.period) or 0
end

-- A bucket's level now, and its one slice: less than a period old, or else empty and stamped now.
local function pour(timing, stamp, amount)
  local elapsed = now > stamp and now - stamp or 0
  local rest = elapsed % timing.period
  amount = amount - (elapsed - rest) / timing.period * timing.drain
  local level = amount - drained(timing, rest)
  if level <= 0 or elapsed >= timing.life then
    return 0, now, 0
  end
  return level, stamp + elapsed - rest, amount
end

-- What counts now of one slice, and how long it has left.
local function weigh(timing, stamp, amount)
  local left = stamp - (stamp + timing.phase) % timing.align + timing.life - now
  if left <= 0 then
    return 0, left
  elseif left >= timing.fade then
    return amount, left
  end
  return ceil(amount * left / timing.fade), left
end

-- Opens a stored counter, reading only the slices that have begun to fade. Returns what counts now,
-- then its parts without the slices that are gone: expiry, the sum of the older amounts, the newest
-- stamp and amount, and the older slices still packed.
local function open(timing, stored)
  local expiry, sum, stamp, amount = parse(HEAD, stored)
  if timing.drain then
    local level
    level, stamp, amount = pour(timing, stamp, sum + amount)
    return level, expiry, 0, stamp, amount, ''
  end

  local held = weigh(timing, stamp, amount)
  if held == 0 then
    return 0, expiry, 0, 0, 0, ''
  elseif sum == 0 then
    return held, expiry, 0, stamp, amount, ''
  end

  local keep_from = HEAD_SIZE + 1
  held = held + sum
  for at = keep_from, #stored, SLICE_SIZE do
    local old_stamp, old_amount = parse(SLICE, stored, at)
    local weight, left = weigh(timing, old_stamp, old_amount)
    held = held - old_amount + weight
    if weight == 0 then
      sum, keep_from = sum - old_amount, at + SLICE_SIZE
    elseif left > timing.fade then
      break
    end
  end
  return held, expiry, sum, stamp, amount, sub(stored, keep_from)
end

-- Formatting a number is slow, and a batch needs few distinct ones.
local expiry_texts = {}

-- Writes a counter from its parts. The key lasts as long as any stamp of the newest slice could
-- need, so that most writes leave its expiry alone.
local function store(key, timing, old_expiry, sum, stamp, amount, older)
  local last = stretch_start(timing, stamp) + timing.width - 1
  local expiry = last - (last + timing.phase) % timing.align + timing.life
  local stored = pack(HEAD, expiry, sum, stamp, amount)
  if sum > 0 then
    stored = stored .. older
  end
  if expiry == old_expiry then
    call('SET', key, stored, 'KEEPTTL')
  else
    expiry_texts[expiry] = expiry_texts[expiry] or ('%.0f'):format(expiry)
    call('SET', key, stored, 'PXAT', expiry_texts[expiry])
  end
  return stored
end

-- Charges an opened counter now, and writes it.
local function charge(key, timing, cost, expiry, sum, stamp, amount, older)
  if amount == 0 then
    store(key, timing, expiry, 0, now, cost, '')
  elseif timing.drain then
    store(key, timing, expiry, 0, stamp, amount + cost, '')
  elseif stamp >= timing.start or #older == (SLICES_MAX - 1) * SLICE_SIZE then
    store(key, timing, expiry, sum, stamp > now and stamp or now, amount + cost, older)
  else
    store(key, timing, expiry, sum + amount, now, cost, older .. pack(SLICE, stamp, amount))
  end
end
