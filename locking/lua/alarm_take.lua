-- Removes and returns the alarms that are due. KEYS: the set. Arguments: how many at most.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local names = redis.call('ZRANGE', KEYS[1], '-inf', now, 'BYSCORE', 'LIMIT', 0, ARGV[1])
if #names > 0 then redis.call('ZREM', KEYS[1], unpack(names)) end
return names
