/* The ports that a node listens on. */
#pragma once

/* Those before PORT_GRPC speak HTTP/1. */
enum port { PORT_CHECKS, PORT_ADMIN, PORT_GRPC, PORT_COUNT };

/* As options, the status and metrics spell it. */
static inline const char *port_name(enum port port)
{
    static const char *const names[PORT_COUNT] = {"checks", "admin", "grpc"};
    return names[port];
}
