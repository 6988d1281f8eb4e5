/* The check routes. Their context is the struct node. */
#pragma once

#include "node/api/route.h"

enum { CHECKS_BATCH_MAX = 1000 };

route_fn checks_get;       /* GET /v1/check */
route_fn checks_post;      /* POST /v1/check */
route_fn checks_post_many; /* POST /v1/checks */
