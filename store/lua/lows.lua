-- How much of a charge a bucket can give back: the twin of store/engine/lows.c.

local EXACT_LOWS_MAX = 32

local function left_of(timing, stamp, level)
  local elapsed = math.max(now - stamp, 0)
  local gone = ceil(elapsed * timing.drain / timing.period)
  return elapsed < timing.life and math.max(level - gone, 0) or 0
end

-- Cuts `wanted` to what can go back of the charge that left `held` at `charged`, when the bucket is
-- at `level`. Adds that refund to the lows under `key`.
local function refundable(key, timing, charged, held, level, wanted)
  local amount = math.min(wanted, level, left_of(timing, charged, held))
  local stored, kept, stamp, low = call('GET', key) or '', {}
  for at = 1, #stored - SLICE_SIZE + 1, SLICE_SIZE do
    stamp, low = parse(SLICE, stored, at)
    if stamp >= charged then
      amount = math.min(amount, left_of(timing, stamp, low))
    end
    if now - stamp < timing.life then
      kept[#kept + 1] = sub(stored, at, at + SLICE_SIZE - 1)
    end
  end
  if amount == 0 then
    return 0
  end

  level = level - amount
  if #kept >= EXACT_LOWS_MAX and stamp >= timing.start then
    kept[#kept], level = nil, math.min(level, left_of(timing, stamp, low))
  end
  call('SET', key, table.concat(kept) .. pack(SLICE, now, level), 'PX', timing.life)
  return amount
end

