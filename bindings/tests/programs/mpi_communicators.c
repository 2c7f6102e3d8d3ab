/* Groups, communicators, topologies, attributes and queries. */

#include "mpi_test.h"

static int members[4];

/* Puts the members' ranks in the world into `members`, with -1 after them, and frees the group. */
static int *list(MPI_Group *group) {
    MPI_Group everyone;
    int size, ranks[] = {0, 1, 2, 3};
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_size(*group, &size);
    memset(members, -1, sizeof members);
    MPI_Group_translate_ranks(*group, size, ranks, everyone, members);
    MPI_Group_free(&everyone);
    MPI_Group_free(group);
    return members;
}

/* As `list`, by asking the members themselves. */
static int *gather(MPI_Comm *comm) {
    memset(members, -1, sizeof members);
    if (*comm == MPI_COMM_NULL) return members;
    MPI_Allgather(&rank, 1, MPI_INT, members, 1, MPI_INT, *comm);
    MPI_Comm_free(comm);
    return members;
}

#define GROUP(call, ...)                                                                           \
    do {                                                                                           \
        call;                                                                                      \
        list(&made);                                                                               \
        INTS(members, __VA_ARGS__);                                                                \
    } while (0)
#define COMM(call, ...)                                                                            \
    do {                                                                                           \
        call;                                                                                      \
        gather(&comm);                                                                             \
        INTS(members, __VA_ARGS__);                                                                \
    } while (0)

static void groups_and_communicators(void) {
    MPI_Group all, some, odd, made;
    MPI_Comm comm;
    int result, is_in = rank != 2;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 3, (int[]){3, 0, 1}, &some);
    MPI_Group_range_incl(all, 1, (int[][3]){{3, 0, -2}}, &odd);
    GROUP(MPI_Group_excl(some, 1, (int[]){1}, &made), 3, 1, -1);
    GROUP(MPI_Group_range_excl(all, 1, (int[][3]){{0, 2, 2}}, &made), 1, 3, -1);
    GROUP(MPI_Group_union(odd, all, &made), 3, 1, 0, 2);
    GROUP(MPI_Group_intersection(all, some, &made), 0, 1, 3, -1);
    GROUP(MPI_Group_difference(some, odd, &made), 0, -1);
    MPI_Group_difference(odd, all, &made);
    MPI_Group_compare(made, MPI_GROUP_EMPTY, &result);
    EQUAL(result, MPI_IDENT);
    MPI_Group_rank(odd, &result);
    EQUAL(result, rank % 2 ? rank == 1 : MPI_UNDEFINED);

    COMM(MPI_Comm_create(WORLD, some, &comm), is_in ? 3 : -1, is_in ? 0 : -1);
    if (rank % 2) COMM(MPI_Comm_create_group(WORLD, odd, 7, &comm), 3, 1, -1);
    COMM(MPI_Comm_split(WORLD, is_in ? 5 : MPI_UNDEFINED, -rank, &comm), is_in ? 3 : -1,
         is_in ? 1 : -1);
    int is_alone = getenv("NEARWIRE_TRANSPORTS") != NULL;
    COMM(MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &comm),
         is_alone ? rank : 3, is_alone ? -1 : 2);

    MPI_Info hint;
    MPI_Info_create(&hint);
    MPI_Info_set(hint, "mpi_hw_resource_type", "mpi_shared_memory");
    COMM(MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, hint, &comm), is_alone ? rank : 0,
         is_alone ? -1 : 1);
    MPI_Info_free(&hint);

    MPI_Comm_split(WORLD, 0, -rank, &comm);
    MPI_Comm_compare(comm, WORLD, &result);
    EQUAL(result, MPI_SIMILAR);
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&result, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &request);
    MPI_Send(&rank, 1, MPI_INT, 3 - after, 0, comm);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, &status);
    CHECK(result == before && status.MPI_SOURCE == 3 - before);
}

