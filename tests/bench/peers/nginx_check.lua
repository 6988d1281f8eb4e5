-- The nginx + Lua peer: one script call for each check, over pooled connections.
local resty_redis = require("nginx.redis") -- Debian's name for lua-resty-redis

return function(settings)
    local host, port, sha = settings.host, settings.port, settings.sha
    local limit, window_ms = settings.limit, settings.window_ms
    local pool = {pool_size = settings.pool_size, backlog = 1024}

    return function()
        local now_ms = ngx.now() * 1000
        local window = math.floor(now_ms / window_ms)
        local overlap = 1 - now_ms % window_ms / window_ms
        local prefix = ngx.var.arg_key .. ":"

        local redis = resty_redis:new()
        assert(redis:connect(host, port, pool))
        local remaining = assert(redis:evalsha(sha, 2, prefix .. window, prefix .. (window - 1),
                                               limit, overlap, 2 * window_ms))
        redis:set_keepalive()

        local body = '{"allowed":false,"remaining":0}'
        if remaining >= 0 then
            body = '{"allowed":true,"remaining":' .. remaining .. "}"
        else
            ngx.status = 429
        end
        ngx.header.content_length = #body
        ngx.print(body)
    end
end
