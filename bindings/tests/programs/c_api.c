/* Every call of the C API, on three ranks. It compiles as C99 and as C++. */

#include <math.h>
#include <nearwire.h>
#include <pthread.h>
#include <unistd.h>

#include "check.h"

#define FAILS(call, code, words)                                                                   \
    do {                                                                                           \
        EQUAL(call, code);                                                                         \
        CHECK(strstr(nw_last_error(), words));                                                     \
    } while (0)

static nw_group *world;
static nw_channel *left, *right, *any;
static int rank, before, after;
static char large[3][1 << 20];

static void blocking_calls(void) {
    int number = rank, got[2] = {-1, -1};
    nw_status status;
    OK(nw_send(right, 1, &number, sizeof number));
    OK(nw_try_send(right, 2, NULL, 0));
    OK(nw_probe(any, NW_ANY_TAG, NW_FOREVER, &status));
    CHECK(status.source == before && status.tag == 1 && status.len == sizeof number);
    FAILS(nw_recv(left, 1, got, 1, NULL), NW_ERR_TOO_LONG, "has 4 bytes");
    OK(nw_recv(left, 1, got, sizeof got, &status));
    INTS(got, before, -1);
    OK(nw_recv_timeout(any, 2, NULL, 0, 100, NULL));
    FAILS(nw_recv_timeout(left, 3, got, sizeof got, -1e-3, NULL), NW_ERR_TIMEOUT, "timed out");
    EQUAL(nw_ssend(right, 4, got, sizeof got, 0.01), NW_ERR_TIMEOUT);
    EQUAL(nw_send_timeout(right, 4, large[0], sizeof large[0], 0.01), NW_ERR_TIMEOUT);
    EQUAL(nw_sendrecv(right, 5, NULL, 0, left, 6, NULL, 0, 0.01, NULL), NW_ERR_ONLY_SENT);
    OK(nw_recv(left, 5, NULL, 0, NULL));
    memset(large[0], rank, sizeof large[0]);
    OK(nw_sendrecv(right, 7, large[0], 1 << 20, any, 7, large[1], 1 << 20, NW_FOREVER, &status));
    CHECK(status.source == before && large[1][(1 << 20) - 1] == before);
}

static void requests(void) {
    nw_request *pending[3] = {NULL, NULL, NULL};
    nw_status status, statuses[3];
    size_t position;
    int is_done, unused;
    OK(nw_irecv(left, 9, &unused, sizeof unused, &pending[1]));
    OK(nw_irecv(left, 8, large[2], sizeof large[2], &pending[2]));
    EQUAL(nw_wait_any(pending, 2, 0, &position, NULL), NW_ERR_TIMEOUT);
    OK(nw_test(&pending[1], &is_done, NULL));
    CHECK(position == 2 && !is_done && pending[1]);
    OK(nw_isend(right, 8, large[0], 500000, &pending[0]));
    OK(nw_wait(&pending[0], NULL));
    OK(nw_wait_any(pending, 3, NW_FOREVER, &position, &status));
    CHECK(position == 2 && !pending[2] && status.len == 500000 && large[2][499999] == before);
    EQUAL(nw_cancel(&pending[1], NULL), NW_ERR_CANCELLED);
    FAILS(nw_wait_any(pending, 3, 0, &position, NULL), NW_ERR_ARGUMENT, "none that is under way");

    OK(nw_irecv(any, 10, &unused, sizeof unused, &pending[0]));
    OK(nw_isend(right, 10, &rank, sizeof rank, &pending[2]));
    OK(nw_wait_all(pending, 3, statuses));
    CHECK(unused == before && statuses[0].source == before && statuses[2].source == after);
    OK(nw_send(right, 11, &rank, sizeof rank));
    OK(nw_irecv(left, 12, &unused, 1, &pending[0]));
    OK(nw_irecv(left, 11, &unused, 1, &pending[2]));
    EQUAL(nw_wait_all(pending, 3, NULL), NW_ERR_TOO_LONG);
    CHECK(pending[0] && !pending[2]);
    EQUAL(nw_cancel(&pending[0], NULL), NW_ERR_CANCELLED);

    /* A short send is complete from the start. */
    for (int form = 0; form < 3; form++) {
        OK(nw_isend(right, 2147483647, &rank, sizeof rank, &pending[1]));
        if (form == 0) OK(nw_wait_any(pending, 3, NW_FOREVER, &position, &status));
        if (form == 1) OK(nw_test(&pending[1], &is_done, &status));
        if (form == 2) OK(nw_cancel(&pending[1], &status));
        CHECK(!pending[1] && status.source == after && status.tag == 2147483647);
        CHECK(position == 1 && status.len == sizeof rank);
        OK(nw_recv(left, 2147483647, &unused, sizeof unused, NULL));
    }
}

