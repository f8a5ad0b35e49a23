-- Takes tickets out, and hands over the best ready ticket of a queue.
-- Arguments: that queue or '', patience, a channel to publish on or '', then the tickets.
for i = 6, #ARGV do remove(ARGV[i]) end
settle()
if ARGV[5] ~= '' then redis.call('PUBLISH', ARGV[5], '') end
return reply(ARGV[3] ~= '' and hand_out(tonumber(ARGV[4]), best_ready(ARGV[3])) or nil)
