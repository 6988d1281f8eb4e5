#include "simulations/virtual/redis.h"

#include <lauxlib.h>
#include <lualib.h>

#include "base/bytes.h"
#include "base/mem.h"
#include "simulations/virtual/lua_struct.h"
#include "store/script.h"

extern const struct str keyspace_source;

/* What keyspace.lua returned stays at the bottom of the stack. */
enum { EVALUATE = 1, RESTART = 2 };

struct virtual_redis {
    lua_State *lua;
};

void item_add(struct buf *out, struct str item)
{
    bytes_add(out, 4, item.len);
    buf_add(out, item);
}

struct str item_take(struct str *rest)
{
    size_t len = bytes_take(rest, 4);
    struct str item = {rest->data, len};
    *rest = str_skip(*rest, len);
    return item;
}

static void load(lua_State *lua, struct str source, const char *name)
{
    if (luaL_loadbuffer(lua, source.data, source.len, name))
        lua_error(lua); /* both are built in, so this is a bug, and ends the process */
}

struct virtual_redis *virtual_redis_new(int64_t history_ms)
{
    struct virtual_redis *redis = mem_alloc(sizeof *redis);
    lua_State *lua = redis->lua = mem_check(luaL_newstate());
    luaL_openlibs(lua);
    lua_struct_open(lua);
    load(lua, keyspace_source, "=keyspace");
    load(lua, script_source, "=script");
    lua_pushnumber(lua, (lua_Number)history_ms);
    lua_call(lua, 2, 2);
    return redis;
}

void virtual_redis_free(struct virtual_redis *redis)
{
    lua_close(redis->lua);
    free(redis);
}

static void push_item(lua_State *lua, struct str item, int index)
{
    lua_pushlstring(lua, item.data, item.len);
    lua_rawseti(lua, -2, index);
}

bool virtual_redis_call(struct virtual_redis *redis, struct str call, int64_t now_us,
                        struct buf *reply, struct error *error)
{
    lua_State *lua = redis->lua;
    struct str argument = item_take(&call);
    lua_pushvalue(lua, EVALUATE);
    lua_pushnumber(lua, (lua_Number)now_us);
    lua_createtable(lua, 4, 0);
    for (int i = 1; call.len; i++)
        push_item(lua, item_take(&call), i);
    lua_createtable(lua, 1, 0);
    push_item(lua, argument, 1);

    bool ok = lua_pcall(lua, 3, 1, 0) == 0 || error_set(error, "%s", lua_tostring(lua, -1));
    for (int i = 1; ok && (lua_rawgeti(lua, -1, i), !lua_isnil(lua, -1)); i++) {
        struct str item;
        item.data = lua_tolstring(lua, -1, &item.len);
        item_add(reply, item);
        lua_pop(lua, 1);
    }
    lua_settop(lua, RESTART);
    return ok;
}

void virtual_redis_restart(struct virtual_redis *redis, int64_t kept_ms)
{
    lua_pushvalue(redis->lua, RESTART);
    lua_pushnumber(redis->lua, (lua_Number)kept_ms);
    lua_call(redis->lua, 1, 0);
}
