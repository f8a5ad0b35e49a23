-- Frees a lock, unless it has passed to somebody else. KEYS: the lock. Arguments: owner.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
return redis.call('DEL', KEYS[1])
