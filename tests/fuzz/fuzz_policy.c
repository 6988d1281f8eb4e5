/* A policy file. One that is refused gets a message. In one that loads, each client and key must
 * read back from its own document unchanged, and each client must serve checks. */
#include <stdlib.h>

#include "tests/fuzz/workload.h"

static void read_back(const struct policy_file *file)
{
    struct error error;
    size_t cursor = 0;
    for (const struct client *client; (client = catalog_next(file->clients, &cursor));) {
        const struct client *copy = client_parse(client->name, client->document, &error);
        assert(copy && str_equal(copy->document, client->document));
        client_release(copy);
    }
    cursor = 0;
    for (const struct api_key *key; (key = keyring_next(&file->keys, &cursor));) {
        struct api_key *copy = api_key_parse(key->name, key->document, &error);
        assert(copy && str_equal(copy->document, key->document));
        free(copy);
    }
}

void fuzz_one(struct str input)
{
    struct policy_file file;
    struct error error;
    if (!policy_file_parse(&file, "fuzz.yaml", input, true, &error)) {
        assert(str_starts_with(str_from(error.message), STR("fuzz.yaml")));
        return;
    }
    read_back(&file);
    struct workload workload;
    workload_open(&workload, (struct engine_host){0});
    workload_set_clients(&workload, file.clients);
    workload_run(&workload);
    workload_close(&workload);
    policy_file_free(&file);
}
