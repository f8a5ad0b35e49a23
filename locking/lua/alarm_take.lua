-- Removes and returns alarms that are due, and says whether more are. KEYS: the set. Arguments: how many at most.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local names = redis.call('ZRANGE', KEYS[1], '-inf', now, 'BYSCORE', 'LIMIT', 0, ARGV[1] + 1)
local more = #names > tonumber(ARGV[1]) and table.remove(names)
if #names > 0 then redis.call('ZREM', KEYS[1], unpack(names)) end
return { names, more and 1 or 0 }
