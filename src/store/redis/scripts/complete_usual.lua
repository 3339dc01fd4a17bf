-- The owner of a live claim, known by the first 37 bytes alone.

if redis.pcall('GETRANGE', KEYS[1], '0', '36') == '\1live' .. string.sub(ARGV[1], 6, 37) then
  redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
  return 0
end
