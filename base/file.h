/* Whole files, with blocking calls. Errors name the path. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Appends the file to `out`. One of more than `size_max` bytes is refused. */
bool file_read(const char *path, size_t size_max, struct buf *out, struct error *error);
/* The text of a file that holds a secret, without the byte order mark and white space that an
 * editor may have added, for the caller to free(). NULL on failure. */
char *file_read_secret(const char *path, struct error *error);
/* Replaces the file, for its owner's eyes only. After a crash it is all old or all new. This
 * waits for the disk, so a running node calls it off the event loop. */
bool file_replace(const char *path, struct str content, struct error *error);
/* Writes every byte, or returns false with errno set. */
bool file_write_all(int fd, struct str bytes);
/* "DIRECTORY/NAME", for the caller to free(). */
char *file_path(const char *directory, const char *name);
