/* Rank 1 ends the job in the way that the argument names. The others wait in a reduction. */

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
    EQUAL(MPI_Allreduce(MPI_IN_PLACE, &rank, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD), MPI_ERR_PROC_ABORTED);
    puts("survived");
    return 0;
}
