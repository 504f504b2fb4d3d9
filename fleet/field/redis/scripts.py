"""The Redis field's Lua. Each script takes the key prefix as KEYS[1], and uses Redis 6.2 only.

Under the prefix:

    layout                 the version of this layout
    identity               a random name for the field
    revisions              hash: kind -> at least its highest revision ever; every change raises it
    bodies:KIND            hash: id -> body
    order:KIND             sorted set: id by revision
    searches               set of the searches that have trials
    trials:SEARCH          list of bodies
    ids:SEARCH             set of the ids in that list
    latest:SEARCH          hash: config -> the list's length after its latest trial
    claims:SEARCH          hash: config -> agent, a space, box
    claimed:BOX            set of the searches in which the box may have claims
    agents, seats, spots   hashes: box -> the agent, lock id and position of its lease's holder
    last_agents            hash: box -> the agent that last took its lease, live or lapsed
    deadlines              sorted set: box by the end of its lease, in ms
    presences              hash: box -> body
    heard                  sorted set: box by its latest tick, in ms
    crowd:GROUP            string: a 16-bit count of explorers for each slot
    queue:RESOURCE         hash: id -> its place, its deadline in ms and the ticket, with spaces
    queues                 set of the resources that have a queue

Fleet 0.1.0 has this layout without `claimed:BOX` and `last_agents`, and may share a field. It
neither writes nor removes them, so they only help to clean up: they may lack entries or have stale
ones, and `agents` alone decides whether a lease or a claim is live.

A full server refuses a script whose first write could take memory. Scripts that must run even then
(to keep a lease, stop work or make room) begin with a write that takes none.
"""

from fleet.field.base import WATCHED_KINDS

_EVEN_IF_FULL = "redis.call('PERSIST', KEYS[1] .. 'layout')"

_CLOCK = """
local prefix = KEYS[1]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function whole(number) return string.format('%.0f', number) end
"""

_LEASES = f"""{_CLOCK}
local function count(position, by)
  local slot, group = string.match(position or '', '^(%d+) (.*)$')
  if not slot then return end
  local key = prefix .. 'crowd:' .. group
  local left = redis.call('BITFIELD', key, 'OVERFLOW', 'SAT', 'INCRBY', 'u16', '#' .. slot, by)[1]
  if left == 0 and redis.call('BITCOUNT', key) == 0 then redis.call('DEL', key) end
end
local function vacate(box)
  count(redis.call('HGET', prefix .. 'spots', box), -1)
  for _, hash in ipairs({{'agents', 'seats', 'spots'}}) do
    redis.call('HDEL', prefix .. hash, box)
  end
  redis.call('ZREM', prefix .. 'deadlines', box)
end
local function end_claims(box)
  for _, search in ipairs(redis.call('SMEMBERS', prefix .. 'claimed:' .. box)) do
    local claims = prefix .. 'claims:' .. search
    local held = redis.call('HGETALL', claims)
    for at = 1, #held, 2 do
      local owners_box = string.match(held[at + 1], '^%S+ (.*)$')
      if owners_box == box then redis.call('HDEL', claims, held[at]) end
    end
  end
  redis.call('DEL', prefix .. 'claimed:' .. box)
end
local function forget(box)
  end_claims(box)
  redis.call('HDEL', prefix .. 'last_agents', box)
  redis.call('HDEL', prefix .. 'presences', box)
  redis.call('ZREM', prefix .. 'heard', box)
end
local function before(set, moment)
  return ipairs(redis.call('ZRANGEBYSCORE', prefix .. set, '-inf', whole(moment)))
end
for _, box in before('deadlines', now) do vacate(box) end
"""

_DOCUMENTS = f"""{_CLOCK}
local kind = ARGV[1]
local order, bodies = prefix .. 'order:' .. kind, prefix .. 'bodies:' .. kind
local function revision_of(id) return tonumber(redis.call('ZSCORE', order, id) or 0) end
local function raise(least)
  local latest = whole(math.max(least, (redis.call('HGET', prefix .. 'revisions', kind) or 0) + 1))
  redis.call('HSET', prefix .. 'revisions', kind, latest)
  return latest
end
local function store(id, revision, body)
  redis.call('HSET', bodies, id, body)
  redis.call('ZADD', order, revision, id)
end
"""

