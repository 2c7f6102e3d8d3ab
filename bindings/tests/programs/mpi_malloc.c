/* What MPI_Init does for the program's own allocations. */

#include <sys/resource.h>

#include "mpi_test.h"

/* glibc would give a step's temporaries back to the system each time. */
static void temporaries_are_reused(void) {
#ifdef __GLIBC__
    struct rusage usage[2];
    for (int step = 0; step < 20; step++) {
        char *volatile blocks[8];
        if (step == 10) getrusage(RUSAGE_SELF, &usage[0]);
        for (int index = 0; index < 8; index++) blocks[index] = memset(malloc(100000), 1, 100000);
        for (int index = 0; index < 8; index++) free(blocks[index]);
    }
    getrusage(RUSAGE_SELF, &usage[1]);
    CHECK(usage[1].ru_minflt - usage[0].ru_minflt < 100);
#endif
}

PARTS(temporaries_are_reused)
