/* Listening for TCP connections. */
#pragma once

#include <uv.h>

#include "base/endpoint.h"

/* Binds the initialised `listener` and starts it. `bound` gets the numeric address, with the port
 * that the system chose if `wanted` has port 0. */
bool listener_start(uv_tcp_t *listener, const struct endpoint *wanted, uv_connection_cb arrived,
                    struct endpoint *bound, struct error *error);