# ARGV: kind, id, body, the revision to replace (or empty), and optionally a box and its agent.
# Returns the new revision, or 0.
PUT = f"""{_DOCUMENTS}
if kind == 'task' or kind == 'ban' or kind == 'deletion' or kind == 'box' then
  {_EVEN_IF_FULL}
end
local id, body, over, box, agent = unpack(ARGV, 2)
if over ~= '' and tonumber(over) ~= revision_of(id) then return 0 end
local leased = box and tonumber(redis.call('ZSCORE', prefix .. 'deadlines', box) or 0) > now
if leased and redis.call('HGET', prefix .. 'agents', box) ~= agent then return 0 end
local revision = raise(now)
store(id, revision, body)
return revision
"""

# ARGV: kind, then the id, revision and body of each document. Returns how many were stored.
MERGE = f"""{_DOCUMENTS}
local stored = 0
for at = 2, #ARGV, 3 do
  local id, revision, body = unpack(ARGV, at, at + 2)
  if tonumber(revision) > revision_of(id) then
    raise(math.max(now, tonumber(revision)))
    store(id, revision, body)
    stored = stored + 1
  end
end
return stored
"""

# ARGV: kind, id.
DROP = f"""{_DOCUMENTS}
redis.call('HDEL', bodies, ARGV[2])
if redis.call('ZREM', order, ARGV[2]) == 1 then raise(now) end
"""

# ARGV: search.
DROP_TRIALS = """
for _, name in ipairs({'trials:', 'ids:', 'latest:', 'claims:'}) do
  redis.call('UNLINK', KEYS[1] .. name .. ARGV[1])
end
redis.call('SREM', KEYS[1] .. 'searches', ARGV[1])
"""

# ARGV: the search and id of an entry that must be there (or two empty strings); then the id,
# search, config and body of each entry. Returns how many were new, or nil if that entry is missing.
APPEND = """
local prefix = KEYS[1]
if ARGV[2] ~= '' and redis.call('SISMEMBER', prefix .. 'ids:' .. ARGV[1], ARGV[2]) == 0 then
  return false
end
local added = 0
for at = 3, #ARGV, 4 do
  local id, search, config, body = unpack(ARGV, at, at + 3)
  if redis.call('SADD', prefix .. 'ids:' .. search, id) == 1 then
    local length = redis.call('RPUSH', prefix .. 'trials:' .. search, body)
    redis.call('HSET', prefix .. 'latest:' .. search, config, length)
    redis.call('HDEL', prefix .. 'claims:' .. search, config)
    if length == 1 then redis.call('SADD', prefix .. 'searches', search) end
    added = added + 1
  end
end
return added
"""

# ARGV: search, key, box, agent, cursor, room (empty for no bound). Returns a `Claim`.
CLAIM = f"""{_LEASES}
local search, key, box, agent = unpack(ARGV)
local cursor, room, claims = tonumber(ARGV[5]), tonumber(ARGV[6]), prefix .. 'claims:' .. search
if redis.call('HGET', prefix .. 'agents', box) ~= agent then return 'full' end
if tonumber(redis.call('HGET', prefix .. 'latest:' .. search, key) or 0) > cursor then
  return 'taken'
end
local taken = redis.call('LLEN', prefix .. 'trials:' .. search) - cursor
if taken < 0 then return 'full' end
local held = redis.call('HGETALL', claims)
for at = 1, #held, 2 do
  local owner, owners_box = string.match(held[at + 1], '^(%S+) (.*)$')
  if redis.call('HGET', prefix .. 'agents', owners_box) ~= owner then
    redis.call('HDEL', claims, held[at])
  elseif owner ~= agent then
    if held[at] == key then return 'taken' end
    taken = taken + 1
  end
end
if room and taken >= room then return 'full' end
redis.call('HSET', claims, key, agent .. ' ' .. box)
redis.call('SADD', prefix .. 'claimed:' .. box, search)
return 'granted'
"""

