/* Forward auth: a proxy asks whether to let its user's request through.
 *
 *     /v1/auth/CLIENT/status=403/key=header:X-Api-Key
 *
 * Proxies pass on their user's headers, and Caddy the query too. The path alone is always the
 * operator's, so every option is there; and the proxy's own key is in Sentinel-Key, since
 * Authorization is the user's. Replies have no body, or nginx would not keep the connection. */
#pragma once

#include "node/api/route.h"

/* Its context is the struct node, and its one segment all that follows /v1/auth/. It admits the
 * caller itself. */
route_fn forward_get;
