-- Takes or extends a lease. KEYS: the lock. Arguments: owner, milliseconds, whether a free lock will do (0 or 1).
local owner = redis.call('GET', KEYS[1])
if owner ~= ARGV[1] and (owner or ARGV[3] == '0') then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
