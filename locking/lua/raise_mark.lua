-- Raises the mark and returns it, unless it is missing or below the least that the caller expects.
local mark = tonumber(redis.call('GET', prefix .. 'mark'))
if not mark or mark < tonumber(ARGV[3]) then return 0 end
return redis.call('INCR', prefix .. 'mark')
