/* The calls in plain MPI. */
#include <mpi.h>

#include "calls.h"

#define WORLD MPI_COMM_WORLD
#define SUM(len) (len) / 8, MPI_INT64_T, MPI_SUM
#define PARTS data, len, MPI_BYTE, result, len, MPI_BYTE

static MPI_Request requests[MOST_REQUESTS];
static int started;

void bench_start(void) { MPI_Init(NULL, NULL); }
void bench_finish(void) { MPI_Finalize(); }

void *bench_alloc(size_t len) {
    void *memory;
    MPI_Alloc_mem(len, MPI_INFO_NULL, &memory);
    return memory;
}

void bench_send(int peer, int tag, const void *data, size_t len) {
    MPI_Send(data, len, MPI_BYTE, peer, tag, WORLD);
}

void bench_receive(int peer, int tag, void *buffer, size_t len) {
    int source = peer == ANY_SOURCE ? MPI_ANY_SOURCE : peer;
    MPI_Recv(buffer, len, MPI_BYTE, source, tag, WORLD, MPI_STATUS_IGNORE);
}

void bench_exchange(int peer, int tag, const void *data, void *buffer, size_t len) {
    MPI_Sendrecv(data, len, MPI_BYTE, peer, tag, buffer, len, MPI_BYTE, peer, tag, WORLD,
                 MPI_STATUS_IGNORE);
}

void bench_start_send(int peer, int tag, const void *data, size_t len) {
    MPI_Isend(data, len, MPI_BYTE, peer, tag, WORLD, &requests[started++]);
}

void bench_start_receive(int peer, int tag, void *buffer, size_t len) {
    MPI_Irecv(buffer, len, MPI_BYTE, peer, tag, WORLD, &requests[started++]);
}

void bench_wait_all(void) {
    MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
    started = 0;
}

void *bench_loan(int peer, void *spare, size_t len) { return spare; }

void bench_send_loan(int peer, int tag, const void *data, size_t len) {
    MPI_Send(data, len, MPI_BYTE, peer, tag, WORLD);
}

const void *bench_view(int peer, int tag, void *spare, size_t len) {
    MPI_Recv(spare, len, MPI_BYTE, peer, tag, WORLD, MPI_STATUS_IGNORE);
    return spare;
}

void bench_end_view(void) {}
void bench_barrier(void) { MPI_Barrier(WORLD); }

#define COLLECTIVE(name, call) \
    void bench_##name(const void *data, void *result, size_t len) { call; }

COLLECTIVE(broadcast, MPI_Bcast(result, len, MPI_BYTE, 0, WORLD))
COLLECTIVE(reduce, MPI_Reduce(data, result, SUM(len), 0, WORLD))
COLLECTIVE(allreduce, MPI_Allreduce(data, result, SUM(len), WORLD))
COLLECTIVE(scan, MPI_Scan(MPI_IN_PLACE, result, SUM(len), WORLD))
COLLECTIVE(reduce_scatter, MPI_Reduce_scatter_block(data, result, SUM(len), WORLD))
COLLECTIVE(gather, MPI_Gather(PARTS, 0, WORLD))
COLLECTIVE(scatter, MPI_Scatter(PARTS, 0, WORLD))
COLLECTIVE(allgather, MPI_Allgather(PARTS, WORLD))
COLLECTIVE(alltoall, MPI_Alltoall(PARTS, WORLD))

static MPI_Datatype column(size_t len) {
    static MPI_Datatype type;
    static size_t type_len;
    if (type_len != len) {
        MPI_Type_vector((type_len = len) / 8, 1, 2, MPI_DOUBLE, &type);
        MPI_Type_commit(&type);
    }
    return type;
}

void bench_send_strided(int peer, int tag, const void *data, size_t len) {
    MPI_Send(data, 1, column(len), peer, tag, WORLD);
}

void bench_receive_strided(int peer, int tag, void *buffer, size_t len) {
    MPI_Recv(buffer, 1, column(len), peer, tag, WORLD, MPI_STATUS_IGNORE);
}
