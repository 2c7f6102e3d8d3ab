/* Random nested datatypes, against a list of where each of their ints lies. */

#include "mpi_test.h"

enum { MOST = 4096, ROOM = 1 << 16, INT = sizeof(int) };

/* Offsets and bounds count ints. */
struct model {
    MPI_Datatype type;
    int len, lower, upper, offsets[MOST];
};

static int between(int low, int high) { return low + rand() % (high - low + 1); }

static void append(struct model *to, const struct model *from, int offset, int count) {
    for (int item = 0; item < count; item++) {
        int start = offset + item * (from->upper - from->lower);
        if (to->len == 0 || start + from->lower < to->lower) to->lower = start + from->lower;
        if (to->len == 0 || start + from->upper > to->upper) to->upper = start + from->upper;
        for (int index = 0; index < from->len; index++)
            to->offsets[to->len++] = start + from->offsets[index];
    }
}

static void draw(struct model *model, int depth) {
    *model = (struct model){MPI_INT, 1, 0, 1, {0}};
    if (depth == 0) return;
    struct model old;
    draw(&old, depth - 1);
    int extent = old.upper - old.lower, count = between(1, 3), len = between(1, 3),
        stride = between(-4, 4);
    int lens[3], displs[3], same[3] = {len, len, len}, kind = between(0, 10);
    MPI_Aint bytes[3];
    for (int block = 0; block < 3; block++) {
        lens[block] = between(block == 0, 3), displs[block] = between(-5, 5);
        bytes[block] = displs[block] * INT;
    }
    MPI_Datatype *new = &model->type, olds[] = {old.type, old.type, old.type};
    model->len = 0;
#define BLOCKS(offset, items)                                                                      \
    for (int block = 0; block < count; block++) append(model, &old, offset, items)
    switch (kind) {
    case 0:
        MPI_Type_contiguous(count, old.type, new);
        BLOCKS(block * extent, 1);
        break;
    case 1:
        MPI_Type_vector(count, len, stride, old.type, new);
        BLOCKS(block * stride * extent, len);
        break;
    case 2:
        MPI_Type_create_hvector(count, len, stride * INT, old.type, new);
        BLOCKS(block * stride, len);
        break;
    case 3:
        MPI_Type_indexed(count, lens, displs, old.type, new);
        BLOCKS(displs[block] * extent, lens[block]);
        break;
    case 4:
        MPI_Type_create_hindexed(count, lens, bytes, old.type, new);
        BLOCKS(displs[block], lens[block]);
        break;
    case 5:
        MPI_Type_create_indexed_block(count, len, displs, old.type, new);
        BLOCKS(displs[block] * extent, len);
        break;
    case 6:
        MPI_Type_create_hindexed_block(count, len, bytes, old.type, new);
        BLOCKS(displs[block], len);
        break;
    case 7:
        MPI_Type_create_struct(count, same, bytes, olds, new);
        BLOCKS(displs[block], len);
        break;
    case 8:
        MPI_Type_dup(old.type, new);
        append(model, &old, 0, 1);
        break;
    case 9:
        MPI_Type_create_resized(old.type, stride * INT, len * INT, new);
        append(model, &old, 0, 1);
        model->lower = stride, model->upper = stride + len;
        break;
    default:
        if (stride % 2)
            MPI_Type_create_subarray(2, (int[]){4, 5}, (int[]){count, len}, (int[]){1, 2},
                                     MPI_ORDER_C, old.type, new);
        else
            MPI_Type_create_subarray(2, (int[]){5, 4}, (int[]){len, count}, (int[]){2, 1},
                                     MPI_ORDER_FORTRAN, old.type, new);
        BLOCKS(((block + 1) * 5 + 2) * extent, len);
        model->lower = 0, model->upper = 20 * extent;
    }
    if (old.type != MPI_INT) MPI_Type_free(&old.type);
}

