/* Collectives: in place and not, with gaps, and with each kind of operator. */

#include <complex.h>
#include <stdbool.h>
#include <stddef.h>

#include "mpi_test.h"

static const int counts[] = {1, 0, 2, 1}, displs[] = {4, 9, 1, 0};
static int all[16];

static void reset(void) { memset(all, -1, sizeof all); }

static void broadcast_gather_scatter(void) {
    static int original[1 << 17] = {5, 6, 7}, copy[1 << 18];
    MPI_Datatype gapped = every_other(1);
    MPI_Bcast(rank == 2 ? original : copy, 1 << 17, rank % 2 ? gapped : MPI_INT, 2, WORLD);
    if (rank != 2) EQUAL(copy[2], rank % 2 ? 6 : 7);

    for (int in_place = 0; in_place < 2; in_place++) {
        int own[2] = {rank, rank}, here = in_place && rank == 2;
        reset();
        all[4] = here ? 2 : -1;
        MPI_Gather(here ? MPI_IN_PLACE : own, 1, MPI_INT, all, 1, gapped, 2, WORLD);
        if (rank == 2) INTS(all, 0, -1, 1, -1, 2, -1, 3, -1);
        own[0] = -1;
        MPI_Scatter(all, 1, gapped, here ? MPI_IN_PLACE : own, 1, MPI_INT, 2, WORLD);
        EQUAL(own[0], here ? -1 : rank);

        reset();
        own[0] = rank;
        if (here) all[1] = all[2] = 2;
        MPI_Gatherv(here ? MPI_IN_PLACE : own, counts[rank], MPI_INT, all, counts, displs, MPI_INT,
                    2, WORLD);
        if (rank == 2) INTS(all, 3, 2, 2, -1, 0, -1);
        own[0] = own[1] = -1;
        MPI_Scatterv(all, counts, displs, MPI_INT, here ? MPI_IN_PLACE : own, counts[rank], MPI_INT,
                     2, WORLD);
        INTS(own, here || rank == 1 ? -1 : rank, rank == 2 && !here ? 2 : -1);
    }
    MPI_Type_free(&gapped);
}

static void all_to_all(void) {
    MPI_Datatype gapped = every_other(1);
    for (int in_place = 0; in_place < 2; in_place++) {
        int own[4] = {rank, rank};
        const void *source = in_place ? MPI_IN_PLACE : own;
        reset();
        if (in_place) all[rank] = rank;
        MPI_Allgather(source, 1, MPI_INT, all, 1, MPI_INT, WORLD);
        INTS(all, 0, 1, 2, 3, -1);
        reset();
        if (in_place) memcpy(all + displs[rank], own, counts[rank] * sizeof(int));
        MPI_Allgatherv(source, counts[rank], MPI_INT, all, counts, displs, MPI_INT, WORLD);
        INTS(all, 3, 2, 2, -1, 0, -1);

        int ones[] = {1, 1, 1, 1}, plain[] = {0, 1, 2, 3}, bytes[] = {0, 4, 8, 12},
            spaced[] = {0, 8, 16, 24};
        MPI_Datatype ints[] = {MPI_INT, MPI_INT, MPI_INT, MPI_INT},
                     mixed[] = {MPI_INT, gapped, MPI_INT, gapped};
        for (int form = 0; form < 3; form++) {
            reset();
            for (int to = 0; to < 4; to++)
                own[to] = 10 * rank + to, all[2 * to] = in_place ? own[to] : -1;
            if (form == 0) MPI_Alltoall(source, 1, MPI_INT, all, 1, gapped, WORLD);
            if (form == 1)
                MPI_Alltoallv(source, ones, plain, MPI_INT, all, ones, plain, gapped, WORLD);
            if (form == 2)
                MPI_Alltoallw(source, ones, bytes, ints, all, ones, spaced, mixed, WORLD);
            INTS(all, rank, -1, 10 + rank, -1, 20 + rank, -1, 30 + rank, -1);
        }
    }
    MPI_Type_free(&gapped);
}

#define REDUCES(type, datatype, op, own, expected)                                                 \
    do {                                                                                           \
        type data[2] = {own, own}, result[2];                                                      \
        MPI_Allreduce(data, result, 2, datatype, op, WORLD);                                       \
        CHECK(result[0] == (expected) && result[1] == (expected));                                 \
    } while (0)
#define NUMBER(type, datatype)                                                                     \
    REDUCES(type, datatype, MPI_SUM, rank + 1, 10);                                                \
    REDUCES(type, datatype, MPI_PROD, rank + 1, 24);                                               \
    REDUCES(type, datatype, MPI_MAX, rank + 1, 4);                                                 \
    REDUCES(type, datatype, MPI_MIN, (type)(rank - 1), (type)-1 < (type)1 ? (type)-1 : 0)
#define LOCATES(type, datatype)                                                                    \
    do {                                                                                           \
        struct {                                                                                   \
            type value;                                                                            \
            int index;                                                                             \
        } pairs[2] = {{rank / 2, rank}, {-rank, rank}}, least[2];                                  \
        MPI_Allreduce(pairs, least, 2, datatype, MPI_MINLOC, WORLD);                               \
        MPI_Allreduce(MPI_IN_PLACE, pairs, 2, datatype, MPI_MAXLOC, WORLD);                        \
        CHECK(least[0].index == 0 && least[1].index == 3 && least[1].value == -3);                 \
        CHECK(pairs[0].index == 2 && pairs[1].index == 0);                                         \
    } while (0)

