// What every API test includes: cmocka, the library, and assertions on its errors.
#ifndef TESTS_SUPPORT_TESTING_H
#define TESTS_SUPPORT_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <anydim/anydim.h>

#undef COUNT_OF // The library's own gives an int.
#define COUNT_OF(array) (sizeof(array) / sizeof(__typeof__((array)[0])))

/// Fails the test, with the library's message, unless the call succeeds.
#define assert_ok(call) check_status((call), ANYDIM_OK, "", __FILE__, __LINE__)

/// Fails the test unless the call returns `status`, with a message that contains `text`.
#define assert_refused(call, status, text) check_status((call), (status), (text), __FILE__, __LINE__)

void check_status(anydim_status got, anydim_status want, const char *text, const char *file, int line);

/// A CPU context. NULL and 0 take the defaults.
anydim_context *open_cpu(const char *isa, int64_t threads);

/// A fixture that makes `*state` a default CPU context.
int set_up_cpu(void **state);
int tear_down_cpu(void **state);

#define cpu_test(test) cmocka_unit_test_setup_teardown(test, set_up_cpu, tear_down_cpu)

#endif
