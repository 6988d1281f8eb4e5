-- Decides a batch of checks in order, reading each counter once and writing it once at most.
-- Nothing is written until all is decided, so an error leaves nothing half charged.

local function check()
  local keys = KEYS
  local stored = call('MGET', unpack(keys))
  local epoch, _, pauses, _, began_on = read_marker(stored[1])
  local known_pauses, wary
  known_pauses, wary, position = parse('<I6B', request, position)
  if epoch ~= known_epoch or pauses > known_pauses or (wary == 1 and identity() ~= began_on) then
    return {heading(STALE)}
  end

  local timings = read_timings()
  -- By key number: {held, charged, timing, and the parts that open() gives}. Fields are numbered
  -- because this is the cluster's hottest loop, and names would cost a hash table for each.
  -- A counter whose one slice is current has nothing to weigh, and needs only the first two.
  local counters = {false}
  local run, run_size, fits = {}, 0, 65535
  local run_count, refusals = 0, {heading(DONE)}
  local at, finish = position, #request
  local index, timing_number, limit, cost, checks, spends
  local alike = 0

  while alike > 0 or at < finish do
    if alike > 0 then
      index, alike = index + 1, alike - 1
    else
      index, timing_number, limit, cost, checks, spends, alike, at =
        parse('<HHI6I6HBH', request, at)
    end
    local counter = counters[index]
    if not counter then
      local timing, value = timings[timing_number], stored[index]
      if value and #value ~= HEAD_SIZE then
        value = counter_or_nil(value) or false
        stored[index] = value
      end
      if value then
        local expiry, sum, stamp, amount = parse(HEAD, value)
        if #value == HEAD_SIZE and expiry == timing.expiry and stamp >= timing.start and
            stamp <= now and not timing.drain then
          counter = {amount, 0}
        else
          local held, older_at
          held, expiry, sum, stamp, amount, older_at =
            open(timing, value, expiry, sum, stamp, amount)
          counter = {held, 0, timing, expiry, sum, stamp, amount, older_at}
        end
      else
        counter = {0, 0, timing, 0, 0, 0, 0, 0}
      end
      counters[index] = counter
    end

    local room = limit - counter[1] - counter[2]
    if room < 0 then
      fits = 0
    elseif room < cost * fits then
      fits = (room - room % cost) / cost
    end

    if checks == 0 then -- more limits of the same check follow
      run[run_size + 1], run[run_size + 2], run_size = counter, cost, run_size + 2
    else
      local repeats = checks
      if fits < repeats then
        refusals[#refusals + 1] = pack('<HH', run_count, fits)
        repeats = fits
      end
      repeats = repeats * spends
      counter[2] = counter[2] + cost * repeats
      for i = 1, run_size, 2 do
        run[i][2] = run[i][2] + run[i + 1] * repeats
      end
      run_size, fits, run_count = 0, 65535, run_count + 1
    end
  end

  for i = 2, #keys do
    local c = counters[i]
    local charged, timing = c[2], c[3]
    if charged > 0 and timing then
      charge(keys[i], stored[i], timing, charged, c[4], c[5], c[6], c[7], c[8])
    elseif charged > 0 then
      call('SETRANGE', keys[i], NEWEST_OFFSET, pack(SLICE, now, c[1] + charged))
    end
  end
  stored[1] = table.concat(refusals)
  return stored
end

if operation == CHECK then
  return check()
end
