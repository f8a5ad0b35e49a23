-- Lists picks whose time is up, and grants them more, so that one caller deals with each.
-- Arguments: patience, how many at most.
local time = now()
local tickets = redis.call('ZRANGE', PICKED, '-inf', time, 'BYSCORE', 'LIMIT', 0, ARGV[4])
for _, ticket in ipairs(tickets) do
  if redis.call('HEXISTS', ENTRIES, ticket) == 1 and redis.call('HGET', WHERE, ticket) == PICKED then
    redis.call('ZADD', PICKED, time + tonumber(ARGV[3]), ticket)
  else
    redis.call('ZREM', PICKED, ticket)
  end
end
return tickets
