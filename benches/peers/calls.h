/* The calls that the workloads are made of. Each library under test has them in a shared object.
 * Any failure ends the process. Reductions are sums of 64-bit integers, and every root is rank 0.
 */
#include <stddef.h>

enum { MOST_REQUESTS = 128, MOST_RANKS = 64, ANY_SOURCE = -1, LARGEST = 4 << 20 };

void bench_start(void);
void bench_finish(void);
void *bench_alloc(size_t len);

void bench_send(int peer, int tag, const void *data, size_t len);
void bench_receive(int peer, int tag, void *buffer, size_t len);
void bench_exchange(int peer, int tag, const void *data, void *buffer, size_t len);
void bench_start_send(int peer, int tag, const void *data, size_t len);
void bench_start_receive(int peer, int tag, void *buffer, size_t len);
void bench_wait_all(void);

/* A library that has no loans uses `spare`. */
void *bench_loan(int peer, void *spare, size_t len);
void bench_send_loan(int peer, int tag, const void *data, size_t len);
const void *bench_view(int peer, int tag, void *spare, size_t len);
void bench_end_view(void);

void bench_barrier(void);
void bench_broadcast(const void *data, void *result, size_t len);
void bench_reduce(const void *data, void *result, size_t len);
void bench_allreduce(const void *data, void *result, size_t len);
void bench_scan(const void *data, void *result, size_t len);
void bench_reduce_scatter(const void *data, void *result, size_t len);
void bench_gather(const void *data, void *result, size_t len);
void bench_scatter(const void *data, void *result, size_t len);
void bench_allgather(const void *data, void *result, size_t len);
void bench_alltoall(const void *data, void *result, size_t len);

/* Every other 8 bytes, `len` in all. Only MPI has these. */
void bench_send_strided(int peer, int tag, const void *data, size_t len);
void bench_receive_strided(int peer, int tag, void *buffer, size_t len);
