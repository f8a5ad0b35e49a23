-- A doorbell is a Celery message that says no more than "this queue has something ready".
-- The script that made it ready pushes it, so no crash can come between the two.

local bells = ARGV[2]
local FEW_BELLS = 2

-- Celery's message protocol 2, in kombu's envelope.
local function ring(queue)
  if redis.call('LLEN', bells .. queue) >= FEW_BELLS then return end
  local id = queue .. '-' .. table.concat(redis.call('TIME'), '-')
  redis.call('LPUSH', bells .. queue, cjson.encode({
    body = '[[' .. cjson.encode(queue) .. '], {}, {}]',
    ['content-type'] = 'application/json',
    ['content-encoding'] = 'utf-8',
    headers = { lang = 'py', task = 'orchestrator.doorbell', id = id },
    properties = { delivery_tag = id, delivery_info = { exchange = '', routing_key = queue } },
  }))
end
