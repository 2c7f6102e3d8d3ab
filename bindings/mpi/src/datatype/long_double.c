/* The operators on `long double`, which Rust does not have. They behave as nearwire's own. */

#include <stddef.h>
#include <string.h>

_Static_assert(sizeof(long double) == 16, "predefined.rs assumes this");

typedef struct __attribute__((packed)) {
    long double value;
    int index;
} located;

/* The bytes need not be aligned. */
#define KERNEL(name, type, result)                                                                 \
    void nearwire_##name(const char *lower, char *higher, size_t len) {                            \
        for (size_t at = 0; at + sizeof(type) <= len; at += sizeof(type)) {                        \
            type a, b;                                                                             \
            memcpy(&a, lower + at, sizeof a);                                                      \
            memcpy(&b, higher + at, sizeof b);                                                     \
            b = result;                                                                            \
            memcpy(higher + at, &b, sizeof b);                                                     \
        }                                                                                          \
    }

#define WINS(a, order, b) (a order b || (a != a && b == b))
#define LOCATED(order)                                                                             \
    WINS(a.value, order, b.value) || (!WINS(b.value, order, a.value) && a.index < b.index) ? a : b

KERNEL(sum, long double, a + b)
KERNEL(product, long double, a *b)
KERNEL(min, long double, WINS(a, <, b) ? a : b)
KERNEL(max, long double, WINS(a, >, b) ? a : b)
KERNEL(complex_product, long double _Complex, a *b)
KERNEL(minloc, located, LOCATED(<))
KERNEL(maxloc, located, LOCATED(>))