static void shared_memory(void) {
    size_t lengths[] = {0, 8, 5000, 1 << 20};
    for (int index = 0; index < COUNT(lengths); index++) {
        size_t len = lengths[index];
        nw_loan *loan;
        nw_message *message;
        nw_status status;
        void *room;
        const void *data;
        OK(nw_loan_new(right, len + 3, &loan, &room));
        memset(room, rank, len);
        FAILS(nw_loan_send(&loan, 20, len + 4, 0), NW_ERR_ARGUMENT, "`len`");
        OK(nw_loan_send(&loan, 20, len, NW_FOREVER));
        OK(nw_recv_in_place(left, 20, NW_FOREVER, &message, &data, &status));
        CHECK(!loan && status.len == len && (size_t)data % 32 == 0);
        CHECK(len == 0 || memcmp(data, large[1], len) == 0);
        OK(nw_message_free(&message));
        OK(nw_loan_new(right, len, &loan, &room));
        OK(nw_loan_free(&loan));
    }
    nw_buffer *buffer;
    void *field;
    OK(nw_alloc(any, 1 << 20, &buffer, &field));
    OK(nw_sendrecv(right, 21, field, 1 << 20, left, 21, large[2], 1 << 20, NW_FOREVER, NULL));
    CHECK(large[2][499999] == 0);
    OK(nw_buffer_free(&buffer));
    EQUAL(nw_alloc(any, (size_t)1 << 60, &buffer, &field), NW_ERR_LIMIT);
    CHECK(!buffer);
}

static void movements(void) {
    int own[3] = {rank, rank, rank}, all[6] = {0}, one = rank;
    size_t lens[] = {1 * sizeof(int), 2 * sizeof(int), 3 * sizeof(int)};
    OK(nw_broadcast(world, 2, &one, sizeof one));
    EQUAL(one, 2);
    OK(nw_gather(world, 1, own, sizeof(int), rank == 1 ? all : NULL));
    OK(nw_scatter(world, 1, rank == 1 ? all : NULL, &one, sizeof one));
    EQUAL(one, rank);
    OK(nw_gatherv(world, 0, own, lens[rank], all, rank == 0 ? lens : NULL));
    if (rank == 0) INTS(all, 0, 1, 1, 2, 2, 2);
    own[rank] = -1;
    OK(nw_scatterv(world, 0, all, lens, own, lens[rank]));
    INTS(own, rank, rank, rank);
    OK(nw_allgather(world, own, 2 * sizeof(int), all));
    INTS(all, 0, 0, 1, 1, 2, 2);
    OK(nw_allgatherv(world, own, lens[rank], all, lens));
    INTS(all, 0, 1, 1, 2, 2, 2);
    int outgoing[6] = {rank, 10 + rank, 20 + rank, 30 + rank, 40 + rank, 50 + rank}, incoming[9];
    OK(nw_alltoall(world, outgoing, incoming, sizeof(int)));
    INTS(incoming, 10 * rank, 10 * rank + 1, 10 * rank + 2);
    size_t mine[] = {lens[rank], lens[rank], lens[rank]};
    OK(nw_alltoallv(world, outgoing, lens, incoming, mine));
    if (rank == 1) INTS(incoming, 10, 20, 11, 21, 12, 22);
}

static void append_digit(const void *lower, void *higher, size_t count, void *base) {
    for (size_t index = 0; index < count; index++) {
        int *digits = (int *)higher + index, scale = *(int *)base;
        while (scale <= *digits) scale *= *(int *)base;
        *digits += ((const int *)lower)[index] * scale;
    }
}

