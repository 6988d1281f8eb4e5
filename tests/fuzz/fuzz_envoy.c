/* A file of envoyproxy/ratelimit's. The second piece is matched against it: a descriptor on each
 * line, as "KEY=VALUE,KEY=VALUE". */
#include "store/envoy/match.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/given_file.h"

enum { DESCRIPTORS_MAX = 40, ENTRIES_MAX = 4 };

static void match(const struct domain *domain, struct str lines)
{
    struct descriptor_entry entries[DESCRIPTORS_MAX][ENTRIES_MAX];
    struct descriptor descriptors[DESCRIPTORS_MAX] = {0};
    size_t count = 0;
    for (; lines.len && count < DESCRIPTORS_MAX; count++) {
        struct descriptor *descriptor = &descriptors[count];
        *descriptor = (struct descriptor){entries[count], .hits = 1};
        struct str line = str_split(&lines, '\n');
        do {
            struct descriptor_entry *entry = &entries[count][descriptor->entry_count++];
            entry->value = str_split(&line, ',');
            entry->key = str_split(&entry->value, '=');
        } while (line.len && descriptor->entry_count < ENTRIES_MAX);
    }

    struct match matches[DESCRIPTORS_MAX];
    struct check_terms terms;
    struct buf text = {0};
    struct error error;
    if (domain_match(domain, descriptors, count, matches, &terms, &text, &error)) {
        for (size_t i = 0; i < count; i++)
            assert(matches[i].unit == UNIT_NONE || matches[i].charge < terms.charge_count);
        for (size_t i = 0; i < terms.charge_count; i++)
            assert(terms.charges[i].key.len <= POLICY_KEY_MAX);
    }
    buf_free(&text);
}

void fuzz_one(struct str input)
{
    /* The path only has to exist. */
    const struct policy_sources sources = {.envoy_config = FUZZ_FOLDER "/policies.yaml"};
    struct policy_file file;
    struct error error = {0};
    given_file = fuzz_piece(&input);
    if (!policy_file_load(&file, &sources, &error)) {
        assert(*error.message);
        return;
    }
    size_t cursor = 0;
    for (const struct client *client; (client = catalog_next(file.clients, &cursor));)
        match(client->domain, input);
    policy_file_free(&file);
}
