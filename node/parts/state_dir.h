/* The directory where a node keeps what must survive a restart. */
#pragma once

#include "base/error.h"

/* Creates the directory if need be, for its owner's eyes only, and claims it for this process until
 * it exits. Refused while another node holds it. */
bool state_dir_claim(const char *path, struct error *error);

/* The admin token that a node generated there, for the caller to free(). */
char *state_dir_read_token(const char *path, struct error *error);
/* The same, but generates one if there is none. */
char *state_dir_ensure_token(const char *path, struct error *error);
