-- Brings back the tickets whose time aside is over, and continues what other scripts left unsettled.
local time = now()
while true do
  local ticket, entry = head_of(LATER)
  if not ticket or tonumber(redis.call('ZSCORE', LATER, ticket)) >= time then break end
  examine(ticket, entry)
end
settle()
return reply(looks_left <= 0)
