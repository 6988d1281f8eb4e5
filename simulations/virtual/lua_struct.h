/* The `struct` library that Redis gives its scripts, as far as Sentinel's script uses it:
 * little-endian unsigned integers (B, H, In) and bytes (cn, c0). */
#pragma once

#include <lua.h>

void lua_struct_open(lua_State *lua);
