-- Picks the best ready ticket of a queue. Arguments: queue, patience.
settle()
return reply(pick(ARGV[3], tonumber(ARGV[4])))