static void predefined_operators(void) {
    NUMBER(signed char, MPI_SIGNED_CHAR);
    NUMBER(short, MPI_SHORT);
    NUMBER(int, MPI_INT);
    NUMBER(long, MPI_LONG);
    NUMBER(long long, MPI_LONG_LONG);
    NUMBER(unsigned char, MPI_UNSIGNED_CHAR);
    NUMBER(unsigned short, MPI_UNSIGNED_SHORT);
    NUMBER(unsigned, MPI_UNSIGNED);
    NUMBER(unsigned long, MPI_UNSIGNED_LONG);
    NUMBER(int16_t, MPI_INT16_T);
    NUMBER(uint64_t, MPI_UINT64_T);
    NUMBER(MPI_Aint, MPI_AINT);
    NUMBER(float, MPI_FLOAT);
    NUMBER(double, MPI_DOUBLE);
    NUMBER(long double, MPI_LONG_DOUBLE);
    REDUCES(long double, MPI_LONG_DOUBLE, MPI_SUM, rank ? 0x1p-60L : 1, 1 + 0x3p-60L);
    REDUCES(float complex, MPI_C_FLOAT_COMPLEX, MPI_SUM, rank + I, 6 + 4 * I);
    REDUCES(double complex, MPI_C_DOUBLE_COMPLEX, MPI_PROD, rank + I, -10);
    REDUCES(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, MPI_PROD, rank + I, -10);
    REDUCES(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, MPI_SUM, rank + I, 6 + 4 * I);
    REDUCES(bool, MPI_C_BOOL, MPI_LAND, rank, false);
    REDUCES(int, MPI_INT, MPI_LOR, rank, 1);
    REDUCES(int, MPI_INT, MPI_LXOR, rank, 1);
    REDUCES(int, MPI_INT, MPI_BAND, rank + 4, 4);
    REDUCES(int, MPI_INT, MPI_BOR, rank, 3);
    REDUCES(unsigned char, MPI_BYTE, MPI_BXOR, rank + 1, 4);
    LOCATES(short, MPI_SHORT_INT);
    LOCATES(int, MPI_2INT);
    LOCATES(long, MPI_LONG_INT);
    LOCATES(float, MPI_FLOAT_INT);
    LOCATES(double, MPI_DOUBLE_INT);
    LOCATES(long double, MPI_LONG_DOUBLE_INT);
}

/* A number and ten to the count of its digits, with a gap between. */
struct digits {
    int value;
    char gap;
    long scale;
};

static void concatenate(void *lower, void *higher, int *len, MPI_Datatype *type) {
    int size;
    MPI_Type_size(*type, &size);
    EQUAL(size, sizeof(int) + sizeof(long));
    for (struct digits *a = lower, *b = higher; a < (struct digits *)lower + *len; a++, b++)
        b->value += a->value * b->scale, b->scale *= a->scale;
}

static void user_operators(void) {
    enum { MANY = 4 * 5000 };
    static struct digits data[MANY], result[MANY];
    MPI_Aint offsets[] = {offsetof(struct digits, value), offsetof(struct digits, scale)};
    MPI_Datatype fields, type;
    MPI_Type_create_struct(2, (int[]){1, 1}, offsets, (MPI_Datatype[]){MPI_INT, MPI_LONG}, &fields);
    MPI_Type_create_resized(fields, 0, sizeof *data, &type);
    MPI_Type_commit(&type);
    MPI_Op op;
    MPI_Op_create(concatenate, 0, &op);
    int prefixes[] = {0, 1, 12, 123, 1234}, parts[] = {MANY / 2, 0, MANY / 4, MANY / 4}, commutes;
    MPI_Op_commutative(op, &commutes);
    CHECK(!commutes);
    for (int form = 0; form < 12; form++) {
        int in_place = form % 2, expected = 1234, count = MANY;
        for (int index = 0; index < MANY; index++) {
            data[index] = (struct digits){.value = rank + 1, .scale = 10};
            result[index] = in_place ? data[index] : (struct digits){0};
            result[index].gap = 'x';
        }
        const void *source = in_place ? MPI_IN_PLACE : data;
        switch (form / 2) {
        case 0: MPI_Allreduce(source, result, MANY, type, op, WORLD); break;
        case 1:
            MPI_Reduce(rank == 1 ? source : data, result, MANY, type, op, 1, WORLD),
                count *= rank == 1;
            break;
        case 2:
            MPI_Scan(source, result, MANY, type, op, WORLD), expected = prefixes[rank + 1];
            break;
        case 3:
            MPI_Exscan(source, result, MANY, type, op, WORLD), expected = prefixes[rank],
                                                               count *= rank > 0;
            break;
        case 4: MPI_Reduce_scatter_block(source, result, count = MANY / 4, type, op, WORLD); break;
        case 5:
            MPI_Reduce_scatter(source, result, parts, type, op, WORLD), count = parts[rank];
            break;
        }
        for (int index = 0; index < count; index++)
            CHECK(result[index].value == expected && result[index].gap == 'x');
    }
    result[0] = (struct digits){.value = 7, .scale = 10};
    MPI_Reduce_local(data, result, 1, type, op);
    EQUAL(result[0].value, 10 * rank + 17);
    MPI_Op_free(&op);
    MPI_Type_free(&type);
    MPI_Type_free(&fields);
}

PARTS(broadcast_gather_scatter, all_to_all, predefined_operators, user_operators)
