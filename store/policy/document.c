/* A recursive descent over libyaml's events. The tree holds no line numbers: to blame a field, the
 * text is read once more with that field's path as a trail to follow. */
#include "store/policy/document.h"

#include <yaml.h>

#include "base/mem.h"
#include "store/policy/fields.h"

#define NO_BREAK_SPACE "\xc2\xa0" /* comes along with text copied from a web page */

struct weight {
    size_t values, bytes;
};

struct reader {
    yaml_parser_t parser;
    yaml_event_t event; /* the current one */
    struct str text;
    json_t *anchors;      /* name: [value, its values, its bytes] */
    struct weight weight; /* so far */
    size_t line;          /* of the fault, or of the best match for the trail; from 1 */
    size_t best_score;
    struct error *error;
};

/* How far the path to a value agrees with the path that is sought. */
struct trail {
    struct str rest; /* of the sought path; empty once it is reached or left */
    size_t score;
    size_t depth;
};

static json_t *read_value(struct reader *reader, struct trail trail);

static size_t event_line(const struct reader *reader)
{
    return reader->event.start_mark.line + 1;
}

/* For `return fault(reader, error_set(...))`. */
static bool fault(struct reader *reader, bool result)
{
    reader->line = event_line(reader);
    return result;
}

/* Returns true after blaming what looks like a space, on the faulty line or the one before it. */
static bool blame_white_space(struct reader *reader, const char *problem)
{
    struct str rest = reader->text;
    for (size_t number = 1; number <= reader->line && rest.len; number++) {
        struct str line = str_split(&rest, '\n');
        if (number + 1 < reader->line)
            continue;
        const char *found = NULL;
        if (memchr(line.data, '\t', (size_t)(str_trim(line).data - line.data)))
            found = "is indented with a tab";
        else if (memmem(line.data, line.len, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)))
            found = "has a no-break space";
        if (found)
            return !error_set(reader->error, "%s (line %zu %s)", problem, number, found);
    }
    return false;
}

static bool syntax_fault(struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;
    const char *problem = mem_check((char *)parser->problem);
    reader->line = parser->problem_mark.line + 1;
    if (parser->error == YAML_READER_ERROR) {
        for (size_t i = 0; i < MIN(parser->problem_offset, reader->text.len); i++)
            reader->line += reader->text.data[i] == '\n';
        return error_set(reader->error, "%s: save the file as UTF-8 text", problem);
    }
    if (blame_white_space(reader, problem))
        return false;
    if (!parser->context)
        return error_set(reader->error, "%s", problem);
    return error_set(reader->error, "%s, %s that starts on line %zu", problem, parser->context,
                     parser->context_mark.line + 1);
}

static bool advance(struct reader *reader)
{
    yaml_event_delete(&reader->event);
    return yaml_parser_parse(&reader->parser, &reader->event) || syntax_fault(reader);
}

static bool weigh(struct reader *reader, struct weight more)
{
    reader->weight.values += more.values;
    reader->weight.bytes += more.bytes;
    if (reader->weight.values <= DOCUMENT_VALUES_MAX && reader->weight.bytes <= DOCUMENT_TEXT_MAX)
        return true;
    return fault(reader, error_set(reader->error,
                                   "too large, with aliases expanded: the caps are %d values and "
                                   "%d bytes",
                                   DOCUMENT_VALUES_MAX, DOCUMENT_TEXT_MAX));
}

/* Steps down to the value called `step` (a key, or "[INDEX]"), which starts at the current event.
 * An exact match outscores a loose one, since "Bank" and "bank" are two clients. */
static struct trail follow(struct reader *reader, struct trail trail, struct str step)
{
    struct trail below = {.depth = trail.depth + 1};
    step.len = MIN(step.len, FIELDS_QUOTE_MAX);
    if (!trail.rest.len || trail.rest.len < step.len)
        return below;
    struct str head = {trail.rest.data, step.len};
    struct str rest = str_skip(trail.rest, step.len);
    if (!fields_same_name(head, step) || (rest.len && !strchr(".[", rest.data[0])))
        return below;
    below.rest = str_skip(rest, str_starts_with(rest, STR(".")));
    below.score = trail.score + 2 * step.len + str_equal(head, step);
    if (below.score >= reader->best_score) {
        reader->best_score = below.score;
        reader->line = event_line(reader);
    }
    return below;
}

static bool scalar_text(struct reader *reader, struct str *text)
{
    const char *tag = (const char *)reader->event.data.scalar.tag;
    *text = (struct str){(const char *)reader->event.data.scalar.value,
                         reader->event.data.scalar.length};
    if (tag && !str_starts_with(str_from(tag), STR("tag:yaml.org,")))
        return fault(reader, error_set(reader->error, "the tag %s is not supported", tag));
    if (memchr(text->data, '\0', text->len))
        return fault(reader, error_set(reader->error, "text cannot hold a NUL"));
    return weigh(reader, (struct weight){.bytes = text->len});
}

static json_t *read_scalar(struct reader *reader)
{
    struct str text;
    if (!scalar_text(reader, &text))
        return NULL;
    if (reader->event.data.scalar.plain_implicit &&
        (!text.len || str_equal(text, STR("~")) || str_equal_fold(text, STR("null"))))
        return json_null();
    return mem_check(json_stringn_nocheck(text.data, text.len));
}

static json_t *read_alias(struct reader *reader)
{
    const char *name = (const char *)reader->event.data.alias.anchor;
    const json_t *anchor = json_object_get(reader->anchors, name);
    if (!anchor) {
        fault(reader, error_set(reader->error, "*%s has no complete &%s before it", name, name));
        return NULL;
    }
    struct weight weight = {(size_t)json_integer_value(json_array_get(anchor, 1)),
                            (size_t)json_integer_value(json_array_get(anchor, 2))};
    return weigh(reader, weight) ? json_incref(json_array_get(anchor, 0)) : NULL;
}