static void grids(void) {
    int dims[3] = {0, 0, 0}, periods[2], coords[2], source, destination, found;
    MPI_Dims_create(72, 2, dims);
    INTS(dims, 9, 8);
    dims[0] = 0, dims[1] = 3;
    MPI_Dims_create(60, 3, dims);
    INTS(dims, 5, 3, 4);
    dims[0] = dims[1] = dims[2] = 0;
    MPI_Dims_create(5040, 3, dims);
    INTS(dims, 21, 16, 15);

    MPI_Comm made, grid, comm;
    MPI_Cart_create(WORLD, 2, (int[]){2, 2}, (int[]){0, 1}, 0, &made);
    MPI_Comm_dup(made, &grid);
    MPI_Comm_compare(made, grid, &found);
    EQUAL(found, MPI_CONGRUENT);
    MPI_Topo_test(grid, &found);
    EQUAL(found, MPI_CART);
    MPI_Cartdim_get(grid, &found);
    MPI_Cart_get(grid, found, dims, periods, coords);
    CHECK(dims[1] == 2 && !periods[0] && periods[1] && coords[0] == rank / 2 &&
          coords[1] == rank % 2);
    MPI_Cart_coords(grid, 2, 2, coords);
    INTS(coords, 1, 0);
    MPI_Cart_rank(grid, (int[]){1, -3}, &found);
    EQUAL(found, 3);
    MPI_Cart_shift(grid, 0, 1, &source, &destination);
    CHECK(source == (rank < 2 ? MPI_PROC_NULL : rank - 2) &&
          destination == (rank < 2 ? rank + 2 : MPI_PROC_NULL));
    MPI_Cart_shift(grid, 1, -1, &source, &destination);
    CHECK(source == (rank ^ 1) && destination == source);
    COMM(MPI_Cart_sub(grid, (int[]){1, 0}, &comm), rank % 2, rank % 2 + 2, -1);
    COMM(MPI_Cart_create(WORLD, 1, (int[]){3}, periods, 0, &comm), rank < 3 ? 0 : -1);
    MPI_Cart_map(WORLD, 1, (int[]){3}, periods, &found);
    EQUAL(found, rank < 3 ? rank : MPI_UNDEFINED);
}

static int count_deletion(MPI_Comm comm, int key, void *value, void *deletions) {
    int size;
    MPI_Comm_size(comm, &size);
    *(int *)deletions += key != MPI_KEYVAL_INVALID && value == &rank && size == 4;
    return MPI_SUCCESS;
}

static void attributes_and_queries(void) {
    MPI_Comm first, second;
    MPI_Info info, copy;
    int key, flag, deletions = 0, *value, len = 3, major, minor;
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Info_create(&info);
    MPI_Info_set(info, "hint", "value");
    MPI_Info_dup(info, &copy);
    MPI_Info_delete(info, "hint");
    MPI_Info_get_string(copy, "hint", &len, text, &flag);
    CHECK(flag && len == 6 && strcmp(text, "va") == 0);
    MPI_Info_get_nthkey(copy, 0, text);
    MPI_Info_get(info, text, 9, text + 100, &flag);
    MPI_Info_get_nkeys(copy, &len);
    CHECK(!flag && len == 1 && strcmp(text, "hint") == 0);

    MPI_Comm_dup_with_info(WORLD, info, &first);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, count_deletion, &key, &deletions);
    MPI_Comm_set_attr(first, key, &rank);
    MPI_Comm_set_name(first, "first");
    MPI_Comm_dup(first, &second);
    MPI_Comm_get_attr(second, key, &value, &flag);
    MPI_Comm_get_name(first, text, &len);
    CHECK(flag && value == &rank && strcmp(text, "first") == 0);
    MPI_Comm_delete_attr(first, key);
    MPI_Comm_free_keyval(&key);
    MPI_Comm_free(&first);
    MPI_Comm_free(&second);
    MPI_Info_free(&info);
    MPI_Info_free(&copy);
    EQUAL(deletions, 2);

    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &value, &flag);
    MPI_Sendrecv_replace(&flag, 1, MPI_INT, after, *value, before, *value, WORLD,
                         MPI_STATUS_IGNORE);
    CHECK(flag && *value >= 32767);
    int class, code;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "no convergence");
    MPI_Error_class(code, &major);
    MPI_Error_string(code, text, &len);
    MPI_Attr_get(WORLD, MPI_LASTUSEDCODE, &value, &flag);
    CHECK(major == class && strcmp(text, "no convergence") == 0 && *value >= class);
    MPI_Get_version(&major, &minor);
    CHECK(major == MPI_VERSION && minor == MPI_SUBVERSION);
    MPI_Abi_get_version(&major, &minor);
    CHECK(major == MPI_ABI_VERSION && minor == MPI_ABI_SUBVERSION);
    MPI_Get_processor_name(text, &len);
    CHECK(len > 0 && len == (int)strlen(text));
    double start = MPI_Wtime();
    MPI_Initialized(&major);
    MPI_Finalized(&minor);
    CHECK(major && !minor && MPI_Wtime() >= start && MPI_Wtick() > 0 && MPI_Wtick() < 0.1);
    MPI_Get_library_version(text, &len);
    printf("%.8s\n", text);
}

/* As a profiler would. */
static int barriers;

int MPI_Barrier(MPI_Comm comm) {
    barriers++;
    return PMPI_Barrier(comm);
}

static void profiling(void) { EQUAL(barriers, 3); }

PARTS(groups_and_communicators, grids, attributes_and_queries, profiling)
