/* HTTP bytes, through a node's routes to its engine. Each piece is one write. An input that starts
 * with '@' goes to the admin port.
 *
 * So that mutations get past what they would always break, "$TICKET" in a piece stands for the
 * latest ticket that the node gave, and "$LENGTH" for the size of what follows the blank line. */
#include "tests/fuzz/served.h"

/* Empty, at the end of `text`, if it is not there. */
static struct str find(struct str text, struct str word)
{
    const char *at = text.len ? memmem(text.data, text.len, word.data, word.len) : NULL;
    return str_skip(text, at ? (size_t)(at - text.data) : text.len);
}

static struct str after(struct str text, struct str word)
{
    struct str found = find(text, word);
    return str_skip(found, MIN(found.len, word.len));
}

static void replace(struct buf *text, struct str word, struct str value)
{
    size_t at = text->len - find(buf_str(text), word).len;
    if (at == text->len)
        return;
    struct buf changed = {0};
    buf_add(&changed, (struct str){text->data, at});
    buf_add(&changed, value);
    buf_add(&changed, str_skip(buf_str(text), at + word.len));
    buf_free(text);
    *text = changed;
}

static struct str latest_ticket(struct str replies)
{
    struct str ticket = {0};
    while ((replies = after(replies, STR("\"ticket\":\""))).len)
        ticket = str_split(&replies, '"');
    return ticket;
}

void fuzz_one(struct str input)
{
    struct node *node = served_begin();
    bool is_admin = str_starts_with(input, STR("@"));
    served_connect(&node->ports[is_admin ? PORT_ADMIN : PORT_CHECKS]->address);

    struct buf replies = {0};
    for (input = str_skip(input, is_admin); input.len;) {
        struct buf piece = {0};
        struct buf length = {0};
        buf_add(&piece, fuzz_piece(&input));
        replace(&piece, STR("$TICKET"), latest_ticket(buf_str(&replies)));
        buf_add_decimal(&length, after(buf_str(&piece), STR("\r\n\r\n")).len);
        replace(&piece, STR("$LENGTH"), buf_str(&length));
        served_exchange(buf_str(&piece), &replies);
        buf_free(&length);
        buf_free(&piece);
    }
    served_end(&replies);

    assert(!replies.len || str_starts_with(buf_str(&replies), STR("HTTP/1.1 ")));
    buf_free(&replies);
}