static bool read_items(struct reader *reader, struct trail trail, json_t *list)
{
    while (advance(reader)) {
        if (reader->event.type == YAML_SEQUENCE_END_EVENT)
            return true;
        char step[24];
        (void)snprintf(step, sizeof step, "[%zu]", json_array_size(list));
        json_t *item = read_value(reader, follow(reader, trail, str_from(step)));
        if (!item)
            return false;
        json_array_append_new(list, item);
    }
    return false;
}

static bool read_entry(struct reader *reader, struct trail trail, json_t *mapping)
{
    struct str text;
    if (reader->event.type != YAML_SCALAR_EVENT)
        return fault(reader, error_set(reader->error, "a key must be plain or quoted text"));
    if (!scalar_text(reader, &text))
        return false;
    if (json_object_get(mapping, text.data))
        return fault(reader, error_set(reader->error, "\"%.*s\" is given twice", FIELDS_QUOTE_MAX,
                                       text.data));
    char *key = str_copy(text);
    trail = follow(reader, trail, text);
    json_t *value = advance(reader) ? read_value(reader, trail) : NULL;
    if (value)
        json_object_set_new_nocheck(mapping, key, value);
    free(key);
    return value;
}

/* Expands "<<", which is a mapping or a list of them. What is already there wins. */
static bool merge(struct reader *reader, json_t *mapping)
{
    json_t *sources = json_incref(json_object_get(mapping, "<<"));
    if (!sources)
        return true;
    json_object_del(mapping, "<<");
    bool ok = json_is_array(sources) || json_object_update_missing(mapping, sources) == 0;
    for (size_t i = 0; ok && i < json_array_size(sources); i++)
        ok = json_object_update_missing(mapping, json_array_get(sources, i)) == 0;
    json_decref(sources);
    return ok || fault(reader, error_set(reader->error, "\"<<\" can only merge mappings"));
}

static bool read_entries(struct reader *reader, struct trail trail, json_t *mapping)
{
    while (advance(reader)) {
        if (reader->event.type == YAML_MAPPING_END_EVENT)
            return merge(reader, mapping);
        if (!read_entry(reader, trail, mapping))
            return false;
    }
    return false;
}

static json_t *read_collection(struct reader *reader, struct trail trail)
{
    if (trail.depth >= DOCUMENT_DEPTH_MAX) {
        fault(reader, error_set(reader->error, "nested over %d deep", DOCUMENT_DEPTH_MAX));
        return NULL;
    }
    bool is_list = reader->event.type == YAML_SEQUENCE_START_EVENT;
    json_t *value = mem_check(is_list ? json_array() : json_object());
    if (is_list ? read_items(reader, trail, value) : read_entries(reader, trail, value))
        return value;
    json_decref(value);
    return NULL;
}

/* The value that starts at the current event, which is left at its last. */
static json_t *read_value(struct reader *reader, struct trail trail)
{
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT)
        return read_alias(reader);
    struct weight before = reader->weight;
    if (!weigh(reader, (struct weight){.values = 1}))
        return NULL;

    const yaml_char_t *label = event->type == YAML_SCALAR_EVENT ? event->data.scalar.anchor
                               : event->type == YAML_SEQUENCE_START_EVENT
                                   ? event->data.sequence_start.anchor
                                   : event->data.mapping_start.anchor;
    char *anchor = label ? str_copy(str_from((const char *)label)) : NULL;
    json_t *value =
        event->type == YAML_SCALAR_EVENT ? read_scalar(reader) : read_collection(reader, trail);
    if (value && anchor)
        json_object_set_new(reader->anchors, anchor,
                            json_pack("[OII]", value,
                                      (json_int_t)(reader->weight.values - before.values),
                                      (json_int_t)(reader->weight.bytes - before.bytes)));
    free(anchor);
    return value;
}

/* Sets `*root` to the one document that is not empty. */
static bool read_stream(struct reader *reader, struct trail trail, json_t **root)
{
    while (advance(reader)) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return *root || error_set(reader->error, "the file is empty");
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        size_t line = event_line(reader);
        json_t *value = advance(reader) ? read_value(reader, trail) : NULL;
        if (!value)
            return false;
        if (json_is_null(value))
            continue;
        if (*root) {
            json_decref(value);
            reader->line = line;
            return error_set(reader->error, "a second document starts here; only one is allowed");
        }
        *root = value;
    }
    return false;
}

static json_t *read_text(struct str text, struct str sought, size_t *line, struct error *error)
{
    struct reader reader = {.text = text, .anchors = json_object(), .line = 1, .error = error};
    if (!yaml_parser_initialize(&reader.parser))
        abort();
    yaml_parser_set_input_string(&reader.parser, (const yaml_char_t *)(text.len ? text.data : ""),
                                 text.len);
    json_t *root = NULL;
    if (!read_stream(&reader, (struct trail){.rest = sought}, &root)) {
        json_decref(root);
        root = NULL;
    }
    *line = reader.line;
    json_decref(reader.anchors);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return root;
}

json_t *document_read(const char *name, struct str text, struct error *error)
{
    size_t line;
    json_t *root = read_text(text, STR(""), &line, error);
    if (!root)
        error_wrap(error, "%s:%zu", name, line);
    return root;
}

bool document_blame(const char *name, struct str text, struct error *error)
{
    size_t line;
    struct error ignored;
    json_decref(read_text(text, str_from(error->field), &line, &ignored));
    return error_wrap(error, "%s:%zu", name, line);
}
