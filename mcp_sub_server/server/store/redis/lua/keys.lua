-- The files of this folder are joined into one script, so each operation is atomic.
-- script.py puts the constants ahead of them.

-- Operations by what they act on. main.lua calls one only if that still exists.
local on_store, on_run, on_session = {}, {}, {}

local call = redis.call
local META, REPLICAS, SECRETS = PREFIX .. 'meta', PREFIX .. 'replicas', PREFIX .. 'secrets'
local RUNS, RUNS_USED = PREFIX .. 'runs', PREFIX .. 'runs-used'

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
-- All keys expire at the same time, so nobody ever finds half a run.
local expires = tonumber(call('HGET', META, 'expires'))

local function write(command, key, ...)
  local result = call(command, key, ...)
  call('PEXPIREAT', key, expires)
  return result
end

local function members(key)
  return call('ZRANGE', key, 0, -1)
end

local function run_key(run, name)
  return PREFIX .. 'run:' .. run .. ':' .. name
end

local function session_key(run, session, name)
  return run_key(run, name .. ':' .. session)
end

local function each_session_key(run, session, visit)
  local record = session_key(run, session, 'session')
  for _, field in ipairs(call('HKEYS', record)) do
    if field:find('^replay%-') then visit(session_key(run, session, field)) end
  end
  for _, name in ipairs({'interests', 'pending', 'ids'}) do
    visit(session_key(run, session, name))
  end
  visit(record)
end

local function each_run_key(run, visit)
  for _, session in ipairs(members(run_key(run, 'sessions'))) do
    each_session_key(run, session, visit)
  end
  for _, replica in ipairs(members(REPLICAS)) do
    visit(run_key(run, 'listens:' .. replica))
    visit(run_key(run, 'sending:' .. replica))
  end
  for _, name in ipairs({
    'info', 'states', 'versions', 'due', 'touched', 'claims', 'sessions', 'subscribed', 'trace',
  }) do
    visit(run_key(run, name))
  end
end

local function delete(key)
  call('UNLINK', key)
end

-- Events are numbered, so a replica can tell that it has received them all.
local function announce(run, kind, ...)
  local number = call('HINCRBY', META, 'events', 1)
  call('PUBLISH', CHANNEL, cjson.encode({number, run, kind, ...}))
end

-- Adds to a sorted set that keeps the order of arrival. False if it was there already.
local function enqueue(key, member)
  local newest = call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0
  return write('ZADD', key, 'NX', newest + 1, member) == 1
end
