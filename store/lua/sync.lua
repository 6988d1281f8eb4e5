-- A node's heartbeat. It begins a new epoch if Redis has lost data, signs the register of nodes,
-- and may read that register.

local NO_EPOCH = ('\0'):rep(8)

local function sync()
  local marker_key, register = KEYS[1], KEYS[2]
  local spare_epoch, returning, reads, memory, name, entry
  spare_epoch, returning, reads, memory, name, entry, position =
    parse('<c8BBI6Hc0Hc0', request, position)

  -- A Redis that hides its identity may have been rewound during any absence.
  local epoch, began, began_on = read_marker(call('GET', marker_key))
  local running_on = identity()
  if not epoch or (running_on and running_on ~= began_on) or
      (not running_on and returning == 1 and epoch == known_epoch) then
    epoch, began = spare_epoch, now
    call('SET', marker_key, pack('<c8I6', epoch, began) .. (running_on or ''))
  end

  -- Always a write, and before any deletion, so that a full or read-only Redis fails the probe.
  -- A node that never knew an epoch has nothing to restore.
  local _, admitted, restored, rest = parse('<I6I6c8', entry)
  restored = restored == NO_EPOCH and epoch or restored
  call('HSET', register, name, pack('<I6I6c8', now, admitted, restored) .. sub(entry, rest))

  -- What the node remembers of its peers, unless Redis has heard from them since.
  while position < #request do
    name, entry, position = parse('<Hc0Hc0', request, position)
    local present = call('HGET', register, name)
    if not present or parse('<I6', present) <= parse('<I6', entry) then
      call('HSET', register, name, entry)
    end
  end

  local policy = 'unknown'
  if running_on then
    local info = call('INFO', 'memory')
    policy = info:find('\nmaxmemory:0\r', 1, true) and 'noeviction' or
      info:match('\nmaxmemory_policy:(%S+)') or policy
  end

  local reply = {heading(DONE) .. pack('<c8I6', epoch, began) .. policy}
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