static void reductions(void) {
    int own = rank + 5, result = -1, base = 10, append;
    int ops[] = {NW_SUM, NW_PRODUCT, NW_MIN,     NW_MAX,    NW_AND,
                 NW_OR,  NW_XOR,     NW_BIT_AND, NW_BIT_OR, NW_BIT_XOR};
    int results[] = {18, 210, 5, 7, 1, 1, 1, 4, 7, 4};
    for (int index = 0; index < COUNT(ops); index++) {
        OK(nw_allreduce(world, &own, &result, 1, NW_INT32, ops[index]));
        EQUAL(result, results[index]);
    }
#define LEAST(type, code, expected)                                                                \
    do {                                                                                           \
        type items[2] = {(type)(rank - 1), 9};                                                     \
        OK(nw_allreduce(world, items, items, 2, code, NW_MIN));                                    \
        CHECK(items[0] == expected && items[1] == 9);                                              \
    } while (0)
    LEAST(int8_t, NW_INT8, -1);
    LEAST(int16_t, NW_INT16, -1);
    LEAST(int64_t, NW_INT64, -1);
    LEAST(uint8_t, NW_UINT8, 0);
    LEAST(uint16_t, NW_UINT16, 0);
    LEAST(uint32_t, NW_UINT32, 0);
    LEAST(uint64_t, NW_UINT64, 0);
    LEAST(float, NW_FLOAT, -1);
    LEAST(double, NW_DOUBLE, -1);
    struct {
        double value;
        int64_t index;
    } real = {-fabs(rank - 1.0), rank};
    struct {
        int64_t value, index;
    } whole = {rank / 2, rank};
    OK(nw_allreduce(world, &real, &real, 1, NW_DOUBLE_INDEXED, NW_MAXLOC));
    OK(nw_allreduce(world, &whole, &whole, 1, NW_INT64_INDEXED, NW_MINLOC));
    CHECK(real.index == 1 && whole.index == 0);

    OK(nw_op_new(append_digit, &base, sizeof(int), 0, &append));
    OK(nw_reduce(world, 1, &own, rank == 1 ? &result : NULL, 1, NW_CUSTOM, append));
    if (rank == 1) EQUAL(result, 567);
    result = -1;
    OK(nw_exclusive_scan(world, &own, &result, 1, NW_CUSTOM, append));
    OK(nw_scan(world, &own, 1, NW_CUSTOM, append));
    int exclusive[] = {-1, 5, 56}, inclusive[] = {5, 56, 567};
    CHECK(result == exclusive[rank] && own == inclusive[rank]);
    int data[] = {1, 2, 3}, part[2] = {0, 0}, firsts[] = {111, 0, 333};
    size_t counts[] = {2, 0, 1};
    OK(nw_reduce_scatter(world, data, part, counts, NW_CUSTOM, append));
    EQUAL(part[0], firsts[rank]);
    OK(nw_op_free(append));
    EQUAL(nw_op_free(append), NW_ERR_ARGUMENT);
}

static void groups(void) {
    nw_group *made[4] = {NULL, NULL, NULL, NULL};
    int ranks[] = {2, 0}, number, size;
    OK(nw_duplicate(world, &made[0]));
    OK(nw_split(made[0], 7, -rank, &made[1]));
    OK(nw_rank(made[1], &number));
    EQUAL(number, 2 - rank);
    OK(nw_split_by_node(world, 0, &made[2]));
    OK(nw_size(made[2], &size));
    EQUAL(size, getenv("NEARWIRE_TRANSPORTS") ? 1 : 3);
    EQUAL(nw_subgroup(world, ranks, 2, &made[3]), rank == 1 ? NW_ERR_ARGUMENT : NW_OK);
    if (rank != 1) OK(nw_barrier(made[3]));
    EQUAL(nw_broadcast(made[0], 0, large[2], rank == 1 ? 4 : 8),
          rank == 1 ? NW_ERR_COLLECTIVE : NW_OK);
    FAILS(nw_finalize(&made[0]), NW_ERR_ARGUMENT, "`world`");
    for (int index = 0; index < 4; index++) OK(nw_group_free(&made[index]));
}

static char address[40];

static void *in_a_thread(void *argument) {
    nw_ticket *ticket = (nw_ticket *)argument;
    nw_group *own;
    nw_channel *server;
    OK(nw_ticket_open(&ticket, &own));
    OK(nw_barrier(own));
    OK(nw_finalize(&own));
    OK(nw_connect(NULL, address, NW_FOREVER, &server));
    OK(nw_send(server, 0, &rank, sizeof rank));
    OK(nw_channel_free(&server));
    return NULL;
}

static void threads_and_connections(void) {
    nw_ticket *ticket;
    nw_listener *listener;
    nw_channel *client, *clients;
    pthread_t thread;
    int got;
    sprintf(address, "local:c-api-%d", (int)getpid());
    FAILS(nw_listen(NULL, "nowhere", &listener), NW_ERR_SETTING, "nowhere");
    OK(nw_listen(NULL, address, &listener));
    EQUAL(strcmp(nw_listener_address(listener), address), 0);
    EQUAL(*nw_listener_address(NULL), 0);
    EQUAL(nw_accept(listener, 0, &client), NW_ERR_TIMEOUT);
    OK(nw_ticket_new(world, &ticket));
    OK(nw_ticket_free(&ticket));
    OK(nw_ticket_new(world, &ticket));
    OK(pthread_create(&thread, NULL, in_a_thread, ticket));
    OK(nw_accept(listener, NW_FOREVER, &client));
    OK(nw_listener_any(listener, &clients));
    OK(nw_listener_free(&listener));
    OK(nw_recv(clients, 0, &got, sizeof got, NULL));
    EQUAL(got, rank);
    EQUAL(nw_recv(client, 0, NULL, 0, NULL), NW_ERR_CLOSED);
    OK(pthread_join(thread, NULL));
    OK(nw_channel_free(&client));
    OK(nw_channel_free(&clients));
}

