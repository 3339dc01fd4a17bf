-- ARGV: the offset of the last byte to read.

local record = load(ARGV[1])
if record == false then return UNREADABLE end
if not record or record.state == 'free' then return REFUSED end
return { record.ttl, redis.call('STRLEN', key), record.value }
