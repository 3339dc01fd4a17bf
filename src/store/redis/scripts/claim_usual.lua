-- A new key and a replay, answered before anything is parsed. claim.lua would say the same.

if ttl == -2 then
  redis.call('SET', key, ARGV[1], 'PX', ARGV[2])
  return 1
end
if ttl >= 0 and #value >= 47 and #value < FIRST_READ and value:sub(1, 5) == '\1done'
    and value:sub(22, 37) ~= ARGV[1]:sub(22, 37) then
  return { ttl, #value, value }
end
