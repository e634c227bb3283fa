-- The list of runs, and the replicas that serve them.

function on_store.open_run(id)
  local run = call('HGET', RUNS, id)
  if not run then return end
  write('ZADD', RUNS_USED, now, id)
  return {run, call('HGET', run_key(run, 'info'), 'settings')}
end

function on_store.delete_run(id)
  local run = call('HGET', RUNS, id)
  if not run then return end
  local sessions = members(run_key(run, 'sessions'))
  call('HINCRBY', META, 'sessions', 0 - #sessions)
  each_run_key(run, delete)
  call('HDEL', RUNS, id)
  call('ZREM', RUNS_USED, id)
  announce(run, 'close', sessions)
end

function on_store.create_run(id, run, settings, limit, if_different)
  local existing = on_store.open_run(id)
  if existing and (existing[2] == settings or if_different == 'open') then return existing end
  on_store.delete_run(id)
  local others = call('HLEN', RUNS) - call('HEXISTS', RUNS, DEFAULT_RUN)
  if id ~= DEFAULT_RUN and others >= tonumber(limit) then return end
  write('HSET', RUNS, id, run)
  write('HSET', run_key(run, 'info'), 'settings', settings)
  return on_store.open_run(id)
end

function on_store.run_ids()
  return call('HKEYS', RUNS)
end

local function scored_below(key, score)
  return call('ZRANGE', key, '-inf', '(' .. score, 'BYSCORE')
end

function on_store.expire(run_idle_ms, session_idle_ms)
  for _, id in ipairs(scored_below(RUNS_USED, now - run_idle_ms)) do
    if id ~= DEFAULT_RUN then on_store.delete_run(id) end
  end
  for _, run in ipairs(call('HVALS', RUNS)) do
    for _, session in ipairs(scored_below(run_key(run, 'sessions'), now - session_idle_ms)) do
      on_session.end_session(run, session, 'idle')
    end
  end
end

function on_store.secret(name, candidate)
  write('HSETNX', SECRETS, name, candidate)
  return call('HGET', SECRETS, name)
end

-- Reserves wire numbers, none below `least`, and answers with the first.
function on_store.reserve_wires(least, count)
  local first = math.max(call('HGET', META, 'wires') or 1, least)
  call('HSET', META, 'wires', first + count)
  return first
end

function on_store.check() end

function on_store.leave(replica)
  for _, run in ipairs(call('HVALS', RUNS)) do
    delete(run_key(run, 'listens:' .. replica))
    make_up_for(run, replica)
  end
  call('ZREM', REPLICAS, replica)
end

local function stay_alive()
  if not expires or expires < now + KEEP_MS then
    expires = now + 2 * KEEP_MS
    write('HSET', META, 'expires', expires)
    local function renew(key) call('PEXPIREAT', key, expires) end
    for _, key in ipairs({REPLICAS, SECRETS, RUNS, RUNS_USED}) do renew(key) end
    for _, run in ipairs(call('HVALS', RUNS)) do each_run_key(run, renew) end
  end
  write('ZADD', REPLICAS, now + LEASE_MS, REPLICA)
  for _, replica in ipairs(scored_below(REPLICAS, now)) do on_store.leave(replica) end
end

function on_store.join(former_self)
  stay_alive()
  on_store.leave(former_self)
end

-- For each of a replica's runs: nothing if it is gone, else the scopes that are due and when the
-- next will be. A timer that is handed out is put off, not removed, in case that replica dies.
function on_store.beat(time, retry_time, runs)
  stay_alive()
  local answers = {}
  for i, run in ipairs(cjson.decode(runs)) do
    local key = run_key(run, 'due')
    local due = call('ZRANGE', key, '-inf', time, 'BYSCORE')
    for _, scope in ipairs(due) do call('ZADD', key, retry_time, scope) end
    local soonest = call('ZRANGE', key, 0, 0, 'WITHSCORES')[2] or 'inf'
    answers[i] = call('EXISTS', run_key(run, 'info')) == 1 and {due, soonest}
  end
  return answers
end
