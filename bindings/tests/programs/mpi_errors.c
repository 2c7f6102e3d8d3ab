/* Wrong arguments give the standard's error classes, and touch nothing outside their buffers. */

#define _DEFAULT_SOURCE
#include <limits.h>
#include <sys/mman.h>

#include "mpi_test.h"

#define IGNORE MPI_STATUS_IGNORE

/* Room for `count` ints, right before memory that cannot be touched. */
static int *fenced(int count) {
    size_t room = 1 << 22;
    char *start = mmap(NULL, 2 * room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    OK(mprotect(start + room, room, PROT_NONE));
    return (int *)(start + room) - count;
}

static void wrong_numbers(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int *one = fenced(1), *four = fenced(4), number = 0, displs[] = {0, 1, 2, 3};
    MPI_Request request;
    MPI_Comm comm;
    MPI_Group group;
    MPI_Datatype type;
    void *memory;
    EQUAL(MPI_Send(one, -1, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT);
    EQUAL(MPI_Send(one, 1, MPI_INT, 4, 0, WORLD), MPI_ERR_RANK);
    EQUAL(MPI_Send(one, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK);
    EQUAL(MPI_Send(one, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG);
    EQUAL(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
    EQUAL(MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
    EQUAL(MPI_Bsend(one, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
    EQUAL(MPI_Recv(one, 1, MPI_INT, -7, 0, WORLD, IGNORE), MPI_ERR_RANK);
    EQUAL(MPI_Recv_init(one, 1, MPI_INT, 0, -7, WORLD, &request), MPI_ERR_TAG);
    EQUAL(MPI_Isend(one, 1, MPI_INT, 0, 0, WORLD, NULL), MPI_ERR_ARG);
    EQUAL(MPI_Waitall(-1, &request, IGNORE), MPI_ERR_COUNT);
    EQUAL(MPI_Bcast(one, 1, MPI_INT, 4, WORLD), MPI_ERR_ROOT);
    EQUAL(MPI_Allreduce(one, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, WORLD), MPI_ERR_BUFFER);
    EQUAL(MPI_Allreduce(one, &number, 1, MPI_FLOAT, MPI_BAND, WORLD), MPI_ERR_OP);
    EQUAL(MPI_Allgather(four, 2, MPI_INT, four, 1, MPI_INT, WORLD), MPI_ERR_TRUNCATE);
    EQUAL(MPI_Allgatherv(one, 1, MPI_INT, four, (int[]){1, 1, 1, -1}, displs, MPI_INT, WORLD),
          MPI_ERR_COUNT);
    EQUAL(MPI_Comm_split(WORLD, -2, 0, &comm), MPI_ERR_ARG);
    EQUAL(MPI_Comm_rank(WORLD, NULL), MPI_ERR_ARG);
    EQUAL(MPI_Cart_create(WORLD, 1, (int[]){5}, displs, 0, &comm), MPI_ERR_ARG);
    EQUAL(MPI_Cart_create(WORLD, -1, displs, displs, 0, &comm), MPI_ERR_DIMS);
    EQUAL(MPI_Cart_coords(WORLD, 0, 1, one), MPI_ERR_TOPOLOGY);
    EQUAL(MPI_Dims_create(7, 2, (int[]){2, 0}), MPI_ERR_DIMS);
    OK(MPI_Cart_create(WORLD, 2, (int[]){2, 2}, displs, 0, &comm));
    EQUAL(MPI_Cart_coords(comm, 0, 1, one), MPI_ERR_ARG);
    OK(MPI_Comm_group(WORLD, &group));
    EQUAL(MPI_Group_incl(group, 2, (int[]){1, 1}, &group), MPI_ERR_RANK);
    EQUAL(MPI_Group_range_incl(group, 1, (int[][3]){{0, INT_MAX, 1}}, &group), MPI_ERR_RANK);
    EQUAL(MPI_Comm_create(MPI_COMM_SELF, MPI_GROUP_EMPTY, &comm), MPI_SUCCESS);
    EQUAL(MPI_Pack(four, 2, MPI_INT, one, sizeof(int), &number, WORLD), MPI_ERR_TRUNCATE);
    EQUAL(MPI_Unpack(one, sizeof(int), &number, four, 2, MPI_INT, WORLD), MPI_ERR_TRUNCATE);
    EQUAL(MPI_Type_vector(-1, 1, 1, MPI_INT, &type), MPI_ERR_COUNT);
    EQUAL(MPI_Type_vector(INT_MAX, INT_MAX, INT_MAX, MPI_DOUBLE, &type), MPI_ERR_COUNT);
    EQUAL(MPI_Alloc_mem((MPI_Aint)1 << 60, MPI_INFO_NULL, &memory), MPI_ERR_NO_MEM);
    EQUAL(MPI_Free_mem(one), MPI_ERR_BASE);
    EQUAL(MPI_Comm_set_attr(WORLD, MPI_TAG_UB, one), MPI_ERR_KEYVAL);
    EQUAL(MPI_Init(NULL, NULL), MPI_ERR_OTHER);
    int code = MPI_Type_dup(MPI_INT, &type);
    for (int depth = 0; depth < 2000 && code == MPI_SUCCESS; depth++)
        code = MPI_Type_vector(1, 1, 1, type, &type);
    EQUAL(code, MPI_ERR_TYPE);
}

static void wrong_handles(void) {
    int number = 0;
    MPI_Comm comm, stale_comm;
    MPI_Datatype type, stale_type;
    MPI_Request request, stale_request;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_contiguous(1, MPI_INT, &type);
    EQUAL(MPI_Send(&number, 1, type, 0, 0, WORLD), MPI_ERR_TYPE);
    MPI_Irecv(&number, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    EQUAL(MPI_Start(&request), MPI_ERR_REQUEST);
    EQUAL(MPI_Barrier((MPI_Comm)type), MPI_ERR_COMM);
    stale_comm = comm, stale_type = type, stale_request = request;
    MPI_Comm_free(&comm), MPI_Type_free(&type), MPI_Wait(&request, IGNORE);
    /* These take the places of the freed ones. */
    MPI_Comm_dup(WORLD, &comm), MPI_Type_dup(MPI_INT, &type);
    MPI_Irecv(&number, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    EQUAL(MPI_Barrier(stale_comm), MPI_ERR_COMM);
    EQUAL(MPI_Type_size(stale_type, &number), MPI_ERR_TYPE);
    EQUAL(MPI_Waitall(2, (MPI_Request[]){request, stale_request}, IGNORE), MPI_ERR_REQUEST);
    OK(MPI_Wait(&request, IGNORE));

    void *wild[] = {NULL, &number, (void *)-1, (void *)0x2ff};
    for (int index = 0; index < COUNT(wild); index++) {
        request = wild[index];
        EQUAL(MPI_Comm_size(wild[index], &number), MPI_ERR_COMM);
        EQUAL(MPI_Send(&number, 1, wild[index], 0, 0, WORLD), MPI_ERR_TYPE);
        EQUAL(MPI_Scan(MPI_IN_PLACE, &number, 1, MPI_INT, wild[index], WORLD), MPI_ERR_OP);
        EQUAL(MPI_Group_size(wild[index], &number), MPI_ERR_GROUP);
        EQUAL(MPI_Test(&request, &number, IGNORE), MPI_ERR_REQUEST);
        EQUAL(MPI_Info_set(wild[index], "a", "b"), MPI_ERR_INFO);
        EQUAL(MPI_Comm_set_errhandler(WORLD, wild[index]), MPI_ERR_ERRHANDLER);
    }
    EQUAL(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM);
    EQUAL(MPI_Comm_free(&(MPI_Comm){WORLD}), MPI_ERR_COMM);
    EQUAL(MPI_Type_free(&(MPI_Datatype){MPI_INT}), MPI_ERR_TYPE);
    EQUAL(MPI_Op_free(&(MPI_Op){MPI_SUM}), MPI_ERR_OP);
}

static void short_receives_consume_their_message(void) {
    static int outgoing[500000];
    for (int index = 0; index < COUNT(outgoing); index++) outgoing[index] = index;
    MPI_Datatype gapped = every_other(1);
    int counts[] = {2, 1000, 10000, 500000};
    for (int form = 0; form < 8 * COUNT(counts); form++) {
        int count = counts[form / 8], room = count - 1, stride = 1 + form % 2, code, flag;
        int *buffer = fenced((room - 1) * stride + 1);
        MPI_Datatype type = form % 2 ? gapped : MPI_INT;
        MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
        MPI_Status statuses[2];
        MPI_Message message;
        if (form / 2 % 4 < 3) MPI_Isend(outgoing, count, MPI_INT, after, form, WORLD, &requests[1]);
        switch (form / 2 % 4) {
        case 0: code = MPI_Recv(buffer, room, type, before, form, WORLD, statuses); break;
        case 1:
            MPI_Irecv(buffer, room, type, before, form, WORLD, &requests[0]);
            EQUAL(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
            EQUAL(statuses[1].MPI_ERROR,
                  requests[1] == MPI_REQUEST_NULL ? MPI_SUCCESS : MPI_ERR_PENDING);
            code = statuses[0].MPI_ERROR;
            break;
        case 2:
            MPI_Mprobe(before, form, WORLD, &message, IGNORE);
            code = MPI_Mrecv(buffer, room, type, &message, statuses);
            break;
        default:
            code = MPI_Sendrecv(outgoing, count, MPI_INT, after, form, buffer, room, type, before,
                                form, WORLD, statuses);
        }
        CHECK(code == MPI_ERR_TRUNCATE && statuses[0].MPI_SOURCE == before &&
              statuses[0].MPI_TAG == form);
        EQUAL(buffer[(room - 1) * stride], room - 1);
        OK(MPI_Wait(&requests[1], IGNORE));
        MPI_Iprobe(before, form, WORLD, &flag, IGNORE);
        CHECK(!flag);
    }
}

static void short_buffers_in_collectives(void) {
    for (int count = 2; count < 200000; count *= 300) {
        for (int form = 0; form < 4; form++) {
            int own = rank == 1 ? count - 1 : count, *part = fenced(own), *all = fenced(4 * own),
                code;
            MPI_Comm comm;
            MPI_Comm_dup(WORLD, &comm);
            switch (form) {
            case 0: code = MPI_Bcast(part, own, MPI_INT, 0, comm); break;
            case 1: code = MPI_Gather(part, own, MPI_INT, all, own, MPI_INT, 1, comm); break;
            case 2: code = MPI_Scatter(all, own, MPI_INT, part, own, MPI_INT, 0, comm); break;
            default: code = MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, all, own, MPI_INT, comm);
            }
            if (rank == 1 && form < 3) EQUAL(code, MPI_ERR_TRUNCATE);
            if (form == 3) CHECK(code != MPI_SUCCESS);
            MPI_Comm_free(&comm);
        }
    }
}

static void small_mistakes_leave_no_message_for_the_next_call(void) {
    int own[] = {rank, -1}, *all = fenced(4);
    EQUAL(MPI_Gather(own, rank ? 1 : 2, MPI_INT, all, 1, MPI_INT, 0, WORLD),
          rank ? MPI_SUCCESS : MPI_ERR_TRUNCATE);
    EQUAL(MPI_Scatter(all, 1, MPI_INT, own, rank ? 1 : 0, MPI_INT, 0, WORLD),
          rank ? MPI_SUCCESS : MPI_ERR_TRUNCATE);
    EQUAL(MPI_Allgather(own, rank ? 1 : 2, MPI_INT, all, 1, MPI_INT, WORLD),
          rank ? MPI_ERR_OTHER : MPI_ERR_TRUNCATE);
    EQUAL(MPI_Bcast(own, rank == 3 ? 1 : 2, MPI_INT, 0, WORLD),
          rank == 3 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    own[0] = 10 + rank;
    OK(MPI_Allgather(own, 1, MPI_INT, all, 1, MPI_INT, WORLD));
    INTS(all, 10, 11, 12, 13);
}

static void a_send_is_never_cancelled(void) {
    MPI_Request request;
    MPI_Status status;
    int got, flag;
    MPI_Issend(&rank, 1, MPI_INT, after, 0, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Recv(&got, 1, MPI_INT, before, 0, WORLD, IGNORE);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(!flag && got == before);
}

/* It leaves the world unfit for collectives, which must not keep MPI_Finalize from its work. */
static void different_calls(void) {
    int number = 0, code = rank ? MPI_Barrier(WORLD)
                                : MPI_Allreduce(MPI_IN_PLACE, &number, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(code != MPI_SUCCESS && MPI_Barrier(WORLD) != MPI_SUCCESS);
}

struct record {
    char before[5000];
    int key;
    char after[5000];
};

static void keep_least(void *lower, void *higher, int *len, MPI_Datatype *type) {
    for (int index = 0; index < *len && type; index++) {
        struct record *a = (struct record *)lower + index, *b = (struct record *)higher + index;
        if (a->key < b->key) *b = *a;
    }
}

static void an_operator_may_assign_more_than_its_datatype_has(void) {
    static struct record records[20];
    MPI_Datatype key, type;
    MPI_Op op;
    MPI_Type_create_hindexed_block(1, 1, (MPI_Aint[]){offsetof(struct record, key)}, MPI_INT, &key);
    MPI_Type_create_resized(key, 0, sizeof *records, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(keep_least, 1, &op);
    for (int index = 0; index < COUNT(records); index++) records[index].key = rank + index;
    OK(MPI_Allreduce(MPI_IN_PLACE, records, COUNT(records), type, op, WORLD));
    EQUAL(records[19].key, 19);
}

static void a_root_may_send_from_read_only_memory(void) {
    int count = 1 << 20, *buffer = fenced(count);
    buffer[count - 1] = rank;
    if (rank == 2) OK(mprotect(buffer, count * sizeof(int), PROT_READ));
    OK(MPI_Bcast(buffer, count, MPI_INT, 2, WORLD));
    EQUAL(buffer[count - 1], 2);
    OK(MPI_Scatter(buffer, 9, MPI_INT, rank == 2 ? MPI_IN_PLACE : buffer, 9, MPI_INT, 2, WORLD));
}

static MPI_Comm blamed;
static char text[MPI_MAX_ERROR_STRING];

static void remember(MPI_Comm *comm, int *code, ...) {
    int len;
    blamed = *comm;
    MPI_Error_string(*code, text, &len);
}

static void handlers(void) {
    MPI_Errhandler handler;
    MPI_Comm parent, child;
    MPI_Request request;
    int class;
    MPI_Comm_create_errhandler(remember, &handler);
    MPI_Comm_dup(WORLD, &parent);
    MPI_Comm_set_errhandler(parent, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
    MPI_Comm_split(parent, 0, 0, &child);
    MPI_Error_class(MPI_Send(&rank, 1, MPI_INT, 9, 0, child), &class);
    CHECK(class == MPI_ERR_RANK && blamed == child && strstr(text, "MPI_Send: there is no rank 9"));
    MPI_Send(&rank, 1, MPI_INT, rank, 0, parent);
    MPI_Irecv(NULL, 0, MPI_INT, rank, 0, parent, &request);
    CHECK(MPI_Wait(&request, IGNORE) == MPI_ERR_TRUNCATE && blamed == parent);
    CHECK(MPI_Error_class(12345, &class) == MPI_ERR_ARG && blamed == MPI_COMM_SELF);
    OK(MPI_Comm_call_errhandler(child, MPI_ERR_TAG));
    CHECK(blamed == child && strstr(text, "MPI_ERR_TAG"));
    MPI_Comm_get_errhandler(WORLD, &handler);
    CHECK(handler == MPI_ERRORS_RETURN);
}

PARTS(wrong_numbers, wrong_handles, short_receives_consume_their_message,
      short_buffers_in_collectives, small_mistakes_leave_no_message_for_the_next_call,
      a_send_is_never_cancelled, an_operator_may_assign_more_than_its_datatype_has,
      a_root_may_send_from_read_only_memory, handlers, different_calls)
