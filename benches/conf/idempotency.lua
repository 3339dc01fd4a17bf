-- The hand-written alternative: idempotency keys in nginx, with the records in Redis.
-- A first request costs two round trips on pooled connections, and a replay one.

local cjson = require("cjson")
local redis = require("nginx.redis")

local LEASE_MS = 30 * 1000
local RETENTION_MS = 24 * 3600 * 1000
local POOL = { pool_size = 256 }
local NOT_STORED = { ["Connection"] = true, ["Content-Length"] = true, ["Date"] = true }

-- Completes or releases a record, but only for the request that still holds its claim.
local SETTLE = [[
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
if ARGV[2] == '' then return redis.call('DEL', KEYS[1]) end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
return 1
]]
local SETTLE_SHA = ngx.sha1_bin(SETTLE):gsub(".", function(byte)
    return string.format("%02x", byte:byte())
end)

local redis_port

local function command(name, ...)
    local client = redis:new()
    client:set_timeout(1000)
    local reply, err = client:connect("127.0.0.1", redis_port, POOL)
    if not reply then
        return nil, err
    end
    reply, err = client[name](client, ...)
    if reply ~= nil then
        client:set_keepalive(60 * 1000)
    end
    return reply, err
end

local function settle(id, claim, record)
    local reply, err = command("evalsha", SETTLE_SHA, 1, id, claim, record, RETENTION_MS)
    if not reply and err:find("NOSCRIPT", 1, true) then
        reply, err = command("eval", SETTLE, 1, id, claim, record, RETENTION_MS)
    end
    if not reply then
        ngx.log(ngx.ERR, "cannot settle a record: ", err)
    end
end

local function digest(text)
    return ngx.encode_base64(ngx.sha1_bin(text), true)
end

local function respond(status, headers, body)
    ngx.status = status
    local header = ngx.header
    for name, value in pairs(headers) do
        header[name] = value
    end
    header["Content-Length"] = #body
    ngx.print(body)
    return ngx.exit(ngx.HTTP_OK)
end

local function refuse(status, code, headers)
    return respond(status, headers or {}, cjson.encode({ code = code }))
end

local function answer_retry(record, fingerprint)
    if record.fingerprint ~= fingerprint then
        return refuse(422, "key-reused")
    end
    if not record.status then
        return refuse(409, "in-progress", { ["Retry-After"] = "1" })
    end
    record.headers["Idempotent-Replayed"] = "true"
    return respond(record.status, record.headers, record.body)
end

-- A subrequest, because the filter phases cannot use sockets and the record
-- must be written before the client has the response.
local function forward(id, claim, fingerprint, method)
    local response = ngx.location.capture("/_forward/", {
        method = ngx["HTTP_" .. method],
        always_forward_body = true,
    })
    local headers = response.header
    for name in pairs(NOT_STORED) do
        headers[name] = nil
    end
    local status = response.truncated and 502 or response.status
    settle(id, claim, status >= 500 and "" or cjson.encode({
        fingerprint = fingerprint,
        status = status,
        headers = headers,
        body = response.body,
    }))
    return respond(status, headers, response.body)
end

local M = {}

function M.configure(port)
    redis_port = port
end

function M.handle()
    local var = ngx.var
    local key = var.http_idempotency_key
    if not key then
        return
    end
    ngx.req.read_body()
    local body = ngx.req.get_body_data()
    if not body and ngx.req.get_body_file() then
        return refuse(413, "request-too-large")
    end

    local method = ngx.req.get_method()
    local id = "idem:" .. digest((var.http_authorization or "") .. "\n" .. key)
    local fingerprint = digest(method .. " " .. var.request_uri .. "\n" .. (body or ""))
    local claim = cjson.encode({ fingerprint = fingerprint, owner = var.request_id })

    local found, err = command("set", id, claim, "NX", "GET", "PX", LEASE_MS)
    if not found then
        ngx.log(ngx.ERR, "cannot claim a key: ", err)
        return refuse(503, "store-unavailable")
    end
    if found == ngx.null then
        return forward(id, claim, fingerprint, method)
    end
    return answer_retry(cjson.decode(found), fingerprint)
end

return M
