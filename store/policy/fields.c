#include "store/policy/fields.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/buf.h"
#include "base/mem.h"
#include "base/units.h"
#include "store/policy.h"

enum { NUMBER_TEXT_MAX = 32 };

static struct str clip(struct str text)
{
    return (struct str){text.data, MIN(text.len, FIELDS_QUOTE_MAX)};
}

static bool enclose(struct error *error, const char *outer)
{
    struct error inner = *error;
    if (!inner.field[0])
        return error_field(error, outer, "%s", inner.message);
    char path[2 * sizeof inner.field];
    (void)snprintf(path, sizeof path, "%s.%s", outer, inner.field);
    return error_field(error, path, "%s", inner.message + strlen(inner.field) + strlen(": "));
}

bool error_within(struct error *error, struct str name)
{
    char outer[FIELDS_QUOTE_MAX + 1];
    (void)snprintf(outer, sizeof outer, "%.*s", STR_ARG(clip(name)));
    return enclose(error, outer);
}

bool error_within_item(struct error *error, const char *name, size_t index)
{
    char outer[FIELDS_QUOTE_MAX + 1];
    (void)snprintf(outer, sizeof outer, "%s[%zu]", name, index);
    return enclose(error, outer);
}

/* Fails with "must be WANTED, not VALUE". */
static bool reject(const json_t *value, const char *wanted, struct error *error)
{
    if (json_is_null(value))
        return error_set(error, "has no value: it must be %s", wanted);
    if (json_is_object(value) || json_is_array(value))
        return error_set(error, "must be %s, not a %s", wanted,
                         json_is_array(value) ? "list" : "mapping");
    struct str shown = value_dump(value);
    error_set(error, "must be %s, not %.*s", wanted, STR_ARG(clip(shown)));
    free((char *)shown.data);
    return false;
}

struct str value_text(const json_t *value)
{
    return (struct str){json_string_value(value), json_string_length(value)};
}

/* NAN unless the text is a decimal number. */
static double parse_decimal(struct str text)
{
    char digits[NUMBER_TEXT_MAX + 1] = "";
    size_t len = 0;
    for (size_t i = 0; i < text.len; i++) {
        if (len == NUMBER_TEXT_MAX || !strchr("0123456789_.eE+-", text.data[i]))
            return NAN;
        if (text.data[i] != '_')
            digits[len++] = text.data[i];
    }
    char *end;
    double number = strtod(digits, &end);
    return len && !*end ? number : NAN;
}

/* "1.000" and "1,000" are one in some countries and a thousand in others. */
static bool has_ambiguous_separator(struct str text)
{
    return text.len > 4 && strchr(".,", text.data[text.len - 4]) &&
           str_to_u64(str_skip(text, text.len - 3), UINT64_MAX, &(uint64_t){0});
}

bool value_number(const json_t *value, uint64_t min, uint64_t max, uint64_t *number,
                  struct error *error)
{
    struct str text = str_trim(value_text(value));
    if (has_ambiguous_separator(text))
        return error_set(error, "\"%.*s\" is ambiguous: write a thousand as 1000 or 1_000",
                         STR_ARG(clip(text)));
    double real = json_is_number(value) ? json_number_value(value) : parse_decimal(text);
    if (real >= (double)min && real <= (double)max && real == floor(real)) {
        *number = (uint64_t)real;
        return true;
    }
    char wanted[80];
    (void)snprintf(wanted, sizeof wanted, "a whole number from %" PRIu64 " to %" PRIu64, min, max);
    return reject(value, wanted, error);
}

bool value_is_mapping(const json_t *value, size_t count_max, struct error *error)
{
    if (!json_is_object(value))
        return reject(value, "a mapping", error);
    if (json_object_size(value) > count_max)
        return error_set(error, "has %zu entries, and the cap is %zu", json_object_size(value),
                         count_max);
    return true;
}

struct str value_dump(const json_t *value)
{
    return str_from(mem_check(json_dumps(value, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY |
                                                    JSON_REAL_PRECISION(FIELDS_FRACTION_DIGITS))));
}

