#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_SIZE = 64 * 1024, SECRET_MAX = 64 * 1024 };

bool file_read(const char *path, size_t size_max, struct buf *out, struct error *error)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_system(error, "cannot open %s", path);

    /* A pipe has no size, and a file may grow, so the bytes are counted too. */
    struct stat facts;
    bool fits =
        fstat(fd, &facts) != 0 || !S_ISREG(facts.st_mode) || (size_t)facts.st_size <= size_max;
    bool ok = true;
    size_t start = out->len;
    for (ssize_t got;
         ok && fits && (got = read(fd, buf_reserve(out, READ_SIZE), READ_SIZE)) != 0;) {
        if (got > 0)
            out->len += (size_t)got;
        else if (errno != EINTR)
            ok = error_system(error, "cannot read %s", path);
        fits = out->len - start <= size_max;
    }
    if (!fits)
        ok = error_set(error, "%s is larger than the cap of %zu bytes", path, size_max);
    close(fd);
    return ok;
}

char *file_read_secret(const char *path, struct error *error)
{
    struct buf content = {0};
    char *secret = file_read(path, SECRET_MAX, &content, error)
                       ? str_copy(str_trim(str_skip_bom(buf_str(&content))))
                       : NULL;
    if (content.len)
        sodium_memzero(content.data, content.len);
    buf_free(&content);
    return secret;
}

bool file_write_all(int fd, struct str bytes)
{
    while (bytes.len) {
        ssize_t written = write(fd, bytes.data, bytes.len);
        if (written >= 0)
            bytes = str_skip(bytes, (size_t)written);
        else if (errno != EINTR)
            return false;
    }
    return true;
}

bool file_replace(const char *path, struct str content, struct error *error)
{
    struct buf draft = {0};
    buf_printf(&draft, "%s.new", path);
    int fd = open(draft.data, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool ok =
        fd >= 0 && file_write_all(fd, content) && fsync(fd) == 0 && rename(draft.data, path) == 0;
    if (!ok) {
        error_system(error, "cannot write %s", path);
        unlink(draft.data);
    }
    if (fd >= 0)
        close(fd);
    buf_free(&draft);
    return ok;
}

char *file_path(const char *directory, const char *name)
{
    struct buf path = {0};
    buf_printf(&path, "%s/%s", directory, name);
    return path.data;
}
