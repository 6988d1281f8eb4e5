#include "base/listener.h"

enum { LISTEN_BACKLOG = 4096 };

bool listener_start(uv_tcp_t *listener, const struct endpoint *wanted, uv_connection_cb arrived,
                    struct endpoint *bound, struct error *error)
{
    struct sockaddr_storage storage;
    struct sockaddr *address = (struct sockaddr *)&storage;
    int size = sizeof storage;
    if (!endpoint_resolve(wanted, &storage, error))
        return false;

    int status = uv_tcp_bind(listener, address, 0);
    if (status == 0)
        status = uv_listen((uv_stream_t *)listener, LISTEN_BACKLOG, arrived);
    if (status == 0)
        status = uv_tcp_getsockname(listener, address, &size);
    if (status < 0)
        return error_set(error, "cannot listen on %s: %s", endpoint_format(wanted).text,
                         uv_strerror(status));
    *bound = endpoint_from_address(address);
    return true;
}