json_t *value_parse(struct str json, struct error *error)
{
    json_error_t problem;
    json_t *value =
        json_loadb(json.len ? json.data : "", json.len, JSON_REJECT_DUPLICATES, &problem);
    if (!value)
        error_set(error, "invalid JSON at line %d, column %d: %s", problem.line, problem.column,
                  problem.text);
    return value;
}

static int fold(char letter)
{
    return letter == '-' ? '_' : tolower((unsigned char)letter);
}

bool fields_same_name(struct str a, struct str b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++)
        if (fold(a.data[i]) != fold(b.data[i]))
            return false;
    return true;
}

/* The entry of `words` that `text` spells, or the NULL that ends them. */
static const char *const *find_word(const char *const *words, struct str text)
{
    while (*words && !fields_same_name(str_from(*words), text))
        words++;
    return words;
}

/* "a, b or c", for the caller to free(). */
static char *list_words(const char *const *words)
{
    struct buf list = {0};
    for (size_t i = 0; words[i]; i++)
        buf_printf(&list, "%s%s", i == 0 ? "" : words[i + 1] ? ", " : " or ", words[i]);
    return list.data;
}

/* Levenshtein's, a row at a time. `typed` is clipped. */
static size_t edit_distance(struct str typed, struct str word)
{
    size_t row[FIELDS_QUOTE_MAX + 1];
    typed = clip(typed);
    for (size_t i = 0; i <= typed.len; i++)
        row[i] = i;
    for (size_t j = 0; j < word.len; j++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= typed.len; i++) {
            size_t replaced = diagonal + (fold(typed.data[i - 1]) != fold(word.data[j]));
            size_t skipped = MIN(row[i], row[i - 1]) + 1;
            diagonal = row[i];
            row[i] = MIN(replaced, skipped);
        }
    }
    return row[typed.len];
}

static bool reject_unknown(struct str name, const char *const *known, struct error *error)
{
    const char *nearest = NULL;
    size_t least = name.len > 3 ? 3 : 2;
    for (const char *const *word = known; *word; word++) {
        size_t distance = edit_distance(name, str_from(*word));
        if (distance < least) {
            least = distance;
            nearest = *word;
        }
    }
    if (nearest)
        return error_set(error, "unknown field; did you mean \"%s\"?", nearest);
    char *list = list_words(known);
    error_set(error, "unknown field; expected %s", list);
    free(list);
    return false;
}

static bool copy_field(json_t *fields, struct str name, json_t *value, const char *const *known,
                       struct error *error)
{
    const char *word = *find_word(known, name);
    if (!word)
        return reject_unknown(name, known, error);
    if (json_object_get(fields, word))
        return error_set(error, "is given twice");
    if (json_is_null(value))
        return error_set(error, "has no value: give it one, or leave it out");
    json_object_set_nocheck(fields, word, value);
    return true;
}

json_t *fields_open(json_t *mapping, const char *const *known, struct error *error)
{
    if (!value_is_mapping(mapping, SIZE_MAX, error))
        return NULL;
    json_t *fields = mem_check(json_object());
    const char *name;
    json_t *value;
    json_object_foreach (mapping, name, value) {
        if (!copy_field(fields, str_from(name), value, known, error)) {
            error_within(error, str_from(name));
            json_decref(fields);
            return NULL;
        }
    }
    return fields;
}

static bool rewrite(json_t *fields, const char *name, json_t *value)
{
    json_object_set_new_nocheck(fields, name, mem_check(value));
    return true;
}

static bool reject_field(const json_t *fields, const char *name, const char *wanted,
                         struct error *error)
{
    reject(json_object_get(fields, name), wanted, error);
    return error_within(error, str_from(name));
}

bool fields_require(const json_t *fields, const char *name, struct error *error)
{
    return json_object_get(fields, name) || error_field(error, name, "is missing");
}

