/* The calls in nearwire's C API. */
#include <nearwire.h>
#include <stdio.h>
#include <stdlib.h>

#include "calls.h"

#define MUST(call) \
    if (call) fprintf(stderr, "%s\n", nw_last_error()), abort()
#define SUM(len) (len) / 8, NW_INT64, NW_SUM
#define TO(peer) channels[(peer) + 1]

static nw_group *world;
static nw_channel *channels[MOST_RANKS + 1];
static nw_request *requests[MOST_REQUESTS];
static nw_loan *loan;
static nw_message *message;
static int size, started;

void bench_start(void) {
    MUST(nw_init(NULL, &world) || nw_size(world, &size));
    for (int rank = NW_ANY_SOURCE; rank < size; rank++) MUST(nw_channel_new(world, rank, &TO(rank)));
}

void bench_finish(void) { MUST(nw_finalize(&world)); }

void *bench_alloc(size_t len) {
    nw_buffer *buffer;
    void *memory;
    MUST(nw_alloc(TO(0), len, &buffer, &memory));
    return memory;
}

void bench_send(int peer, int tag, const void *data, size_t len) {
    MUST(nw_send(TO(peer), tag, data, len));
}

void bench_receive(int peer, int tag, void *buffer, size_t len) {
    MUST(nw_recv(TO(peer), tag, buffer, len, NULL));
}

void bench_exchange(int peer, int tag, const void *data, void *buffer, size_t len) {
    MUST(nw_sendrecv(TO(peer), tag, data, len, TO(peer), tag, buffer, len, NW_FOREVER, NULL));
}

void bench_start_send(int peer, int tag, const void *data, size_t len) {
    MUST(nw_isend(TO(peer), tag, data, len, &requests[started++]));
}

void bench_start_receive(int peer, int tag, void *buffer, size_t len) {
    MUST(nw_irecv(TO(peer), tag, buffer, len, &requests[started++]));
}

void bench_wait_all(void) {
    MUST(nw_wait_all(requests, started, NULL));
    started = 0;
}

void *bench_loan(int peer, void *spare, size_t len) {
    void *data;
    MUST(nw_loan_new(TO(peer), len, &loan, &data));
    return data;
}

void bench_send_loan(int peer, int tag, const void *data, size_t len) {
    MUST(nw_loan_send(&loan, tag, len, NW_FOREVER));
}

const void *bench_view(int peer, int tag, void *spare, size_t len) {
    const void *data;
    MUST(nw_recv_in_place(TO(peer), tag, NW_FOREVER, &message, &data, NULL));
    return data;
}

void bench_end_view(void) { MUST(nw_message_free(&message)); }
void bench_barrier(void) { MUST(nw_barrier(world)); }

#define COLLECTIVE(name, call) \
    void bench_##name(const void *data, void *result, size_t len) { MUST(call); }

COLLECTIVE(broadcast, nw_broadcast(world, 0, result, len))
COLLECTIVE(reduce, nw_reduce(world, 0, data, result, SUM(len)))
COLLECTIVE(allreduce, nw_allreduce(world, data, result, SUM(len)))
COLLECTIVE(scan, nw_scan(world, result, SUM(len)))
COLLECTIVE(gather, nw_gather(world, 0, data, len, result))
COLLECTIVE(scatter, nw_scatter(world, 0, data, result, len))
COLLECTIVE(allgather, nw_allgather(world, data, len, result))
COLLECTIVE(alltoall, nw_alltoall(world, data, result, len))

void bench_reduce_scatter(const void *data, void *result, size_t len) {
    size_t counts[MOST_RANKS];
    for (int rank = 0; rank < size; rank++) counts[rank] = len / 8;
    MUST(nw_reduce_scatter(world, data, result, counts, NW_INT64, NW_SUM));
}
