/* What a caller reports once its call is under way. Their context is the struct node. */
#pragma once

#include "node/api/route.h"

route_fn outbound_settle; /* POST /v1/settle */
route_fn outbound_renew;  /* POST /v1/renew */
route_fn outbound_pause;  /* POST /v1/pause */