static int refuse(const void *own, void *all, size_t len, void *context) {
    return own && all && len && !context ? 42 : 0;
}

static void wrong_arguments(void) {
    nw_channel *channel = left;
    nw_group *group;
    int pair[2] = {0, 0};
    size_t huge[] = {(size_t)-1, 1, 1};
    FAILS(nw_refuse("on a whim"), NW_ERR_ARGUMENT, "on a whim");
    FAILS(nw_send(NULL, 0, pair, 1), NW_ERR_ARGUMENT, "`channel` is NULL");
    FAILS(nw_send(any, 0, pair, 1), NW_ERR_ARGUMENT, "cannot send");
    FAILS(nw_send(right, NW_ANY_TAG, pair, 1), NW_ERR_ARGUMENT, "ANY_TAG");
    FAILS(nw_send(right, -2, pair, 1), NW_ERR_ARGUMENT, "`tag`");
    FAILS(nw_send(right, 0, NULL, 1), NW_ERR_ARGUMENT, "`data` is NULL");
    FAILS(nw_recv(left, 0, pair, (size_t)-1, NULL), NW_ERR_ARGUMENT, "impossibly long");
    FAILS(nw_probe(left, 0, NAN, NULL), NW_ERR_ARGUMENT, "`timeout`");
    FAILS(nw_isend(right, 0, pair, 1, NULL), NW_ERR_ARGUMENT, "`request`");
    FAILS(nw_channel_new(world, 3, &channel), NW_ERR_ARGUMENT, "no rank 3");
    CHECK(!channel);
    FAILS(nw_broadcast(world, -1, pair, 1), NW_ERR_ARGUMENT, "`root`");
    FAILS(nw_allgather(world, pair, 2, pair), NW_ERR_ARGUMENT, "overlaps");
    FAILS(nw_allgatherv(world, pair, 1, large[2], huge), NW_ERR_ARGUMENT, "impossibly long");
    FAILS(nw_scan(world, pair, 1, NW_SUM, NW_INT32), NW_ERR_ARGUMENT, "`datatype`");
    FAILS(nw_scan(world, pair, 1, NW_FLOAT, NW_BIT_OR), NW_ERR_ARGUMENT, "does not apply");
    FAILS(nw_scan(world, pair, 1, NW_CUSTOM, -7), NW_ERR_ARGUMENT, "nw_op_new");
    FAILS(nw_init_with(NULL, 0, 2, refuse, NULL, &group), NW_ERR_STARTUP, "returned 42");
    FAILS(nw_init_with(NULL, 2, 2, refuse, NULL, &group), NW_ERR_ARGUMENT, "no rank 2");
    for (int code = NW_OK; code <= NW_ERR_INTERNAL; code++)
        CHECK(strcmp(nw_strerror(code), nw_strerror(-1)));
}

int main(void) {
    nw_config *config;
    OK(nw_config_new(&config));
    FAILS(nw_config_set(config, "spin", "soon"), NW_ERR_SETTING, "soon");
    OK(nw_config_set(config, "Heap Limit", "1 GiB"));
    OK(nw_init(config, &world));
    OK(nw_config_free(&config));
    OK(nw_rank(world, &rank));
    before = (rank + 2) % 3, after = (rank + 1) % 3;
    OK(nw_channel_new(world, before, &left));
    OK(nw_channel_new(world, after, &right));
    OK(nw_channel_new(world, NW_ANY_SOURCE, &any));
    void (*parts[])(void) = {blocking_calls, requests, shared_memory,           movements,
                             reductions,     groups,   threads_and_connections, wrong_arguments};
    for (int index = 0; index < COUNT(parts); index++) {
        parts[index]();
        OK(nw_barrier(world));
    }
    OK(nw_finalize(&world));
    EQUAL(nw_send(right, 0, NULL, 0), NW_ERR_UNUSABLE);
    OK(nw_channel_free(&left));
    OK(nw_channel_free(&right));
    OK(nw_channel_free(&any));
    puts("passed");
    return 0;
}
