-- The nginx + Lua peer: one script call for each check, over pooled connections.
local resty_redis = require("nginx.redis") -- Debian's name for lua-resty-redis

return function(settings)
    local host, port, sha = settings.host, settings.port, settings.sha
    local limit, windows_ms = settings.limit, settings.windows_ms
    local pool = {pool_size = settings.pool_size, backlog = 16384}

    return function()
        local now_ms, key, count = ngx.now() * 1000, ngx.var.arg_key, #windows_ms
        local words = {}
        for i, window_ms in ipairs(windows_ms) do
            local window = math.floor(now_ms / window_ms)
            words[2 * i - 1] = key .. ":" .. i .. ":" .. window
            words[2 * i] = key .. ":" .. i .. ":" .. (window - 1)
            words[2 * (count + i) - 1] = 1 - now_ms % window_ms / window_ms
            words[2 * (count + i)] = 2 * window_ms
        end
        words[4 * count + 1] = limit

        local redis = resty_redis:new()
        assert(redis:connect(host, port, pool))
        local remaining = assert(redis:evalsha(sha, 2 * count, unpack(words, 1, 4 * count + 1)))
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
