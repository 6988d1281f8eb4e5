#include "node/parts/state_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/mem.h"

enum { TOKEN_BYTES = 24 };

static const char lock_name[] = "node.lock";
static const char token_name[] = "admin.token";

static bool make_directories(const char *path, struct error *error)
{
    char *partial = str_copy(str_from(path));
    bool ok = true;
    for (size_t end = 1; ok && path[end - 1]; end++) {
        if (path[end] && path[end] != '/')
            continue;
        partial[end] = '\0';
        ok = mkdir(partial, 0700) == 0 || errno == EEXIST ||
             error_system(error, "cannot create %s", partial);
        partial[end] = path[end];
    }
    free(partial);
    return ok;
}

/* A record lock is not inherited, so a worker that outlives its node does not hold it. The file
 * stays open, and so locked, until the process ends. */
static bool lock(const char *lock_path, const char *directory, struct error *error)
{
    int fd = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(error, "cannot open %s", lock_path);
    struct flock whole = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(fd, F_SETLK, &whole) == 0)
        return true;

    if ((errno == EAGAIN || errno == EACCES) && fcntl(fd, F_GETLK, &whole) == 0)
        error_set(error, "%s is in use by another node (process %d); each node needs its own",
                  directory, (int)whole.l_pid);
    else
        error_system(error, "cannot lock %s", lock_path);
    close(fd);
    return false;
}

bool state_dir_claim(const char *path, struct error *error)
{
    char *lock_path = file_path(path, lock_name);
    bool ok = make_directories(path, error) && lock(lock_path, path, error);
    free(lock_path);
    return ok;
}

char *state_dir_read_token(const char *path, struct error *error)
{
    char *token_path = file_path(path, token_name);
    char *token = file_read_secret(token_path, error);
    if (token && !*token) {
        error_set(error, "%s is empty; remove it, and the node generates a token", token_path);
        free(token);
        token = NULL;
    }
    free(token_path);
    return token;
}

static bool generate_token(const char *token_path, struct error *error)
{
    unsigned char random[TOKEN_BYTES];
    char line[2 * TOKEN_BYTES + 1];
    randombytes_buf(random, sizeof random);
    sodium_bin2hex(line, sizeof line, random, sizeof random);
    line[sizeof line - 1] = '\n';
    if (!file_replace(token_path, (struct str){line, sizeof line}, error))
        return false;
    log_info("generated an admin token in %s", token_path);
    return true;
}

char *state_dir_ensure_token(const char *path, struct error *error)
{
    char *token_path = file_path(path, token_name);
    bool exists = access(token_path, F_OK) == 0 || generate_token(token_path, error);
    free(token_path);
    return exists ? state_dir_read_token(path, error) : NULL;
}
