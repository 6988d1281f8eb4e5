/* Key names and the frame of a call, as store/script.h gives them. */
#include <assert.h>
#include <sodium.h>

#include "store/engine/state.h"

/* The argument's first fields, which command_finish() fills in. */
enum { DEADLINE_AT = 1, EPOCH_AT = DEADLINE_AT + COUNTER_FIELD_SIZE, HEADING_SIZE = EPOCH_AT + 8 };

const char script_tags[SCRIPT_TAGS][3] = {"lb", "kz", "yx", "cb", "zx", "hz",
                                          "mz", "jb", "wa", "sy", "nz", "ib"};

static bool is_clustered(const struct lane *lane)
{
    return lane->engine->host.lane_count > 1;
}

static void name_slot(const struct lane *lane, size_t client_tag, struct buf *out)
{
    const char *tag = script_tags[is_clustered(lane) ? lane->index : client_tag];
    const char braced[] = {'{', tag[0], tag[1], '}'};
    buf_add(out, buf_str(&lane->engine->command.prefix));
    buf_add(out, (struct str){braced, sizeof braced});
}

static void name_tally(const struct tally *tally, struct buf *out)
{
    buf_add_char(out, ':');
    buf_add(out, tally->meter->id);
    buf_add_char(out, ':');
    buf_add(out, tally_key(tally));
}

void name_control(const struct lane *lane, struct str name, struct buf *out)
{
    if (is_clustered(lane))
        name_slot(lane, 0, out);
    else
        buf_add(out, buf_str(&lane->engine->command.prefix));
    buf_add(out, name);
}

void name_counter(const struct lane *lane, const struct tally *tally, struct buf *out)
{
    name_slot(lane, tally->meter->tag, out);
    name_tally(tally, out);
}

void name_base(const struct lane *lane, const struct tally *tally, struct buf *out)
{
    name_slot(lane, tally->meter->tag, out);
    buf_add(out, STR("base"));
    buf_add_decimal(out, lane->epoch.id);
    name_tally(tally, out);
}

void name_refunds(const struct lane *lane, const struct tally *tally, struct buf *out)
{
    name_slot(lane, tally->meter->tag, out);
    buf_add(out, STR("back"));
    name_tally(tally, out);
}

void name_receipt(const struct lane *lane, const struct tally *tally, struct buf *out)
{
    name_slot(lane, tally->meter->tag, out);
    buf_add(out, STR("paid:"));
    buf_add_decimal(out, tally->mirror->debt_id);
}

void name_by_id(const struct lane *lane, struct str client, struct str kind, const uint8_t *id,
                struct buf *out)
{
    char hex[2 * MEMO_ID_SIZE + 1];
    name_slot(lane, tag_of_client(client), out);
    buf_add(out, kind);
    buf_add(out, str_from(sodium_bin2hex(hex, sizeof hex, id, MEMO_ID_SIZE)));
}

void command_init(struct command *command, const char *cluster)
{
    buf_printf(&command->prefix, "%s:v1:", cluster);
}

void command_free(struct command *command)
{
    buf_free(&command->prefix);
    buf_free(&command->names);
    buf_free(&command->argument);
    buf_free(&command->timings);
    buf_free(&command->items);
}

/* Until command_finish(), a key's `len` is where it ends, since `names` may yet move. */
void command_end_key(struct command *command)
{
    assert(command->key_count < SCRIPT_KEYS_MAX);
    command->keys[command->key_count++].len = command->names.len;
}

struct command *command_begin(struct lane *lane)
{
    struct command *command = &lane->engine->command;
    command->serial++;
    command->key_count = command->timing_count = 0;
    command->names.len = command->argument.len = command->timings.len = command->items.len = 0;
    buf_reserve(&command->argument, HEADING_SIZE);
    command->argument.len = HEADING_SIZE;
    name_control(lane, STR("epoch"), &command->names);
    command_end_key(command);
    return command;
}

/* Many limits have the same timing, and each that the script reads costs it as much as a check. */
static uint16_t add_timing(struct command *command, const struct timing *timing)
{
    enum { LOOK_BACK = 16 };
    struct buf *timings = &command->timings;
    size_t start = timings->len;
    timing_encode(timing, timings);
    size_t size = timings->len - start;
    for (size_t back = 1; back <= MIN(command->timing_count, LOOK_BACK); back++) {
        if (memcmp(timings->data + start - back * size, timings->data + start, size) == 0) {
            timings->len = start;
            return (uint16_t)(command->timing_count + 1 - back);
        }
    }
    return ++command->timing_count;
}

uint16_t command_timing(struct command *command, struct meter *meter, uint64_t drain)
{
    if (meter->call_serial != command->serial || meter->call_drain != drain) {
        struct timing timing = meter_timing(meter, drain);
        meter->call_serial = command->serial;
        meter->call_drain = drain;
        meter->call_index = add_timing(command, &timing);
    }
    return meter->call_index;
}

struct script_call command_finish(struct command *command, enum script_operation operation,
                                  int64_t deadline_ms, uint64_t epoch)
{
    struct buf *argument = &command->argument;
    bytes_put(argument->data, 1, operation);
    bytes_put(argument->data + DEADLINE_AT, COUNTER_FIELD_SIZE, (uint64_t)deadline_ms);
    bytes_put(argument->data + EPOCH_AT, 8, epoch);
    if (operation == SCRIPT_CHECK || operation == SCRIPT_RECONCILE) {
        bytes_add(argument, 2, command->timing_count);
        buf_add(argument, buf_str(&command->timings));
        buf_add(argument, buf_str(&command->items));
    }

    size_t start = 0;
    for (size_t i = 0; i < command->key_count; i++) {
        size_t end = command->keys[i].len;
        command->keys[i] = (struct str){command->names.data + start, end - start};
        start = end;
    }
    return (struct script_call){command->keys, command->key_count, buf_str(argument)};
}
