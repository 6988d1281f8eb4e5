/* For a target that is linked with --wrap=file_read: every file that it reads holds `given_file`.
 */
#pragma once

#include "base/file.h"

static struct str given_file;

bool read_given_file(const char *path, size_t size_max, struct buf *out,
                     struct error *error) __asm__("__wrap_file_read");

bool read_given_file(const char *path, size_t size_max, struct buf *out, struct error *error)
{
    buf_add(out, given_file);
    return given_file.len <= size_max || error_set(error, "%s is too large", path);
}
