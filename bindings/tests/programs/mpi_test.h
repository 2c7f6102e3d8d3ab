/* The frame of an MPI test: it runs each of `PARTS` on four ranks. */

#include <mpi.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

static int rank, before, after;

#define PARTS(...)                                                                                 \
    int main(void) {                                                                               \
        int provided;                                                                              \
        MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided);                             \
        EQUAL(provided, MPI_THREAD_SERIALIZED);                                                    \
        MPI_Comm_rank(WORLD, &rank);                                                               \
        before = (rank + 3) % 4, after = (rank + 1) % 4;                                           \
        void (*parts[])(void) = {__VA_ARGS__};                                                     \
        for (int index = 0; index < COUNT(parts); index++) {                                       \
            parts[index]();                                                                        \
            MPI_Barrier(WORLD);                                                                    \
        }                                                                                          \
        MPI_Finalize();                                                                            \
        puts("passed");                                                                            \
        return 0;                                                                                  \
    }

static inline int count_of(const MPI_Status *status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

/* `count` ints, with a gap of one after each. */
static inline MPI_Datatype every_other(int count) {
    MPI_Datatype row, type;
    MPI_Type_vector(count, 1, 2, MPI_INT, &row);
    MPI_Type_create_resized(row, 0, 2 * count * sizeof(int), &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&row);
    return type;
}
