/* Key names and the frame of a call, as store/script.h gives them. */
#include <assert.h>

#include "store/engine/state.h"

/* The argument's first fields, which command_finish() fills in. */
enum { DEADLINE_AT = 1, EPOCH_AT = DEADLINE_AT + COUNTER_FIELD_SIZE, HEADING_SIZE = EPOCH_AT + 8 };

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

/* Ends the key whose name was just appended. Until command_finish(), `len` is where it ends. */
static void end_key(struct command *command)
{
    assert(command->key_count < SCRIPT_KEYS_MAX);
    command->keys[command->key_count++].len = command->names.len;
}

void command_add_key(struct command *command, struct str name)
{
    buf_add(&command->names, name);
    end_key(command);
}

void command_begin(struct command *command)
{
    command->serial++;
    command->key_count = command->timing_count = 0;
    command->names.len = command->argument.len = command->timings.len = command->items.len = 0;
    buf_reserve(&command->argument, HEADING_SIZE);
    command->argument.len = HEADING_SIZE;
    buf_add(&command->names, buf_str(&command->prefix));
    command_add_key(command, STR("epoch"));
}

void command_add_register(struct command *command)
{
    buf_add(&command->names, buf_str(&command->prefix));
    command_add_key(command, STR("nodes"));
}

static void name_slot(const struct command *command, const struct tally *tally, struct buf *out)
{
    const char tag[] = {'{', tally->meter->tag, '}'};
    buf_add(out, buf_str(&command->prefix));
    buf_add(out, (struct str){tag, sizeof tag});
}

static void name_tally(const struct tally *tally, struct buf *out)
{
    buf_add_char(out, ':');
    buf_add(out, tally->meter->id);
    buf_add_char(out, ':');
    buf_add(out, tally_key(tally));
}

void command_name_counter(const struct command *command, const struct tally *tally, struct buf *out)
{
    name_slot(command, tally, out);
    name_tally(tally, out);
}

void command_name_receipt(const struct command *command, const struct tally *tally, struct buf *out)
{
    name_slot(command, tally, out);
    buf_add(out, STR("paid:"));
    buf_add_decimal(out, tally->mirror->debt_id);
}

void command_add_counter(struct command *command, const struct tally *tally)
{
    command_name_counter(command, tally, &command->names);
    end_key(command);
}

void command_add_base(struct command *command, const struct tally *tally)
{
    name_slot(command, tally, &command->names);
    buf_add(&command->names, STR("base"));
    name_tally(tally, &command->names);
    end_key(command);
}

void command_add_receipt(struct command *command, const struct tally *tally)
{
    command_name_receipt(command, tally, &command->names);
    end_key(command);
}

uint16_t command_timing(struct command *command, struct meter *meter)
{
    if (meter->call_serial != command->serial) {
        meter->call_serial = command->serial;
        meter->call_index = ++command->timing_count;
        timing_encode(&meter->timing, &command->timings);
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
    if (operation != SCRIPT_SYNC) {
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
