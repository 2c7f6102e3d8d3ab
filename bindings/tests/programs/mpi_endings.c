/* Rank 1 ends the job in the way that the argument names. The others wait for it. */

#define _DEFAULT_SOURCE
#include <mpi.h>
#include <signal.h>

#include "check.h"

int main(int argc, char **argv) {
    int rank;
    if (strcmp(argv[1], "early") == 0) MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (strcmp(argv[1], "kill") == 0) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (rank == 1) {
        printf("last words\n");
        if (strcmp(argv[1], "abort") == 0) MPI_Abort(MPI_COMM_WORLD, 42);
        if (strcmp(argv[1], "fatal") == 0) MPI_Send(&rank, 1, MPI_INT, 9, 0, MPI_COMM_WORLD);
        raise(SIGKILL);
    }
    /* Nobody sends for the first receive. */
    MPI_Request requests[2];
    MPI_Status statuses[2];
    for (int index = 0; index < 2; index++)
        MPI_Irecv(NULL, 0, MPI_INT, index ? 1 : rank ? 0 : 2, 0, MPI_COMM_WORLD, &requests[index]);
    EQUAL(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR != MPI_SUCCESS && statuses[1].MPI_ERROR == MPI_ERR_PROC_ABORTED);
    EQUAL(MPI_Allreduce(MPI_IN_PLACE, &rank, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD),
          MPI_ERR_PROC_ABORTED);
    puts("survived");
    return 0;
}
