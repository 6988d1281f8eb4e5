-- `http-request lua.sentinel URL` asks Sentinel, and leaves its answer in variables.
-- luacheck: read globals core os

local key = os.getenv("SENTINEL_KEY") or ""
local variables = {
    ["retry-after"] = "txn.retry_after",
    ["ratelimit"] = "txn.ratelimit",
    ["ratelimit-policy"] = "txn.ratelimit_policy",
}

core.register_action("sentinel", {"http-req"}, function(txn, url)
    -- For key=header:X-Api-Key, add: ["x-api-key"] = {txn.f:req_fhdr("x-api-key")}
    local headers = {["sentinel-key"] = {key}, ["x-forwarded-for"] = {txn.f:src()}}
    local reply = core.httpclient():get({url = url, headers = headers, timeout = 2000})
    txn:set_var("txn.sentinel_status", reply.status)
    for header, variable in pairs(variables) do
        local values = reply.headers and reply.headers[header]
        if values then
            txn:set_var(variable, values[0])
        end
    end
end, 1)
