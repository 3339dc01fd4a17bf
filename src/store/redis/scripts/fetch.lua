-- The start of every script: the value's first bytes and its time to live. `value` is empty if
-- there is none, and a table if the key holds another type.

local key, FIRST_READ = KEYS[1], 32768
local value, ttl = '', redis.call('PTTL', key)
if ttl ~= -2 then value = redis.pcall('GETRANGE', key, '0', '32767') end
