#!lua flags=no-writes
local names = arguments()

-- By their least number of arguments, since Redis looks for keys among those without counting.
local COMMANDS = {
  [0] = 'PING TIME',
  'DEL EXISTS GET HGETALL HKEYS HLEN HVALS LLEN LPOP SCARD SMEMBERS SUBSCRIBE SUNION TYPE UNLINK UNSUBSCRIBE ZCARD ZPOPMIN',
  'BLPOP HDEL HEXISTS HGET HMGET HSCAN LINDEX LPOS LPUSH PEXPIRE PUBLISH RPUSH SADD SET SREM SSCAN '
    .. 'ZRANK ZREM ZSCAN ZSCORE',
  'HINCRBY HINCRBYFLOAT HSET HSETNX LRANGE LREM LSET LTRIM ZADD ZINTERCARD ZLEXCOUNT ZRANGE '
    .. 'ZRANGEBYLEX ZRANGEBYSCORE ZREMRANGEBYRANK ZREMRANGEBYSCORE ZREVRANGEBYLEX ZREVRANGEBYSCORE',
}

-- A server that cannot say is given the benefit of the doubt.
local function is_denied(...)
  local knows, is_allowed = pcall(redis.acl_check_cmd, ...)
  return knows and not is_allowed
end

local denied = {is_denied('EVALSHA', '', '0') and 'EVALSHA' or nil}
for count = 0, #COMMANDS do
  for command in string.gmatch(COMMANDS[count], '%S+') do
    for _, name in ipairs(names) do
      if is_denied(command, unpack({name, name, name}, 1, count)) then
        table.insert(denied, command)
        break
      end
    end
  end
end
return denied
