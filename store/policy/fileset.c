#include "store/policy/fileset.h"

#include <errno.h>
#include <fts.h>

#include "base/file.h"
#include "base/mem.h"

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* Kubernetes keeps a second copy of a mounted folder's files under "..data". */
static bool is_skipped(const FTSENT *entry)
{
    return entry->fts_level &&
           (entry->fts_name[0] == '.' || entry->fts_name[entry->fts_namelen - 1] == '~');
}

static bool walk(FTS *tree, const char *path, fileset_visit_fn *visit, void *context,
                 struct error *error)
{
    size_t count = 0;
    for (FTSENT *entry; (entry = fts_read(tree));) {
        if (is_skipped(entry)) {
            fts_set(tree, entry, FTS_SKIP);
        } else if (entry->fts_info == FTS_F) {
            if (++count > FILESET_FILES_MAX)
                return error_set(error, "%s holds over %d files", path, FILESET_FILES_MAX);
            if (!visit(context, entry->fts_path, error))
                return false;
        } else if (entry->fts_info != FTS_D && entry->fts_info != FTS_DP) {
            return error_set(error, "cannot read %s: %s", entry->fts_path,
                             entry->fts_errno ? strerror(entry->fts_errno) : "it is not a file");
        }
    }
    if (errno)
        return error_system(error, "cannot read %s", path);
    return count || error_set(error, "%s holds no files", path);
}

bool fileset_each(const struct fileset *files, fileset_visit_fn *visit, void *context,
                  struct error *error)
{
    if (!files->path)
        return true;
    if (!files->may_be_folder)
        return visit(context, files->path, error);
    FTS *tree = fts_open((char *const[]){(char *)files->path, NULL}, FTS_LOGICAL, compare_names);
    if (!tree)
        return error_system(error, "cannot read %s", files->path);
    bool ok = walk(tree, files->path, visit, context, error);
    fts_close(tree);
    return ok;
}

struct reading {
    const char *root;
    json_t *texts;
    size_t size;
    struct buf text;
};

static bool read_one(void *context, const char *path, struct error *error)
{
    struct reading *reading = context;
    struct buf *text = &reading->text;
    text->len = 0;
    if (!file_read(path, FILESET_BYTES_MAX, text, error))
        return false;
    reading->size += text->len;
    if (reading->size > FILESET_BYTES_MAX)
        return error_set(error, "%s holds over %d bytes", reading->root, FILESET_BYTES_MAX);
    json_object_set_new_nocheck(
        reading->texts, path,
        mem_check(json_stringn_nocheck(text->len ? text->data : "", text->len)));
    return true;
}

json_t *fileset_read(const struct fileset *files, struct error *error)
{
    struct reading reading = {.root = files->path, .texts = mem_check(json_object())};
    bool ok = fileset_each(files, read_one, &reading, error);
    buf_free(&reading.text);
    if (ok)
        return reading.texts;
    json_decref(reading.texts);
    return NULL;
}
