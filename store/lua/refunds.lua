-- How much of a charge a bucket can give back: the twin of store/engine/refunds.c.

local EXACT_ENTRIES_MAX, AMOUNT_MODULUS = 32, 2 ^ 48

-- Cuts `wanted` to what can go back of the charge that left the bucket at `level` at `stamp`, and
-- adds that refund to the log under `key`.
local function cut_refund(key, timing, stamp, level, wanted)
  local log, kept, count, moved = call('GET', key) or '', {}, 0, 0
  for offset = 1, #log - SLICE_SIZE + 1, SLICE_SIZE do
    local at, amount = parse(SLICE, log, offset)
    if at > stamp then
      moved = (moved + amount) % AMOUNT_MODULUS
    end
    if now - at < timing.life then
      kept[at], count = amount, count + 1
    end
  end
  local elapsed = math.max(now - stamp, 0)
  local left = level - 1 - ceil(elapsed * timing.drain / timing.period) - moved
  if elapsed >= timing.life or left <= 0 then
    return 0
  end

  local amount = math.min(wanted, left)
  local width = count < EXACT_ENTRIES_MAX and 1 or timing.width
  local made, charged = now - now % width + width, stamp - stamp % width
  kept[made] = (kept[made] or 0) + amount
  kept[charged] = (kept[charged] or 0) - amount
  local entries = {}
  for at, sum in pairs(kept) do
    entries[#entries + 1] = pack(SLICE, at, sum % AMOUNT_MODULUS)
  end
  call('SET', key, table.concat(entries), 'PX', timing.life)
  return amount
end

