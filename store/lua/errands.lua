-- Small jobs, each with its own keys and one item of the reply. All but a bare refund may be
-- repeated freely. store/engine/amend.c and once.c give their fields.

local APPLIED, SETTLED, LAPSED = 0, 2, 3

local last_key = 1

local function next_key()
  last_key = last_key + 1
  return KEYS[last_key]
end

-- An errand that was deferred may be from before an edit, or from an earlier calendar period. It
-- must not drop what the counter was last written to hold.
local function outlast(timing, stored)
  if stored and not timing.drain then
    local expiry, _, stamp = parse(HEAD, stored)
    local shortfall = expiry - expiry_of(timing, stretch_start(timing, stamp))
    timing.life = timing.life + math.max(shortfall, 0)
  end
end

-- Reads an errand's counters, and if `applies`, changes them: it takes back what was charged at
-- `charged`, or for a lease at `leased`, unless that is false; and it adds a charge at `at`.
local function change_counters(applies, charged, leased, at)
  local stored, count = ''
  count, position = parse('<B', request, position)
  for _ = 1, count do
    local key, timing = next_key(), read_timing()
    local log_key = timing.drain and next_key()
    local is_lease, held, taken, added
    is_lease, held, taken, added, position = parse('<BI6I6I6', request, position)
    local value = counter_or_nil(call('MGET', key)[1])
    if applies then
      outlast(timing, value)
      local slices = load(timing, value)
      local since = ({charged, leased})[is_lease + 1]
      if since and log_key and taken > 0 then
        taken = cut_refund(log_key, timing, since, held, taken)
      end
      if since then
        refund(timing, slices, since, taken)
      end
      add(timing, slices, at, added)
      value = save(key, timing, slices)
    end
    stored = stored .. run_of(value or '')
  end
  return stored
end

local function give_back()
  return change_counters(true, now, now, now)
end

-- Settles or renews a ticket. Its receipt is 'S' and the costs, or 'R' and the lease's new stamp.
local function amend()
  local renews, guarded, unpaid, epoch, charged, leased, renewed, at, lease, life, costs
  renews, guarded, unpaid, epoch, charged, leased, renewed, at, lease, life, costs, position =
    parse('<BBBc8I6I6I6I6I6I6Hc0', request, position)
  at = math.min(at, now)

  local receipt_key = next_key()
  local receipt = call('GET', receipt_key) or ''
  local result = APPLIED
  if sub(receipt, 1, 1) == 'S' then
    result, costs = SETTLED, sub(receipt, 2)
  elseif receipt ~= '' then
    leased = math.max(leased, (parse('<I6', receipt, 2)))
  end
  if result == APPLIED and renews == 1 and math.max(leased, renewed) + lease <= at then
    result = LAPSED
  end

  local applies = result == APPLIED and (renews == 0 or at > leased)
  if applies then
    call('SET', receipt_key, renews == 1 and 'R' .. pack('<I6', at) or 'S' .. costs, 'PX', life)
  end
  -- An earlier epoch's receipt may be lost, and a fail-closed client cannot risk a second refund.
  local takes = guarded == 0 or epoch == known_epoch
  -- Refunding a charge that is still another node's debt would take from other calls. A renewed
  -- lease is here in any case.
  local has_charge, has_lease = unpaid == 0, unpaid == 0 or receipt ~= ''
  local stored = change_counters(
    applies, takes and has_charge and charged, takes and has_lease and leased, at)
  return pack('<BI6', result, math.max(at, leased)) .. run_of(costs) .. stored
end

-- Claims an idempotency key, or returns what it holds already.
local function claim()
  local key = next_key()
  local life, value
  life, value, position = parse('<I6Hc0', request, position)
  local held = call('GET', key)
  if not held then
    call('SET', key, value, 'PX', life)
  end
  return held or ''
end

-- Replaces a claim with its answer, or with nothing. The first answer stays.
local function remember()
  local key = next_key()
  local life, value
  life, value, position = parse('<I6Hc0', request, position)
  if sub(call('GET', key) or '', 1, 1) ~= 'A' then
    if value == '' then
      call('DEL', key)
    else
      call('SET', key, value, 'PX', life)
    end
  end
  return ''
end

local function errands()
  if read_marker(call('GET', KEYS[1])) ~= known_epoch then
    return {heading(STALE)}
  end
  local kinds, reply = {give_back, amend, claim, remember}, {heading(DONE)}
  while position <= #request do
    local kind
    kind, position = parse('<B', request, position)
    reply[#reply + 1] = kinds[kind]()
  end
  return reply
end

return errands()
