-- A node's heartbeat. It begins a new epoch if Redis has lost data, signs the register of nodes,
-- may read that register, and exchanges pauses.

local NO_EPOCH = ('\0'):rep(8)

local PAUSES_KEPT, PAUSES_LIFE = 10000, 3600000

-- Appends the request's pauses to the list, and returns how many there were.
local function add_pauses(list)
  local count, pause
  count, position = parse('<H', request, position)
  for _ = 1, count do
    pause, position = parse('<Hc0', request, position)
    call('RPUSH', list, pause)
  end
  if count > 0 then
    call('LTRIM', list, -PAUSES_KEPT, -1)
    call('PEXPIRE', list, PAUSES_LIFE)
  end
  return count
end

local function eviction_policy()
  local info = call('INFO', 'memory')
  return info:find('\nmaxmemory:0\r', 1, true) and 'noeviction' or
    info:match('\nmaxmemory_policy:(%S+)')
end

local function sync()
  local marker_key, register, pause_list = KEYS[1], KEYS[2], KEYS[3]
  local spare_epoch, spare_key, known_pauses, returning, reads, memory, name, entry
  spare_epoch, spare_key, known_pauses, returning, reads, memory, name, entry, position =
    parse('<c8c32I6BBI6Hc0Hc0', request, position)

  -- A Redis that hides its identity may have been rewound during any absence.
  local epoch, began, pauses, ticket_key, began_on = read_marker(call('GET', marker_key))
  local running_on = identity()
  if not epoch or (running_on and running_on ~= began_on) or
      (not running_on and returning == 1 and epoch == known_epoch) then
    epoch, began, ticket_key, began_on = spare_epoch, now, ticket_key or spare_key, running_on or ''
    pauses = pauses or 0
    call('SET', marker_key, pack(MARKER, epoch, began, pauses, ticket_key) .. began_on)
  end

  -- Always a write, and before any deletion, so that a full or read-only Redis fails the probe.
  -- A node that never knew an epoch has nothing to restore.
  local _, admitted, restored, rest = parse('<I6I6c8', entry)
  restored = restored == NO_EPOCH and epoch or restored
  call('HSET', register, name, pack('<I6I6c8', now, admitted, restored) .. sub(entry, rest))

  local added = add_pauses(pause_list)
  if added > 0 then
    pauses = pauses + added
    call('SET', marker_key, pack(MARKER, epoch, began, pauses, ticket_key) .. began_on)
  end

  -- What the node remembers of its peers, unless Redis has heard from them since.
  while position < #request do
    name, entry, position = parse('<Hc0Hc0', request, position)
    local present = call('HGET', register, name)
    if not present or parse('<I6', present) <= parse('<I6', entry) then
      call('HSET', register, name, entry)
    end
  end

  local unseen = pauses - (epoch == known_epoch and known_pauses or 0)
  local news = unseen > 0 and call('LRANGE', pause_list, -unseen, -1) or {}
  local policy = running_on and eviction_policy() or 'unknown'
  local reply = {
    heading(DONE) .. pack(MARKER, epoch, began, pauses, ticket_key) .. run_of(policy) ..
      table.concat(news),
  }
  local fields = reads == 1 and call('HGETALL', register) or {}
  for i = 1, #fields, 2 do
    local heard, peer_admitted = parse('<I6I6', fields[i + 1])
    if math.max(heard, peer_admitted) + memory < now then
      call('HDEL', register, fields[i])
    else
      reply[#reply + 1] = fields[i]
      reply[#reply + 1] = fields[i + 1]
    end
  end
  return reply
end

if operation == SYNC then
  return sync()
end
