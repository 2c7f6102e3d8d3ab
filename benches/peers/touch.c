/* What a solver does with its messages, compiled as one would be. Every contender calls these. */
#include <stddef.h>
#include <stdint.h>

typedef uint64_t __attribute__((aligned(1))) word;

volatile uint64_t bench_sink;

void bench_produce(word *to, size_t len) {
    static uint64_t stamp;
    uint64_t first = ++stamp;
    for (size_t i = 0; i < len / 8; i++) to[i] = first + i;
}

void bench_consume(const word *from, size_t len) {
    uint64_t sum = 0;
    for (size_t i = 0; i < len / 8; i++) sum += from[i];
    bench_sink = sum;
}
