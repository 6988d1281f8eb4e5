#include "node/http/json.h"

#include <assert.h>
#include <stdalign.h>

#include "base/mem.h"

enum { ARENA_SIZE = 1024 * 1024, ALIGNMENT = alignof(max_align_t), REPEAT_SIZE_MAX = 256 };

/* jansson's allocator is the whole process's, so it serves from here only while this thread parses
 * a body, and otherwise passes straight to malloc(). */
static _Thread_local bool parsing;
static struct {
    alignas(ALIGNMENT) char space[ARENA_SIZE];
    size_t used;
    bool spilled; /* part of the document is on the heap */
} arena;

/* A busy caller sends one body over and over, so the last small document is left in the arena. */
static struct {
    json_t *json;
    size_t len;
    char body[REPEAT_SIZE_MAX];
} last;

static void *allocate(size_t size)
{
    if (parsing) {
        if (size < ARENA_SIZE - arena.used) {
            void *block = arena.space + arena.used;
            arena.used += (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
            return block;
        }
        arena.spilled = true;
    }
    return mem_check(malloc(size));
}

static void deallocate(void *block)
{
    if ((uintptr_t)block - (uintptr_t)arena.space >= ARENA_SIZE)
        free(block);
}

void http_json_init(void)
{
    json_set_alloc_funcs(allocate, deallocate);
    json_object_seed(0);
}

json_t *http_json_borrow(struct str body, struct error *error)
{
    assert(!arena.used);
    body = str_skip_bom(body);
    if (!body.len) {
        error_set(error, "the body is empty, but should be JSON");
        return NULL;
    }

    if (last.json && str_equal(body, (struct str){last.body, last.len}))
        return last.json;

    json_error_t fault;
    parsing = true;
    json_t *json = json_loadb(body.data, body.len,
                              JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault);
    parsing = false;
    last.json = body.len <= sizeof last.body && !arena.spilled ? json : NULL;
    if (last.json) {
        last.len = body.len;
        memcpy(last.body, body.data, body.len);
    }
    if (!json) {
        http_json_release(NULL);
        error_set(error, "the body is not valid JSON: %s (line %d, column %d)", fault.text,
                  fault.line, fault.column);
    }
    return json;
}

void http_json_release(json_t *json)
{
    if (arena.spilled)
        json_decref(json);
    arena.used = 0;
    arena.spilled = false;
}

static int append(const char *bytes, size_t len, void *out)
{
    buf_add(out, (struct str){bytes, len});
    return 0;
}

void http_json_add(struct buf *out, const json_t *json)
{
    int failed = json_dump_callback(json, append, out, JSON_COMPACT | JSON_ENCODE_ANY);
    assert(!failed);
}

json_t *http_json_text(const char *text)
{
    json_t *json = json_string(text);
    if (!json) {
        char *ascii = str_copy(str_from(text));
        for (char *c = ascii; *c; c++)
            if (*c & 0x80)
                *c = '?';
        json = json_string(ascii);
        free(ascii);
    }
    return json;
}
