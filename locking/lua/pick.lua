-- Picks the best ready ticket of a queue. Arguments: queue, patience.
settle()
return reply(hand_out(tonumber(ARGV[4]), best_ready(ARGV[3])))
