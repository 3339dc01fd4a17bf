-- The owner of a live claim, answered before anything is parsed. complete.lua would say the same.

if #value >= 49 and value:sub(1, 37) == '\1live' .. ARGV[1]:sub(6, 37) then
  redis.call('SET', key, ARGV[1], 'PX', ARGV[2])
  return 0
end
