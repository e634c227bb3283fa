-- ARGV is the channel, the replica, an operation and its arguments. The answer is the number of
-- the latest event, and the operation's result.

local name, run, session = ARGV[3], ARGV[4], ARGV[5]
if name ~= 'join' and not (expires and call('ZSCORE', REPLICAS, REPLICA)) then
  return redis.error_reply('FORGOTTEN')
end

local operation = on_store[name]
if not operation and call('EXISTS', run_key(run, 'info')) == 1 then
  operation = on_run[name] or (has_session(run, session) and on_session[name])
end
local result = operation and operation(unpack(ARGV, 4))
return {tonumber(call('HGET', META, 'events') or 0), result or false}
