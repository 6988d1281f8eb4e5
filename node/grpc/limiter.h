/* The methods of sentinel.v1.Limiter. Their context is the struct node. */
#pragma once

#include "node/grpc/server.h"

grpc_handler_fn limiter_check;
grpc_handler_fn limiter_settle;
grpc_handler_fn limiter_renew;
grpc_handler_fn limiter_pause;
