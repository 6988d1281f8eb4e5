-- The limit arithmetic: the twin of store/counter.c, whose header explains it and the stored form.

local SLICES_MAX, SLICE_SIZE, HEAD_SIZE = 64, 12, 24
local HEAD, SLICE = '<I6I6I6I6', '<I6I6'
local ceil = math.ceil

-- Reads the request's list of timings.
local function read_timings()
  local timings, count = {}
  count, position = parse('<H', request, position)
  for i = 1, count do
    local width, align, hold, fade
    width, align, hold, fade, position = parse('<I6I6I6I6', request, position)
    timings[i] = {width = width, align = align, life = hold + fade, fade = fade}
  end
  return timings
end

-- What counts now of one slice.
local function weigh(timing, stamp, amount)
  local left = stamp - stamp % timing.align + timing.life - now
  if left <= 0 then
    return 0
  elseif left >= timing.fade then
    return amount
  end
  return ceil(amount * left / timing.fade)
end

-- Opens a stored counter, reading only the slices that have begun to fade. Returns what counts now,
-- then its parts without the slices that are gone: expiry, the sum of the older amounts, the newest
-- stamp and amount, and the older slices still packed.
local function open(timing, stored)
  local expiry, sum, stamp, amount = parse(HEAD, stored)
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
    local weight = weigh(timing, old_stamp, old_amount)
    held = held - old_amount + weight
    if weight == 0 then
      sum, keep_from = sum - old_amount, at + SLICE_SIZE
    elseif old_stamp - old_stamp % timing.align + timing.life - now > timing.fade then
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
  local last = stamp - stamp % timing.width + timing.width - 1
  local expiry = last - last % timing.align + timing.life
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
  if stamp >= now - now % timing.width or #older == (SLICES_MAX - 1) * SLICE_SIZE then
    store(key, timing, expiry, sum, stamp > now and stamp or now, amount + cost, older)
  elseif amount > 0 then
    store(key, timing, expiry, sum + amount, now, cost, older .. pack(SLICE, stamp, amount))
  else
    store(key, timing, expiry, 0, now, cost, '')
  end
end