bool fields_is(json_t *fields, const char *name, const char *word)
{
    return str_equal_fold(value_text(json_object_get(fields, name)), str_from(word)) &&
           rewrite(fields, name, json_string(word));
}

bool fields_number(json_t *fields, const char *name, uint64_t min, uint64_t max, uint64_t *value,
                   struct error *error)
{
    const json_t *given = json_object_get(fields, name);
    if (!given)
        return true;
    if (!value_number(given, min, max, value, error))
        return error_within(error, str_from(name));
    return rewrite(fields, name, json_integer((json_int_t)*value));
}

bool fields_fraction(json_t *fields, const char *name, uint32_t one, uint32_t *value,
                     struct error *error)
{
    const json_t *given = json_object_get(fields, name);
    if (!given)
        return true;
    struct str text = str_trim(value_text(given));
    double real = json_is_number(given) ? json_number_value(given) : parse_decimal(text);
    if (text.len && text.data[text.len - 1] == '%')
        real = parse_decimal(str_trim((struct str){text.data, text.len - 1})) / 100;
    double parts = round(real * one);
    if (!(parts >= 1 && parts <= one))
        return reject_field(fields, name, "above 0 and at most 1, such as 0.5 or 50%", error);
    *value = (uint32_t)parts;
    return rewrite(fields, name, json_real(parts / one));
}

bool fields_duration(json_t *fields, const char *name, int64_t min_ms, int64_t max_ms,
                     int64_t *value_ms, struct error *error)
{
    const json_t *given = json_object_get(fields, name);
    if (!given)
        return true;
    if (json_is_integer(given) && json_integer_value(given) == 0)
        *value_ms = 0;
    else if (!json_is_string(given) || json_string_length(given) > FIELDS_QUOTE_MAX)
        return reject_field(fields, name, "a duration with its unit, such as \"10s\"", error);
    else if (!units_parse_duration(value_text(given), value_ms, error))
        return error_within(error, str_from(name));
    if (*value_ms < min_ms || *value_ms > max_ms)
        return error_field(error, name, "must be from %s to %s", units_format_duration(min_ms).text,
                           units_format_duration(max_ms).text);
    return rewrite(fields, name, json_string(units_format_duration(*value_ms).text));
}

bool fields_flag(json_t *fields, const char *name, bool *value, struct error *error)
{
    static const char *const yes[] = {"true", "yes", "on", "1", NULL};
    static const char *const no[] = {"false", "no", "off", "0", NULL};
    const json_t *given = json_object_get(fields, name);
    if (!given)
        return true;
    *value = json_is_true(given) || *find_word(yes, value_text(given));
    if (!*value && !json_is_false(given) && !*find_word(no, value_text(given)))
        return reject_field(fields, name, "true or false", error);
    return rewrite(fields, name, json_boolean(*value));
}

bool fields_choice(json_t *fields, const char *name, const char *const *choices, size_t *value,
                   struct error *error)
{
    const json_t *given = json_object_get(fields, name);
    if (!given)
        return true;
    const char *const *choice = find_word(choices, str_trim(value_text(given)));
    if (!*choice) {
        char *list = list_words(choices);
        reject_field(fields, name, list, error);
        free(list);
        return false;
    }
    *value = (size_t)(choice - choices);
    return rewrite(fields, name, json_string(*choice));
}

bool fields_text(json_t *fields, const char *name, size_t size_max, struct str *value,
                 struct error *error)
{
    const json_t *given = json_object_get(fields, name);
    if (!given)
        return true;
    *value = value_text(given);
    if (!value->len)
        return reject_field(fields, name, "text", error);
    return value->len <= size_max || error_field(error, name, "is over %zu bytes long", size_max);
}

bool fields_name(json_t *fields, const char *name, struct str *value, struct error *error)
{
    if (!json_object_get(fields, name))
        return true;
    return fields_text(fields, name, POLICY_NAME_MAX, value, error) &&
           (policy_check_name(*value, error) || error_within(error, str_from(name)));
}