# ARGV: search, box, agent.
RELEASE = """
local claims = KEYS[1] .. 'claims:' .. ARGV[1]
local held = redis.call('HGETALL', claims)
for at = 1, #held, 2 do
  if held[at + 1] == ARGV[3] .. ' ' .. ARGV[2] then redis.call('HDEL', claims, held[at]) end
end
if redis.call('HGET', KEYS[1] .. 'agents', ARGV[2]) == ARGV[3] then
  redis.call('SREM', KEYS[1] .. 'claimed:' .. ARGV[2], ARGV[1])
end
"""

# Removes a queue's lapsed tickets. Returns its first ticket and its last place.
_QUEUES = """
local function sweep(resource)
  local key, first, least, most = prefix .. 'queue:' .. resource, false, math.huge, 0
  local held = redis.call('HGETALL', key)
  for at = 1, #held, 2 do
    local place, deadline, from = string.match(held[at + 1], '^(%d+) (%d+) ()')
    place = tonumber(place)
    if tonumber(deadline) <= now then
      redis.call('HDEL', key, held[at])
    elseif place < least then
      first, least = string.sub(held[at + 1], from), place
    end
    most = math.max(most, place)
  end
  if #held > 0 and not first then redis.call('SREM', prefix .. 'queues', resource) end
  return first, most
end
"""

# ARGV: resource, id, ticket, lease in ms. Returns the first ticket.
QUEUE = f"""{_EVEN_IF_FULL} {_CLOCK} {_QUEUES}
local resource, id, ticket, lease = unpack(ARGV)
local key = prefix .. 'queue:' .. resource
local first, last = sweep(resource)
local place, body = string.match(redis.call('HGET', key, id) or '', '^(%d+) %d+ (.*)$')
if not place then place, body = whole(last + 1), ticket end
redis.call('HSET', key, id, place .. ' ' .. whole(now + lease) .. ' ' .. body)
redis.call('SADD', prefix .. 'queues', resource)
return first or ticket
"""

# ARGV: resource, id.
UNQUEUE = """
local key = KEYS[1] .. 'queue:' .. ARGV[1]
redis.call('HDEL', key, ARGV[2])
if redis.call('EXISTS', key) == 0 then redis.call('SREM', KEYS[1] .. 'queues', ARGV[1]) end
"""

# ARGV: box, agent, lock id, the box as a resource, presence, position, lease in ms, ms for which a
# lost box is listed, and the watched groups. Returns the rival's presence, whether the lease was
# the caller's already, the time in ms, the watched kinds' changes, the box's first ticket and each
# group's counters. A missing value is nil.
TICK = f"""{_EVEN_IF_FULL} {_LEASES} {_QUEUES}
local changes = redis.call('HMGET', prefix .. 'revisions', {", ".join(map(repr, WATCHED_KINDS))})
local box, agent, lock, resource, presence, position, lease, kept = unpack(ARGV)
local renewed = redis.call('HGET', prefix .. 'agents', box) == agent
local held_lock, rival = renewed and lock or redis.call('HGET', prefix .. 'seats', box), false
if held_lock and held_lock ~= lock then
  rival = redis.call('HGET', prefix .. 'presences', box)
else
  local was = redis.call('HGET', prefix .. 'spots', box)
  if was ~= position then
    redis.call('HSET', prefix .. 'spots', box, position)
    count(position, 1)
    count(was, -1)
  end
  if not renewed then
    for _, lost in before('heard', now - kept) do forget(lost) end
    end_claims(box)
    redis.call('HSET', prefix .. 'last_agents', box, agent)
    redis.call('HSET', prefix .. 'seats', box, lock)
    redis.call('HSET', prefix .. 'agents', box, agent)
  end
  redis.call('HSET', prefix .. 'presences', box, presence)
  redis.call('ZADD', prefix .. 'deadlines', whole(now + lease), box)
  redis.call('ZADD', prefix .. 'heard', whole(now), box)
end
local answer = {{rival, renewed, now, changes, (sweep(resource))}}
for at = 9, #ARGV do answer[at - 3] = redis.call('GET', prefix .. 'crowd:' .. ARGV[at]) end
return answer
"""

# ARGV: box, agent.
LEAVE = f"""{_LEASES}
local holder = redis.call('HGET', prefix .. 'agents', ARGV[1])
if (holder or redis.call('HGET', prefix .. 'last_agents', ARGV[1])) == ARGV[2] then
  vacate(ARGV[1])
  forget(ARGV[1])
end
"""
