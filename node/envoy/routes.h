/* The two ways to ask about an Envoy domain. Their context is the struct node. */
#pragma once

#include "node/api/route.h"
#include "node/grpc/server.h"

grpc_handler_fn envoy_should_rate_limit;
route_fn envoy_post_json; /* POST /json */
