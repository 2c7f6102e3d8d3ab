/* An MPI program that has moved its one hot exchange to nearwire. Heat spreads around a ring.
 *
 *     mpicc mpi_halo.c $(pkg-config --cflags --libs nearwire) -o mpi_halo
 *     mpiexec -n 4 ./mpi_halo
 */

#include <mpi.h>
#include <nearwire.h>
#include <stdio.h>
#include <string.h>

enum { CELLS = 1000, STEPS = 500, LEFTWARD = 1, RIGHTWARD = 2 };

static void check(int code) {
    if (code != NW_OK) {
        fprintf(stderr, "nearwire: %s\n", nw_last_error());
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static int allgather(const void *own, void *all, size_t len, void *comm) {
    return MPI_Allgather(own, (int)len, MPI_BYTE, all, (int)len, MPI_BYTE, *(MPI_Comm *)comm);
}

int main(int argc, char **argv) {
    MPI_Comm comm = MPI_COMM_WORLD;
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);

    nw_group *world;
    nw_channel *left, *right;
    check(nw_init_with(NULL, rank, size, allgather, &comm, &world));
    check(nw_channel_new(world, (rank + size - 1) % size, &left));
    check(nw_channel_new(world, (rank + 1) % size, &right));

    /* A ghost cell lies at each end. */
    static double heat[CELLS + 2], next[CELLS + 2];
    heat[1] = rank + 1;
    for (int step = 0; step < STEPS; step++) {
        nw_request *requests[4];
        check(nw_irecv(left, RIGHTWARD, &heat[0], sizeof(double), &requests[0]));
        check(nw_irecv(right, LEFTWARD, &heat[CELLS + 1], sizeof(double), &requests[1]));
        check(nw_isend(left, LEFTWARD, &heat[1], sizeof(double), &requests[2]));
        check(nw_isend(right, RIGHTWARD, &heat[CELLS], sizeof(double), &requests[3]));
        check(nw_wait_all(requests, 4, NULL));
        for (int cell = 1; cell <= CELLS; cell++)
            next[cell] = (heat[cell - 1] + heat[cell] + heat[cell + 1]) / 3;
        memcpy(heat, next, sizeof heat);
    }

    /* Neither library moves the other's messages, so finish with one before waiting in the other.
     */
    check(nw_channel_free(&left));
    check(nw_channel_free(&right));
    check(nw_finalize(&world));

    /* Heat is conserved only if every halo arrived, and in its own step. */
    double total = 0, expected = size * (size + 1) / 2.0;
    for (int cell = 1; cell <= CELLS; cell++) total += heat[cell];
    MPI_Allreduce(MPI_IN_PLACE, &total, 1, MPI_DOUBLE, MPI_SUM, comm);
    int is_conserved = total > expected * (1 - 1e-9) && total < expected * (1 + 1e-9);
    if (rank == 0) printf("%s: heat %f on %d ranks\n", is_conserved ? "ok" : "wrong", total, size);
    MPI_Finalize();
    return !is_conserved;
}
