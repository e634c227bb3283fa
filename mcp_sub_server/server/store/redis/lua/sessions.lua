-- Legacy sessions. An interest or a change is one line of text, and one that begins with a quote
-- is a resource's URI. A list named `matching` holds the interests that its first element matches.

local function has_session(run, session)
  return call('ZSCORE', run_key(run, 'sessions'), session)
end

-- A member of a run's `subscribed` is interest, scope and session, with tabs between.
-- A session's record holds its scope in the field 'copy'.
local function subscription(run, session, interest)
  local scope = call('HGET', session_key(run, session, 'session'), 'copy')
  return interest .. '\t' .. scope .. '\t' .. session
end

local function subscribed_sessions(run, start)
  local key, sessions = run_key(run, 'subscribed'), {}
  for i, entry in ipairs(call('ZRANGE', key, '[' .. start, '(' .. start .. '\255', 'BYLEX')) do
    sessions[i] = entry:match('^[^\t]*\t[^\t]*\t(.*)')
  end
  return sessions
end

function on_session.update_session(run, session, ...)
  write('HSET', session_key(run, session, 'session'), ...)
end

function on_run.add_session(run, limit, session, scope, ...)
  if tonumber(call('HGET', META, 'sessions') or 0) >= tonumber(limit) then return 'full' end
  call('HINCRBY', META, 'sessions', write('ZADD', run_key(run, 'sessions'), now, session))
  on_session.update_session(run, session, 'copy', scope, ...)
end

function on_session.session(run, session)
  call('ZADD', run_key(run, 'sessions'), now, session)
  return call('HGETALL', session_key(run, session, 'session'))
end

function on_run.sessions(run)
  local found = {}
  for i, session in ipairs(members(run_key(run, 'sessions'))) do
    found[i] = call('HGETALL', session_key(run, session, 'session'))
  end
  return found
end

function on_session.end_session(run, session, reason)
  for _, interest in ipairs(members(session_key(run, session, 'interests'))) do
    call('ZREM', run_key(run, 'subscribed'), subscription(run, session, interest))
  end
  each_session_key(run, session, delete)
  for _, name in ipairs({'states', 'versions', 'touched'}) do
    call('HDEL', run_key(run, name), session)
  end
  call('ZREM', run_key(run, 'due'), session)
  call('ZREM', run_key(run, 'sessions'), session)
  call('HINCRBY', META, 'sessions', -1)
  announce(run, 'session-end', session, reason)
end

function on_session.use_id(run, session, digest)
  local ids = session_key(run, session, 'ids')
  local fresh = enqueue(ids, digest)
  call('ZREMRANGEBYRANK', ids, 0, -MAX_REMEMBERED_IDS - 1)
  return not fresh and 'reused'
end

function on_session.subscribe(run, session, interest, limit)
  local interests = session_key(run, session, 'interests')
  if call('ZSCORE', interests, interest) then return end
  if call('ZCARD', interests) >= tonumber(limit) then return 'full' end
  enqueue(interests, interest)
  write('ZADD', run_key(run, 'subscribed'), 0, subscription(run, session, interest))
end

function on_session.unsubscribe(run, session, interest)
  if call('ZREM', session_key(run, session, 'interests'), interest) == 0 then return end
  call('ZREM', run_key(run, 'subscribed'), subscription(run, session, interest))
  return members(session_key(run, session, 'pending'))
end

local function is_wanted(run, session, matching)
  for _, interest in ipairs(matching) do
    if call('ZSCORE', session_key(run, session, 'interests'), interest) then return true end
  end
end

function on_session.drop_unwanted(run, session, matches)
  for _, matching in ipairs(cjson.decode(matches)) do
    if not is_wanted(run, session, matching) then
      call('ZREM', session_key(run, session, 'pending'), matching[1])
    end
  end
end

function on_session.take_pending(run, session)
  local key = session_key(run, session, 'pending')
  local pending = call('ZRANGE', key, 0, MAX_TAKEN_CHANGES - 1)
  call('ZREMRANGEBYRANK', key, 0, MAX_TAKEN_CHANGES - 1)
  call('HDEL', session_key(run, session, 'session'), 'over-limit-since')
  if #pending > 0 then write('SADD', run_key(run, 'sending:' .. REPLICA), session) end
  return pending
end

local function wake(run, session)
  local scope = call('HGET', session_key(run, session, 'session'), 'copy')
  announce(run, 'changes', scope, {}, {session})
end

function on_run.settle_pending(run, session, matches)
  call('SREM', run_key(run, 'sending:' .. REPLICA), session)
  if matches == '[]' or not has_session(run, session) then return end
  local key, unsent = session_key(run, session, 'pending'), cjson.decode(matches)
  local oldest = call('ZRANGE', key, 0, 0, 'WITHSCORES')[2] or 0
  for i, matching in ipairs(unsent) do
    if is_wanted(run, session, matching) then
      write('ZADD', key, oldest - #unsent + i - 1, matching[1])
    end
  end
  wake(run, session)
end

function on_session.repeat_all(run, session)
  for _, interest in ipairs(members(session_key(run, session, 'interests'))) do
    enqueue(session_key(run, session, 'pending'), interest)
  end
end

-- Nobody knows what became of the changes that a replica was sending when it died.
local function make_up_for(run, replica)
  local key = run_key(run, 'sending:' .. replica)
  for _, session in ipairs(call('SMEMBERS', key)) do
    if has_session(run, session) then
      on_session.repeat_all(run, session)
      wake(run, session)
    end
  end
  delete(key)
end

-- An entry is a line of stream, number and details, with tabs between, and then the event's data.
function on_session.remember(run, session, letter, stream, details, data)
  local record, name = session_key(run, session, 'session'), 'replay-' .. letter
  local key = session_key(run, session, name)
  local number = call('HINCRBY', record, 'events', 1)
  local count = write('RPUSH', key, stream .. '\t' .. number .. '\t' .. details .. '\n' .. data)
  local size = (call('HGET', record, name) or 0) + #data
  -- The newest event stays whatever its size: a resumed request may be waiting for it.
  while count > MAX_REPLAY_EVENTS or (size > MAX_REPLAY_BYTES and count > 1) do
    local oldest = call('LPOP', key)
    count, size = count - 1, size - (#oldest - oldest:find('\n', 1, true))
  end
  call('HSET', record, name, size)
  return number
end

function on_session.replay(run, session, letter, stream, since)
  local found = {}
  for _, entry in ipairs(call('LRANGE', session_key(run, session, 'replay-' .. letter), 0, -1)) do
    local its_stream, number = entry:match('^([^\t]*)\t(%d+)')
    if its_stream == stream and tonumber(number) >= tonumber(since) then
      found[#found + 1] = entry
    end
  end
  return found
end
