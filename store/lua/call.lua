-- The script is this folder's files end to end; store/script.h gives the wire formats.
-- Functions are made anew in each call, so an operation returns before later ones are reached.

local call, pack, parse, sub = redis.call, struct.pack, struct.unpack, string.sub

local CHECK, RECONCILE, SYNC = 1, 2, 3
local DONE, LATE, STALE = 0, 1, 2

local request = ARGV[1]
local operation, deadline, known_epoch, position = parse('<BI6c8', request)

local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = (now_us - now_us % 1000) / 1000

local function heading(status)
  return pack('<BI8', status, now_us)
end

-- The node has answered its callers by now, so a late call must leave no trace.
if now > deadline then
  return {heading(LATE)}
end

-- The marker holds an epoch's id, when it began, how many pauses it has had, the key for tickets,
-- and the identity of the data that it began on.
local MARKER = '<c8I6I6c32'

local function read_marker(marker)
  if not marker then
    return nil
  end
  local epoch, began, pauses, ticket_key, rest = parse(MARKER, marker)
  return epoch, began, pauses, ticket_key, sub(marker, rest)
end

local function run_of(bytes)
  return pack('<H', #bytes) .. bytes
end

-- Text that changes whenever Redis may have lost writes: by a restart, a promotion or an eviction.
-- The replication id itself also changes when a first replica attaches, which loses nothing.
-- Nil if this user may not run INFO.
local function identity()
  local facts = ''
  for section, field in ('server run_id replication master_replid2 stats evicted_keys')
      :gmatch('(%S+) (%S+)') do
    local info = redis.pcall('INFO', section)
    if type(info) ~= 'string' then
      return nil
    end
    facts = facts .. (info:match('\n' .. field .. ':(%w+)') or '') .. ' '
  end
  return facts
end
