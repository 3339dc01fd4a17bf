-- ARGV: how many bytes to read.

if record == false then return UNREADABLE end
if not record or record.state == 'free' then return REFUSED end
return { ttl, redis.call('STRLEN', key), redis.call('GETRANGE', key, 0, ARGV[1] - 1) }
