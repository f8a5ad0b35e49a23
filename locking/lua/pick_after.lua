-- Picks what the release of a ticket would hand over, but releases nothing. Where it cannot tell, it picks nothing.
-- Arguments: queue, patience, that ticket.
local queue, leaving = ARGV[3], ARGV[5]
local leaver = entry_of(leaving)
if not leaver then return nil end
for _, limit in ipairs(leaver.limits) do
  if redis.call('EXISTS', prefix .. 'parked:' .. limit[1]) == 1 then return nil end
end

local function is_free_then(ticket, entry)
  for _, claim in ipairs(entry.claims) do
    if is_blocked(ticket, entry, claim, leaving) then return false end
  end
  return true
end

local best, best_entry = best_ready(queue)
for _, claim in ipairs(leaver.claims) do
  looks_left = looks_left - 1
  local heir, entry = head_of(prefix .. 'parked:' .. claim[1])
  if looks_left <= 0 then return reply(nil) end
  if heir then
    -- Nobody behind a writer can wake, whereas a reader may bring any number of others.
    if entry.limits[1] or not redis.call('ZSCORE', prefix .. 'writers:' .. claim[1], heir) then return reply(nil) end
    local lead = best and entry.priority - best_entry.priority or 1
    if entry.queue == queue and (lead > 0 or (lead == 0 and heir < best)) and is_free_then(heir, entry) then
      best, best_entry = heir, entry
    end
  end
end
return reply(hand_out(tonumber(ARGV[4]), best, best_entry))
