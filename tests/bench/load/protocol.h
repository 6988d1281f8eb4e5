/* What the load generator needs to know of a protocol. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

enum answer { ANSWER_INCOMPLETE, ANSWER_ALLOWED, ANSWER_REFUSED, ANSWER_WRONG };

struct protocol {
    /* Takes what the generator was given, and returns the part of it that every request carries. */
    struct str (*prepare)(struct str given);
    /* Appends what goes ahead of that part in a connection's request, numbered from 0. */
    void (*frame)(struct buf *out, uint32_t number);
    /* Removes the first answer from `*input`. A wrong one sets the error. */
    enum answer (*take)(struct str *input, struct error *error);
};

extern const struct protocol protocol_http, protocol_grpc;
