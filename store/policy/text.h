/* Text from outside that is to be stored or shown. */
#pragma once

#include "base/str.h"

/* Whether it is UTF-8 without NUL, which is what PostgreSQL and JSON can hold. */
bool text_is_valid(struct str text);