static void random_types(void) {
    static int memory[2 * ROOM], packed[MOST], hits[2 * ROOM];
    static struct model one, row;
    srand(rank + 1);
    for (int round = 0; round < 400; round++) {
        int count = between(1, 3), size, position = 0, elements, overlaps = 0;
        MPI_Aint lower, extent;
        MPI_Status status;
        draw(&one, between(1, 3));
        MPI_Type_commit(&one.type);
        MPI_Type_size(one.type, &size);
        MPI_Type_get_extent(one.type, &lower, &extent);
        CHECK(size == one.len * INT && lower == one.lower * INT &&
              extent == (one.upper - one.lower) * INT);

        row.len = 0;
        append(&row, &one, ROOM, count);
        for (int index = 0; index < 2 * ROOM; index++) memory[index] = index, hits[index] = 0;
        MPI_Pack(memory + ROOM, count, one.type, packed, sizeof packed, &position, WORLD);
        EQUAL(position, row.len * INT);
        for (int index = 0; index < row.len; index++) {
            EQUAL(packed[index], row.offsets[index]);
            overlaps |= hits[row.offsets[index]]++;
        }

        /* A short message fills the start of the type, and nothing else. */
        if (!overlaps) {
            int sent = between(0, row.len), changed = 0;
            memset(memory, 0, sizeof memory);
            MPI_Sendrecv(packed, sent, MPI_INT, 0, 0, memory + ROOM, count, one.type, 0, 0,
                         MPI_COMM_SELF, &status);
            MPI_Get_elements(&status, one.type, &elements);
            CHECK(elements == sent &&
                  count_of(&status, one.type) == (sent % one.len ? MPI_UNDEFINED : sent / one.len));
            for (int index = 0; index < 2 * ROOM; index++) changed += memory[index] != 0;
            for (int index = 0; index < sent; index++)
                EQUAL(memory[row.offsets[index]], row.offsets[index]);
            EQUAL(changed, sent);
        }
        MPI_Type_free(&one.type);
    }
}

static void addresses_and_padding(void) {
    static double real;
    char letter = 'a' + rank, packed[64], name[MPI_MAX_OBJECT_NAME];
    int ones[] = {1, 1}, len, position = 0;
    MPI_Aint addresses[2], lower, extent;
    MPI_Datatype type, kinds[] = {MPI_DOUBLE, MPI_CHAR};
    MPI_Get_address(&real, &addresses[0]);
    MPI_Get_address(&letter, &addresses[1]);
    MPI_Type_create_struct(2, ones, addresses, kinds, &type);
    MPI_Type_commit(&type);
    real = rank;
    MPI_Sendrecv_replace(MPI_BOTTOM, 1, type, after, 0, before, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(real == before && letter == 'a' + before);
    MPI_Pack(MPI_BOTTOM, 1, type, packed, sizeof packed, &position, WORLD);
    letter = 0, position = 0;
    MPI_Unpack(packed, sizeof packed, &position, MPI_BOTTOM, 1, type, WORLD);
    MPI_Pack_size(1, type, WORLD, &len);
    CHECK(letter == 'a' + before && position == 9 && len >= 9);
    MPI_Type_free(&type);

    MPI_Type_create_struct(2, ones, (MPI_Aint[]){0, 8}, kinds, &type);
    MPI_Type_get_extent(type, &lower, &extent);
    EQUAL(extent, 16);
    MPI_Type_get_true_extent(type, &lower, &extent);
    EQUAL(extent, 9);
    MPI_Type_set_name(type, "pair");
    MPI_Type_get_name(type, name, &len);
    CHECK(len == 4 && strcmp(name, "pair") == 0);
    MPI_Type_get_name(MPI_DOUBLE_INT, name, &len);
    CHECK(strcmp(name, "MPI_DOUBLE_INT") == 0 &&
          MPI_Aint_diff(MPI_Aint_add(addresses[0], 3), addresses[0]) == 3);
    MPI_Type_free(&type);
}

/* Its description is small, so it must cost little. */
static void a_huge_type(void) {
    MPI_Datatype row, plane;
    MPI_Count size;
    int small;
    MPI_Type_vector(1 << 28, 1, 2, MPI_CHAR, &row);
    MPI_Type_vector(1 << 28, 1, 2, row, &plane);
    MPI_Type_size(plane, &small);
    MPI_Type_size_x(plane, &size);
    CHECK(small == MPI_UNDEFINED && size == 1LL << 56);
    MPI_Type_free(&row);
    MPI_Type_free(&plane);
}

PARTS(random_types, addresses_and_padding, a_huge_type)
