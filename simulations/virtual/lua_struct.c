#include "simulations/virtual/lua_struct.h"

#include <lauxlib.h>

#include "base/bytes.h"

struct field {
    bool is_text;
    size_t size;
};

static bool next_field(lua_State *lua, const char **format, struct field *field)
{
    *format += **format == '<';
    char letter = **format;
    if (!letter)
        return false;
    *field = (struct field){letter == 'c', letter == 'B' ? 1 : letter == 'H' ? 2 : 0};
    for (++*format; **format >= '0' && **format <= '9'; ++*format)
        field->size = 10 * field->size + (size_t)(**format - '0');
    if (!field->is_text && (!strchr("BHI", letter) || !field->size || field->size > 8))
        luaL_error(lua, "the virtual Redis lacks the struct format '%c'", letter);
    return true;
}

static int pack(lua_State *lua)
{
    const char *format = luaL_checkstring(lua, 1);
    luaL_Buffer out;
    luaL_buffinit(lua, &out);
    struct field field;
    for (int argument = 2; next_field(lua, &format, &field); argument++) {
        if (field.is_text) {
            size_t len;
            const char *text = luaL_checklstring(lua, argument, &len);
            luaL_argcheck(lua, len >= field.size, argument, "string too short");
            luaL_addlstring(&out, text, field.size ? field.size : len);
        } else {
            char bytes[8];
            bytes_put(bytes, field.size, (uint64_t)(int64_t)luaL_checknumber(lua, argument));
            luaL_addlstring(&out, bytes, field.size);
        }
    }
    luaL_pushresult(&out);
    return 1;
}

static int unpack(lua_State *lua)
{
    const char *format = luaL_checkstring(lua, 1);
    size_t len;
    const char *data = luaL_checklstring(lua, 2, &len);
    size_t at = (size_t)luaL_optinteger(lua, 3, 1) - 1;
    int results = 0;
    for (struct field field; next_field(lua, &format, &field); at += field.size, results++) {
        if (!field.size) { /* c0: the value before it is its length */
            field.size = (size_t)luaL_checkinteger(lua, -1);
            lua_pop(lua, 1);
            results--;
        }
        luaL_argcheck(lua, at <= len && field.size <= len - at, 2, "data string too short");
        if (field.is_text)
            lua_pushlstring(lua, data + at, field.size);
        else
            lua_pushnumber(lua, (lua_Number)bytes_get(data + at, field.size));
    }
    lua_pushinteger(lua, (lua_Integer)at + 1);
    return results + 1;
}

void lua_struct_open(lua_State *lua)
{
    static const luaL_Reg functions[] = {{"pack", pack}, {"unpack", unpack}, {NULL, NULL}};
    luaL_register(lua, "struct", functions);
    lua_pop(lua, 1);
}
