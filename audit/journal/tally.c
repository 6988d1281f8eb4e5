#include "audit/journal/tally.h"

#include <sodium.h>

#include "base/bytes.h"
#include "base/mem.h"
#include "base/units.h"

enum { MINUTE_SIZE = 8, BYTES_PER_TOTAL = 20, BYTES_PER_UNIT = 10 };

static size_t bytes_of(const struct total *total)
{
    return total->identity.len + BYTES_PER_TOTAL + BYTES_PER_UNIT * total->labels.unit_count;
}

void tally_init(struct tally *tally)
{
    *tally = (struct tally){0};
    list_init(&tally->totals);
    randombytes_buf(&tally->index.secret, sizeof tally->index.secret);
}

void tally_remove(struct tally *tally, struct total *total)
{
    size_t cursor = 0;
    for (struct refused_key *key; (key = map_next(&total->refused_keys, &cursor));)
        free(key);
    tally->key_count -= total->refused_keys.count;
    tally->bytes -= bytes_of(total);
    tally->recent = NULL;
    map_free(&total->refused_keys);
    map_remove(&tally->index, total->identity);
    list_remove(&total->link);
    free(total);
}

void tally_clear(struct tally *tally)
{
    LIST_EACH (link, &tally->totals)
        tally_remove(tally, CONTAINER_OF(link, struct total, link));
}

void tally_free(struct tally *tally)
{
    tally_clear(tally);
    map_free(&tally->index);
    buf_free(&tally->identity);
}

static void add_label(struct buf *identity, struct str label)
{
    buf_add(identity, label);
    buf_add_char(identity, '\0');
}

static int64_t minute_of(int64_t at_ms)
{
    return at_ms - at_ms % MS_PER_MINUTE;
}

/* When it finds nothing, it leaves in `tally->identity` what it looked for. */
struct total *tally_find(struct tally *tally, const struct labels *labels, int64_t at_ms)
{
    const struct total *recent = tally->recent;
    if (recent && recent->minute_ms == minute_of(at_ms) && labels_equal(&recent->labels, labels))
        return tally->recent;

    struct buf *identity = &tally->identity;
    identity->len = 0;
    bytes_add(identity, MINUTE_SIZE, (uint64_t)minute_of(at_ms));
    add_label(identity, labels->client);
    add_label(identity, labels->caller);
    add_label(identity, labels->source);
    for (size_t i = 0; i < labels->unit_count; i++)
        add_label(identity, labels->units[i]);
    tally->recent = map_get(&tally->index, buf_str(identity));
    return tally->recent;
}

/* Takes from the identity the copy of `label` that starts it. */
static struct str take_label(struct str *rest, struct str label)
{
    struct str copy = {rest->data, label.len};
    *rest = str_skip(*rest, label.len + 1);
    return copy;
}

/* One block holds the total, its units, its sums and its text. */
static struct total *total_new(struct str identity, const struct labels *labels)
{
    size_t unit_count = labels->unit_count;
    struct total *total = mem_alloc(sizeof *total + identity.len +
                                    unit_count * (sizeof(struct str) + sizeof(uint64_t)));
    struct str *units = (struct str *)(total + 1);
    total->charged = (uint64_t *)(units + unit_count);
    total->identity.data = memcpy(total->charged + unit_count, identity.data, identity.len);
    total->identity.len = identity.len;

    struct str rest = total->identity;
    total->minute_ms = (int64_t)bytes_take(&rest, MINUTE_SIZE);
    total->labels = (struct labels){.units = units, .unit_count = unit_count};
    total->labels.client = take_label(&rest, labels->client);
    total->labels.caller = take_label(&rest, labels->caller);
    total->labels.source = take_label(&rest, labels->source);
    for (size_t i = 0; i < unit_count; i++)
        units[i] = take_label(&rest, labels->units[i]);
    return total;
}

struct total *tally_get(struct tally *tally, const struct labels *labels, int64_t at_ms)
{
    struct total *total = tally_find(tally, labels, at_ms);
    if (!total) {
        total = total_new(buf_str(&tally->identity), labels);
        total->refused_keys.secret = tally->index.secret;
        map_put(&tally->index, total->identity, total);
        list_push(&tally->totals, &total->link);
        tally->bytes += bytes_of(total);
    }
    return total;
}

void tally_refuse_key(struct tally *tally, struct total *total, struct str key, uint64_t count)
{
    if (!key.len)
        return;
    struct refused_key *refused = map_get(&total->refused_keys, key);
    if (!refused) {
        if (total->refused_keys.count == TOTAL_KEYS_MAX || tally->key_count == TALLY_KEYS_MAX)
            return;
        refused = mem_alloc(sizeof *refused + key.len);
        refused->key = (struct str){memcpy(refused->text, key.data, key.len), key.len};
        map_put(&total->refused_keys, refused->key, refused);
        tally->key_count++;
    }
    refused->count += count;
}

void total_count(struct total *total, const struct record *record, uint64_t count)
{
    *(record->allowed ? &total->allowed : &total->denied) += count;
    if (!record->reason.len)
        total_charge(total, record->costs, count);
}

void total_charge(struct total *total, const uint64_t *amounts, uint64_t times)
{
    for (size_t i = 0; i < total->labels.unit_count; i++) {
        uint64_t amount;
        if (__builtin_mul_overflow(amounts[i], times, &amount) ||
            __builtin_add_overflow(total->charged[i], amount, &total->charged[i]))
            total->charged[i] = UINT64_MAX;
    }
}
