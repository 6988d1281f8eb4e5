#include "store/envoy/spelling.h"

#include <sodium.h>

#include "store/policy/text.h"

/* No escape looks like this, so nothing that is spelled in full can. */
#define HASH_MARK "%%"

enum { HASH_SIZE = 16, DEL = 0x7f };

static void add_escape(struct buf *out, char byte)
{
    static const char digits[] = "0123456789ABCDEF";
    buf_add(out, (struct str){(char[]){'%', digits[(uint8_t)byte >> 4], digits[byte & 0xf]}, 3});
}

static bool is_plain(uint8_t byte)
{
    return byte >= ' ' && byte < DEL && byte != ',' && byte != '=' && byte != ';' && byte != '%';
}

void spelling_add(struct buf *out, struct str text)
{
    size_t plain = 0;
    while (plain < text.len && is_plain((uint8_t)text.data[plain]))
        plain++;
    buf_add(out, (struct str){text.data, plain});
    bool is_text = plain == text.len || text_is_valid(text);
    for (size_t i = plain; i < text.len; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        if (is_plain(byte) || (is_text && byte > DEL))
            buf_add_char(out, text.data[i]);
        else
            add_escape(out, text.data[i]);
    }
}

void spelling_shorten(struct buf *out, size_t start, size_t size_max)
{
    if (out->len - start <= size_max)
        return;
    uint8_t hash[HASH_SIZE];
    char hex[2 * HASH_SIZE + 1];
    crypto_generichash(hash, sizeof hash, (const uint8_t *)out->data + start, out->len - start,
                       NULL, 0);
    sodium_bin2hex(hex, sizeof hex, hash, sizeof hash);

    out->len = start + size_max - strlen(HASH_MARK) - strlen(hex);
    while ((out->data[out->len] & 0xc0) == 0x80) /* not within a character */
        out->len--;
    buf_add(out, STR(HASH_MARK));
    buf_add(out, str_from(hex));
}
