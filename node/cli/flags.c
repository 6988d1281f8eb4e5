#include "node/cli/flags.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/file.h"
#include "base/mem.h"
#include "base/units.h"

enum {
    FLAGS_MAX = 48,
    NAME_SIZE = 64,
    /* What getopt_long() returns: a letter, or one of these plus the flag's index. */
    CODE_VALUE = 256,
    CODE_FILE = CODE_VALUE + FLAGS_MAX,
    HELP_INDENT = 30,
    HELP_WIDTH = 100,
};

struct name {
    char text[NAME_SIZE];
};

struct parser {
    struct command_line *line;
    size_t count;
    const struct flag *flags[FLAGS_MAX];
    bool given[FLAGS_MAX];
    struct name file_flags[FLAGS_MAX];
    struct option options[2 * FLAGS_MAX + 2];
    char letters[2 * FLAGS_MAX + 3];
};

int command_fail(int status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    (void)fprintf(stderr, "%s: ", program_invocation_short_name);
    (void)vfprintf(stderr, format, args);
    (void)fputc('\n', stderr);
    va_end(args);
    return status;
}

void flags_reject(const struct command_line *line, const char *format, ...)
{
    char text[sizeof(struct error)];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    exit(command_fail(EXIT_USAGE, "%s\nTry '%s %.*s --help'.", text, program_invocation_short_name,
                      (int)strcspn(line->usage, " "), line->usage));
}

static struct name variable_name(const struct flag *flag, const char *suffix)
{
    struct name name;
    (void)snprintf(name.text, sizeof name.text, "SENTINEL_%s%s", flag->name, suffix);
    for (char *c = name.text; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper((unsigned char)*c));
    return name;
}

/* Prints `head`, and beside it `text`, wrapped. */
static void print_row(struct str head, struct str text)
{
    size_t column = (size_t)printf("%.*s", STR_ARG(head));
    while (text.len) {
        struct str word = str_split(&text, ' ');
        if (column + 1 + word.len > HELP_WIDTH)
            column = (size_t)printf("\n") - 1;
        int padding = column < HELP_INDENT ? HELP_INDENT - (int)column : 1;
        column += (size_t)printf("%*s%.*s", padding, "", STR_ARG(word));
    }
    (void)putchar('\n');
}

static void print_flag(const struct flag *flag, bool all_variables)
{
    struct buf head = {0};
    struct buf text = {0};
    if (flag->letter)
        buf_printf(&head, "  -%c, --%s", flag->letter, flag->name);
    else
        buf_printf(&head, "  --%s", flag->name);
    if (flag->placeholder)
        buf_printf(&head, " %s", flag->placeholder);

    buf_printf(&text, "%s", flag->help);
    if (flag->preset)
        buf_printf(&text, " (default %s)", flag->preset);
    if (flag->secret)
        buf_printf(&text, " [%s, or --%s-file]", variable_name(flag, "").text, flag->name);
    else if (flag->variable && !all_variables)
        buf_printf(&text, " [%s]", variable_name(flag, "").text);
    print_row(buf_str(&head), buf_str(&text));
    buf_free(&head);
    buf_free(&text);
}

static _Noreturn void print_help(const struct parser *parser)
{
    (void)printf("Usage: %s %s\n\n%s\n\nOptions:\n", program_invocation_short_name,
                 parser->line->usage, parser->line->about);
    for (size_t i = 0; i < parser->count; i++)
        print_flag(parser->flags[i], parser->line->variables);
    print_row(STR("  -h, --help"), STR("print this help"));
    exit(EXIT_SUCCESS);
}

static bool parse_switch(struct str text, bool *on, struct error *error)
{
    static const char *const spellings[] = {"0", "1", "false", "true", "no", "yes", "off", "on"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        if (str_equal_fold(text, str_from(spellings[i]))) {
            *on = i % 2;
            return true;
        }
    }
    return error_set(error, "\"%.*s\" is neither true nor false", STR_ARG(text));
}

static bool parse_value(const struct flag *flag, const char *value, struct error *error)
{
    struct str text = str_trim(str_from(value));
    if (!text.len)
        return error_set(error, "the value is empty");
    if (flag->on)
        return parse_switch(text, flag->on, error);
    if (flag->bytes)
        return units_parse_size(text, flag->bytes, error);
    if (flag->duration_ms)
        return units_parse_duration(text, flag->duration_ms, error);
    if (flag->number)
        return str_to_u64(text, INT64_MAX, flag->number) ||
               error_set(error, "\"%s\" is not a whole number", value);

    if (!flag->list)
        *(flag->text ? flag->text : flag->secret) = value;
    else if (flag->list->count < FLAG_LIST_MAX)
        flag->list->items[flag->list->count++] = value;
    else
        return error_set(error, "it can be given %d times at most", FLAG_LIST_MAX);
    return true;
}

static bool parse_file(const struct flag *flag, const char *path, struct error *error)
{
    static char *kept[FLAGS_MAX]; /* until exit, like the arguments */
    static size_t kept_count;

    if (flag->secret_path)
        *flag->secret_path = path;
    assert(kept_count < FLAGS_MAX);
    char *text = kept[kept_count++] = file_read_secret(path, error);
    return text && (parse_value(flag, text, error) || error_wrap(error, "%s", path));
}

