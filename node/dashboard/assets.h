/* The files of the dashboard. assets.cmake writes the table. */
#pragma once

#include "base/str.h"

struct asset {
    const char *name;
    const char *media_type;
    const struct str *bytes;
};

/* Ends with a zeroed entry. */
extern const struct asset dashboard_assets[];
