#include "store/policy/entries.h"

#include "base/mem.h"
#include "store/policy/fields.h"

static const char *const kind_names[] = {
    [ENTRY_CLIENT] = "client", [ENTRY_KEY] = "key", [ENTRY_RESET] = "reset"};

const char *entry_kind_name(enum entry_kind kind)
{
    return kind_names[kind];
}

static bool compile(struct entry *entry, struct str document, struct error *error)
{
    if (entry->kind == ENTRY_CLIENT)
        entry->client = client_parse(entry->name, document, error);
    else if (entry->kind == ENTRY_KEY)
        entry->key = api_key_parse(entry->name, document, error);
    else
        entry->reset = value_parse(document, error);
    return entry->client || entry->key || entry->reset;
}

void entries_add(struct entries *entries, struct str kind, struct str name, struct str document)
{
    size_t index = 0;
    while (!str_equal(kind, str_from(kind_names[index])))
        if (++index == COUNT_OF(kind_names))
            return;
    if (entries->count == entries->capacity) {
        entries->capacity = 2 * entries->capacity + 1;
        entries->items = mem_resize(entries->items, entries->capacity, sizeof *entries->items);
    }
    struct entry *entry = &entries->items[entries->count++];
    *entry = (struct entry){.kind = (enum entry_kind)index, .name = {str_copy(name), name.len}};
    struct error error;
    if (document.len && !compile(entry, document, &error))
        entry->refusal = str_copy(str_from(error.message));
}

void entries_free(struct entries *entries)
{
    for (size_t i = 0; i < entries->count; i++) {
        struct entry *entry = &entries->items[i];
        if (entry->client)
            client_release(entry->client);
        free(entry->key);
        json_decref(entry->reset);
        free(entry->refusal);
        free((char *)entry->name.data);
    }
    free(entries->items);
    *entries = (struct entries){0};
}