static void clear(const struct flag *flag)
{
    if (flag->secret_path)
        *flag->secret_path = NULL;
    if (flag->on)
        *flag->on = false;
    else if (flag->duration_ms)
        *flag->duration_ms = 0;
    else if (flag->list)
        flag->list->count = 0;
    else if (flag->number || flag->bytes)
        *(flag->number ? flag->number : flag->bytes) = 0;
    else
        *(flag->text ? flag->text : flag->secret) = NULL;
}

static void add_table(struct parser *parser, const struct flag *table)
{
    for (const struct flag *flag = table; flag && flag->name; flag++) {
        assert(parser->count < FLAGS_MAX);
        parser->flags[parser->count++] = flag;
        clear(flag);
    }
}

static void describe_to_getopt(struct parser *parser)
{
    struct option *option = parser->options;
    char *letter = stpcpy(parser->letters, ":h");
    *option++ = (struct option){"help", no_argument, NULL, 'h'};
    for (int i = 0; i < (int)parser->count; i++) {
        const struct flag *flag = parser->flags[i];
        int argument = flag->on ? no_argument : required_argument;
        *option++ = (struct option){flag->name, argument, NULL, CODE_VALUE + i};
        if (flag->secret) {
            (void)snprintf(parser->file_flags[i].text, NAME_SIZE, "%s-file", flag->name);
            *option++ = (struct option){parser->file_flags[i].text, argument, NULL, CODE_FILE + i};
        }
        if (flag->letter) {
            *letter++ = flag->letter;
            letter = stpcpy(letter, flag->on ? "" : ":");
        }
    }
}

static size_t index_of(const struct parser *parser, int code)
{
    if (code >= CODE_VALUE)
        return (size_t)(code - CODE_VALUE) % FLAGS_MAX;
    size_t index = 0;
    while (parser->flags[index]->letter != code)
        index++;
    return index;
}

static _Noreturn void reject_argument(const struct parser *parser, int code, const char *argument)
{
    if (code == ':')
        flags_reject(parser->line, "%s needs a value", argument);
    if (optopt >= CODE_VALUE)
        flags_reject(parser->line, "--%s takes no value",
                     parser->flags[index_of(parser, optopt)]->name);
    if (optopt)
        flags_reject(parser->line, "unknown option -%c", optopt);
    /* What follows an equals sign may be a secret. */
    flags_reject(parser->line, "unknown option %.*s", (int)strcspn(argument, "="), argument);
}

static void read_arguments(struct parser *parser, int argc, char **argv)
{
    optind = 0;
    for (int code; (code = getopt_long(argc, argv, parser->letters, parser->options, NULL)) >= 0;) {
        if (code == 'h')
            print_help(parser);
        if (code == '?' || code == ':')
            reject_argument(parser, code, argv[optind - 1]);

        size_t index = index_of(parser, code);
        const struct flag *flag = parser->flags[index];
        if (parser->given[index] && !flag->list)
            flags_reject(parser->line, "--%s is given twice", flag->name);
        parser->given[index] = true;

        struct error error;
        bool from_file = code >= CODE_FILE;
        if (!(from_file ? parse_file : parse_value)(flag, flag->on ? "true" : optarg, &error))
            flags_reject(parser->line, "--%s%s: %s", flag->name, from_file ? "-file" : "",
                         error.message);
    }
    parser->line->operands = argv + optind;
    parser->line->operand_count = (size_t)(argc - optind);
}

/* An empty variable counts as unset, since templates and container files leave such behind. */
static const char *read_variable(const struct name *name)
{
    const char *value = getenv(name->text);
    return value && *value ? value : NULL;
}

/* For a flag that was not given: its variable, else its default. */
static void fall_back(const struct command_line *line, const struct flag *flag)
{
    struct name name = variable_name(flag, "");
    struct name file_name = variable_name(flag, "_FILE");
    bool has_variable = line->variables || flag->variable || flag->secret;
    const char *value = has_variable ? read_variable(&name) : NULL;
    const char *path = flag->secret ? read_variable(&file_name) : NULL;
    if (value && path)
        flags_reject(line, "both %s and %s are set", name.text, file_name.text);

    struct error error;
    if (path && !parse_file(flag, path, &error))
        flags_reject(line, "%s: %s", file_name.text, error.message);
    if (!value && !path)
        value = flag->preset;
    if (value && !parse_value(flag, value, &error))
        flags_reject(line, "%s: %s", name.text, error.message);
}

void flags_parse(struct command_line *line, int argc, char **argv)
{
    struct parser parser = {.line = line};
    add_table(&parser, line->flags);
    add_table(&parser, line->common_flags);
    describe_to_getopt(&parser);
    read_arguments(&parser, argc, argv);
    for (size_t i = 0; i < parser.count; i++)
        if (!parser.given[i])
            fall_back(line, parser.flags[i]);

    if (line->operand_count < line->operands_min)
        flags_reject(line, "an argument is missing\nUsage: %s %s", program_invocation_short_name,
                     line->usage);
    if (line->operand_count > line->operands_max)
        flags_reject(line, "unexpected argument \"%s\"", line->operands[line->operands_max]);
}
