/* DELETE /v1/members/NAME: drops a node that is gone for good from the roster. */
#pragma once

#include "node/api/route.h"

/* The context is the struct cluster. */
route_fn members_forget;
