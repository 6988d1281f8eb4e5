/* The routes that the dashboard adds. Its files hold no data, so they need no key: the page asks
 * for one, and calls the public API with it. The routes' context is the struct node. */
#pragma once

#include "node/api/route.h"

route_fn dashboard_get_page;     /* GET /dashboard */
route_fn dashboard_redirect;     /* GET /dashboard/ */
route_fn dashboard_get_asset;    /* GET /dashboard/FILE */
route_fn dashboard_get_identity; /* GET /v1/identity */
