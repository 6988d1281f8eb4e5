max_line_length = 100

-- What Redis gives a script.
stds.redis = {read_globals = {"ARGV", "KEYS", "bit", "cjson", "cmsgpack", "redis", "struct"}}
std = "lua51+redis"

files["tests/bench"] = {std = "ngx_lua+redis"}
