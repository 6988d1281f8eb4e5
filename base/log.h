/* One line on standard error for each change of state; never one for each request. Control
 * characters are escaped, so quoted input cannot forge a line. Safe from any thread. */
#pragma once

#include "base/util.h"

enum log_level { LOG_LEVEL_INFO, LOG_LEVEL_WARN, LOG_LEVEL_ERROR, LOG_LEVEL_OFF };

/* Drops lines below `level`. Call it before any thread starts. */
void log_set_level(enum log_level level);
void log_write(enum log_level level, const char *format, ...) PRINTF_LIKE(2);

#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warn(...) log_write(LOG_LEVEL_WARN, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
