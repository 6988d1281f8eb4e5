/* cmocka, after the headers that it needs. Include this in every unit test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Declares a test that takes no fixture. */
#define TEST(name) static void name(void **state __attribute__((unused)))
