-- A run's state, listens and trace. `run` is a random key, so that a run which is deleted and
-- made again under the same id is another run.

local function scope_exists(run, scope)
  return scope == SHARED or has_session(run, scope)
end

-- Leaves the state out if the caller has that version already.
function on_run.state(run, scope, known_version)
  if not scope_exists(run, scope) then return end
  local version = call('HGET', run_key(run, 'versions'), scope) or '0'
  if version == known_version then return {version} end
  return {version, call('HGET', run_key(run, 'states'), scope)}
end

-- As `Limits.ends_subscriber`. take_pending removes the field.
local function has_stalled(run, session, waiting, stall_ms)
  local record = session_key(run, session, 'session')
  call('HSETNX', record, 'over-limit-since', now)
  local stalled_ms = math.max(0, now - call('HGET', record, 'over-limit-since'))
  return stalled_ms >= tonumber(stall_ms) or waiting > MAX_WAITING_CHANGES
end

-- Answers with the present state if that is no longer the version which the caller edited.
function on_run.commit(run, scope, version, state, due, matches, max_backlog, stall_ms)
  local present = on_run.state(run, scope)
  if not present or present[1] ~= version then return present end
  write('HINCRBY', run_key(run, 'versions'), scope, 1)
  write('HSET', run_key(run, 'states'), scope, state)
  if due == '' then
    call('ZREM', run_key(run, 'due'), scope)
  else
    write('ZADD', run_key(run, 'due'), due, scope)
  end

  local changes, woken, is_woken = {}, {}, {}
  for i, matching in ipairs(cjson.decode(matches)) do
    changes[i] = matching[1]
    for _, interest in ipairs(matching) do
      for _, session in ipairs(subscribed_sessions(run, interest .. '\t' .. scope .. '\t')) do
        enqueue(session_key(run, session, 'pending'), matching[1])
        if not is_woken[session] then woken[#woken + 1], is_woken[session] = session, true end
      end
    end
  end
  if #changes > 0 then announce(run, 'changes', scope, changes, woken) end
  for _, session in ipairs(woken) do
    local waiting = call('ZCARD', session_key(run, session, 'pending'))
    if waiting > tonumber(max_backlog) and has_stalled(run, session, waiting, stall_ms) then
      on_session.end_session(run, session, 'backlog')
    end
  end
end

function on_run.touch(run, scope)
  if not scope_exists(run, scope) then return end
  local before = call('HGET', run_key(run, 'touched'), scope) or now
  write('HSET', run_key(run, 'touched'), scope, now)
  return math.max(0, now - before)
end

function on_run.signal(run, signal)
  announce(run, 'signal', signal)
end

function on_run.claim(run, name)
  return write('SADD', run_key(run, 'claims'), name)
end

function on_run.forget_claims(run)
  delete(run_key(run, 'claims'))
end

-- Each replica has its own counts, which go when it goes.
function on_run.count_listen(run, step, names)
  local key = run_key(run, 'listens:' .. REPLICA)
  for _, name in ipairs(cjson.decode(names)) do
    if write('HINCRBY', key, name, step) <= 0 then call('HDEL', key, name) end
  end
end

-- An empty `uri` or `scope` stands for any.
function on_run.subscribers(run, uri, scope)
  local count, counted = 0, {}
  for _, session in ipairs(subscribed_sessions(run, uri == '' and '"' or uri .. '\t')) do
    if not counted[session] then
      counted[session] = true
      if scope == '' or scope == call('HGET', session_key(run, session, 'session'), 'copy') then
        count = count + 1
      end
    end
  end
  if scope == '' or scope == SHARED then
    for _, replica in ipairs(members(REPLICAS)) do
      count = count + (call('HGET', run_key(run, 'listens:' .. replica), uri) or 0)
    end
  end
  return count
end

-- A record's number is its place in the list, counting those that the bounds have removed.
function on_run.append(run, ...)
  local info, key = run_key(run, 'info'), run_key(run, 'trace')
  local count = write('RPUSH', key, ...)
  local size = tonumber(call('HGET', info, 'trace-bytes') or 0)
  for _, line in ipairs({...}) do size = size + #line end
  while count > MAX_TRACE_RECORDS or (size > MAX_TRACE_BYTES and count > 1) do
    count, size = count - 1, size - #call('LPOP', key)
  end
  call('HSET', info, 'trace-bytes', size)
  call('HINCRBY', info, 'records', select('#', ...))
end

-- Every replica receives an event, and only the first one's records of it are kept.
function on_run.append_once(run, event, ...)
  local info = run_key(run, 'info')
  if tonumber(event) <= tonumber(call('HGET', info, 'recorded-event') or 0) then return end
  call('HSET', info, 'recorded-event', event)
  on_run.append(run, ...)
end

function on_run.records(run, after)
  local key = run_key(run, 'trace')
  local count = call('LLEN', key)
  local removed = (call('HGET', run_key(run, 'info'), 'records') or 0) - count
  local skipped = math.min(count, math.max(0, after - removed))
  return {removed + skipped + 1, call('LRANGE', key, skipped, -1)}
end
