/* The two ports' HTTP handlers: each finds the route, admits the caller, and hands over. */
#pragma once

#include "node/http/server.h"

/* Their context is the struct node. */
http_handler_fn routes_serve_checks;
http_handler_fn routes_serve_admin;
