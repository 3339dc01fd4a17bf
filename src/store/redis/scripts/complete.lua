-- ARGV: the done value and its time to live.

local new = ARGV[1]
if record == false then return UNREADABLE end

if record and record.state ~= 'free' then
  local mine = record.token == new:sub(22, 37)
  if record.state == 'done' then return mine and APPLIED or REFUSED end
  local same_request = record.state == 'unknown' and record.fingerprint == new:sub(6, 21)
  if not (mine and record.stage == 'live' or same_request) then return REFUSED end
end
redis.call('SET', key, new, 'PX', ARGV[2])
return APPLIED
