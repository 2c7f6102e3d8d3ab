/* What the test programs are written with. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

#define EQUAL(found, expected) check_equal((found), (expected), #found, __FILE__, __LINE__)
#define CHECK(condition) EQUAL(!!(condition), 1)
#define OK(call) EQUAL(call, 0)
/* Compares the start of an array of `int` with a list. */
#define INTS(array, ...)                                                                           \
    do {                                                                                           \
        int expected_[] = {__VA_ARGS__};                                                           \
        for (int i_ = 0; i_ < COUNT(expected_); i_++) EQUAL((array)[i_], expected_[i_]);           \
    } while (0)

static inline void check_equal(long double found, long double expected, const char *what,
                               const char *file, int line) {
    if (found == expected) return;
    fprintf(stderr, "%s:%d: %s is %Lg, not %Lg\n", file, line, what, found, expected);
    exit(99);
}
