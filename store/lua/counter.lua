-- The limit arithmetic: the twin of store/counter.c, whose header explains it and the stored form.

local SLICES_MAX, SLICE_SIZE, HEAD_SIZE = 64, 12, 24
local NEWEST_OFFSET, OLDER_AT, OLDER_SIZE_MAX = '12', HEAD_SIZE + 1, (SLICES_MAX - 1) * SLICE_SIZE
local HEAD, SLICE = '<I6I6I6I6', '<I6I6'
local HEAD_AND_OLDER, HEAD_OLDER_AND_SLICE = '<I6I6I6I6c0', '<I6I6I6I6c0I6I6'
local AMOUNT_MAX = 4e12
local ceil, floor = math.ceil, math.floor

-- What someone else wrote under a counter's name is taken for nothing, and so is overwritten.
local function counter_or_nil(stored)
  local size = stored and #stored or 0
  local fits = size >= HEAD_SIZE and size <= HEAD_SIZE + OLDER_SIZE_MAX and size % SLICE_SIZE == 0
  return fits and stored or nil
end

local function stretch_start(timing, stamp)
  return stamp - (stamp + timing.phase) % timing.width
end

-- A key lasts as long as any stamp in its newest stretch could need, so that most writes leave its
-- expiry alone.
local function expiry_of(timing, start)
  local last = start + timing.width - 1
  return last - (last + timing.phase) % timing.align + timing.life
end

local function read_timing()
  local width, align, phase, hold, fade, period, drain
  width, align, phase, hold, fade, period, drain, position =
    parse('<I6I6I6I6I6I6I6', request, position)
  local timing = {
    width = width, align = align, phase = phase, life = hold + fade, fade = fade,
    period = period, drain = drain > 0 and drain, start = now - (now + phase) % width,
  }
  timing.expiry = expiry_of(timing, timing.start)
  return timing
end

local function read_timings()
  local timings, count = {}
  count, position = parse('<H', request, position)
  for i = 1, count do
    timings[i] = read_timing()
  end
  return timings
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

-- Opens a stored counter, given its head, reading only the slices that have begun to fade. Returns
-- what counts now, then its parts without the slices that are gone: expiry, the sum of the older
-- amounts, the newest stamp and amount, and where the older slices start.
local function open(timing, stored, expiry, sum, stamp, amount)
  if timing.drain then
    local level
    level, stamp, amount = pour(timing, stamp, sum + amount)
    return level, expiry, 0, stamp, amount, #stored + 1
  end

  local held = stamp >= timing.start and amount or weigh(timing, stamp, amount)
  if held == 0 then
    return 0, expiry, 0, 0, 0, #stored + 1
  end
  local older_at = OLDER_AT
  held = held + sum
  for at = OLDER_AT, #stored, SLICE_SIZE do
    local old_stamp, old_amount = parse(SLICE, stored, at)
    local weight, left = weigh(timing, old_stamp, old_amount)
    if left > timing.fade then
      break
    end
    held = held - old_amount + weight
    if weight == 0 then
      sum, older_at = sum - old_amount, at + SLICE_SIZE
    end
  end
  return held, expiry, sum, stamp, amount, older_at
end

-- Formatting a number is slow, and a batch needs few distinct ones.
local expiry_texts = {}

-- Writes a counter from its parts, and returns its stored form. One more slice may follow `older`.
local function store(key, timing, sum, stamp, amount, older, last_stamp, last_amount)
  local expiry = stamp == now and timing.expiry or expiry_of(timing, stretch_start(timing, stamp))
  local form = last_stamp and HEAD_OLDER_AND_SLICE or HEAD_AND_OLDER
  local stored = pack(form, expiry, sum, stamp, amount, older, last_stamp, last_amount)
  expiry_texts[expiry] = expiry_texts[expiry] or ('%.0f'):format(expiry)
  call('SET', key, stored, 'PXAT', expiry_texts[expiry])
  return stored
end

-- Charges an opened counter now, and writes it.
local function charge(key, stored, timing, cost, expiry, sum, stamp, amount, older_at)
  if amount == 0 then
    return store(key, timing, 0, now, cost, '')
  end
  local joins = timing.drain or stamp >= timing.start or #stored - older_at >= OLDER_SIZE_MAX - 1
  if not joins then
    return store(key, timing, sum + amount, now, cost, sub(stored, older_at), stamp, amount)
  end
  if not timing.drain and stamp < now then
    stamp = now
  end
  if older_at == OLDER_AT and expiry == timing.expiry and stamp <= now then
    -- The usual case, and half the cost of SET: only the newest slice has changed.
    return call('SETRANGE', key, NEWEST_OFFSET, pack(SLICE, stamp, amount + cost))
  end
  return store(key, timing, sum, stamp, amount + cost, sub(stored, older_at))
end
