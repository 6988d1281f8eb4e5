#include "store/policy/text.h"

bool text_is_valid(struct str text)
{
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000}; /* by continuation bytes */
    const uint8_t *bytes = (const uint8_t *)text.data;
    for (size_t i = 0; i < text.len;) {
        uint32_t code = bytes[i++];
        if (code >= 1 && code < 0x80)
            continue;
        size_t more = code >= 0xf0 ? 3 : code >= 0xe0 ? 2 : 1;
        if (code < 0xc0 || code >= 0xf8 || more > text.len - i)
            return false;
        code &= 0x3fU >> more;
        for (size_t end = i + more; i < end; i++) {
            if ((bytes[i] & 0xc0) != 0x80)
                return false;
            code = code << 6 | (bytes[i] & 0x3fU);
        }
        if (code < least[more] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
            return false;
    }
    return true;
}
