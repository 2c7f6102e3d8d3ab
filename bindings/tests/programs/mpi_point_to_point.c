/* Sends, receives, probes and requests. */

#include <pthread.h>

#include "mpi_test.h"

enum { LARGE = 300000 };
static int outgoing[LARGE], incoming[2 * LARGE];

static void fill(int salt) {
    for (int index = 0; index < LARGE; index++) outgoing[index] = index + rank + salt;
    memset(incoming, -1, sizeof incoming);
}

static void check_received(int count, int stride, int salt) {
    for (int index = 0; index < count; index++)
        EQUAL(incoming[index * stride], index + before + salt);
    EQUAL(incoming[(count - 1) * stride + 1], -1);
}

static void every_mode(void) {
    int (*blocking[])(const void *, int, MPI_Datatype, int, int, MPI_Comm) = {MPI_Send, MPI_Ssend,
                                                                              MPI_Rsend, MPI_Bsend};
    int (*started[])(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *) = {
        MPI_Isend,     MPI_Issend,     MPI_Irsend,     MPI_Ibsend,
        MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init};
    static char attached[2 * (sizeof outgoing + MPI_BSEND_OVERHEAD)];
    MPI_Buffer_attach(attached, sizeof attached);
    for (int mode = 0; mode < 12; mode++) {
        for (int count = 3; count <= LARGE; count += LARGE - 3) {
            MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
            MPI_Status statuses[2];
            MPI_Datatype type = mode % 3 ? MPI_INT : every_other(1);
            fill(mode);
            MPI_Irecv(incoming, LARGE, type, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
            if (type != MPI_INT) MPI_Type_free(&type);
            MPI_Barrier(WORLD);
            if (mode < 4)
                blocking[mode](outgoing, count, MPI_INT, after, mode, WORLD);
            else
                started[mode - 4](outgoing, count, MPI_INT, after, mode, WORLD, &requests[1]);
            if (mode >= 8) MPI_Start(&requests[1]);
            MPI_Waitall(2, requests, statuses);
            CHECK(statuses[0].MPI_SOURCE == before && statuses[0].MPI_TAG == mode);
            EQUAL(count_of(statuses, MPI_INT), count);
            check_received(count, mode % 3 ? 1 : 2, mode);
            EQUAL(requests[1] != MPI_REQUEST_NULL, mode >= 8);
            if (mode >= 8) MPI_Request_free(&requests[1]);
        }
    }
    void *detached;
    int size;
    MPI_Buffer_detach(&detached, &size);
    CHECK(detached == attached && size == sizeof attached);
}

static void exchanges(void) {
    MPI_Status status;
    fill(0);
    MPI_Sendrecv(outgoing, LARGE, MPI_INT, after, 0, incoming, 2 * LARGE, MPI_INT, before, 0, WORLD,
                 &status);
    check_received(LARGE, 1, 0);
    MPI_Sendrecv_replace(outgoing, LARGE, MPI_INT, after, 0, before, 0, WORLD, &status);
    CHECK(memcmp(outgoing, incoming, sizeof outgoing) == 0);
    int got = -1, to = rank == 3 ? MPI_PROC_NULL : after, from = rank == 0 ? MPI_PROC_NULL : before;
    MPI_Sendrecv(&rank, 1, MPI_INT, to, 0, &got, 1, MPI_INT, from, 0, WORLD, &status);
    CHECK(got == rank - 1 && status.MPI_SOURCE == from && count_of(&status, MPI_INT) == (rank > 0));
}

static void synchronous_and_persistent(void) {
    MPI_Request requests[2];
    int got, sent = rank, flag;
    MPI_Ssend_init(&sent, 1, MPI_INT, after, 0, WORLD, &requests[0]);
    MPI_Recv_init(&got, 1, MPI_INT, before, 0, WORLD, &requests[1]);
    MPI_Start(&requests[0]);
    MPI_Probe(before, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Test(&requests[0], &flag, MPI_STATUS_IGNORE);
    CHECK(!flag);
    MPI_Barrier(WORLD);
    MPI_Start(&requests[1]);
    for (int round = 0; round < 3; round++) {
        do MPI_Testall(2, requests, &flag, MPI_STATUSES_IGNORE);
        while (!flag);
        EQUAL(got, before + round);
        sent++;
        if (round < 2) MPI_Startall(2, requests);
    }
    MPI_Waitany(2, requests, &flag, MPI_STATUS_IGNORE);
    EQUAL(flag, MPI_UNDEFINED);
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

static void any_and_some(void) {
    MPI_Request requests[5] = {MPI_REQUEST_NULL};
    MPI_Status status, statuses[5];
    int got[5], indices[5], index, flag, count;
    for (int tag = 1; tag < 5; tag++)
        MPI_Irecv(&got[tag], 1, MPI_INT, tag == 2 ? before : rank, tag, WORLD, &requests[tag]);
    MPI_Testany(5, requests, &index, &flag, &status);
    MPI_Testsome(5, requests, &count, indices, statuses);
    CHECK(!flag && index == MPI_UNDEFINED && count == 0);
    MPI_Send(&rank, 1, MPI_INT, rank, 3, WORLD);
    do MPI_Request_get_status(requests[3], &flag, &status);
    while (!flag);
    CHECK(status.MPI_TAG == 3 && got[3] == rank);
    MPI_Waitany(5, requests, &index, &status);
    CHECK(index == 3 && status.MPI_TAG == 3 && status.MPI_SOURCE == rank &&
          requests[3] == MPI_REQUEST_NULL);
    MPI_Send(&rank, 1, MPI_INT, rank, 4, WORLD);
    MPI_Send(&rank, 1, MPI_INT, rank, 1, WORLD);
    for (int done = 0; done < 2; done += count)
        MPI_Waitsome(5, requests, &count, indices + done, statuses + done);
    CHECK(indices[0] * indices[1] == 4 && statuses[0].MPI_TAG == indices[0] &&
          statuses[1].MPI_TAG == indices[1]);

    got[2] = -1;
    MPI_Cancel(&requests[2]);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, after, 2, WORLD);
    MPI_Wait(&requests[2], &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(flag && got[2] == -1);
    MPI_Recv(&got[2], 1, MPI_INT, before, 2, WORLD, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(!flag && got[2] == before);
    MPI_Waitsome(5, requests, &count, indices, statuses);
    MPI_Wait(&requests[0], &status);
    CHECK(count == MPI_UNDEFINED && status.MPI_SOURCE == MPI_ANY_SOURCE &&
          count_of(&status, MPI_INT) == 0);
}

static void probes(void) {
    MPI_Request sends[3], receive;
    MPI_Message first, second;
    MPI_Status status;
    MPI_Datatype gapped = every_other(1);
    int flag;
    fill(0);
    int counts[] = {LARGE, 7, 2};
    for (int index = 0; index < 3; index++)
        MPI_Isend(outgoing, counts[index], MPI_INT, after, 5, WORLD, &sends[index]);
    MPI_Mprobe(MPI_ANY_SOURCE, 5, WORLD, &first, &status);
    CHECK(status.MPI_SOURCE == before && count_of(&status, MPI_INT) == LARGE);
    do MPI_Improbe(before, MPI_ANY_TAG, WORLD, &flag, &second, &status);
    while (!flag);
    do MPI_Iprobe(before, 5, WORLD, &flag, &status);
    while (!flag);
    EQUAL(count_of(&status, MPI_INT), 2);
    MPI_Recv(incoming, 9, MPI_INT, before, 5, WORLD, &status);
    check_received(2, 1, 0);
    MPI_Mrecv(incoming, 9, MPI_INT, &second, &status);
    check_received(7, 1, 0);
    memset(incoming, -1, sizeof incoming);
    MPI_Imrecv(incoming, LARGE, gapped, &first, &receive);
    MPI_Wait(&receive, &status);
    check_received(LARGE, 2, 0);
    MPI_Waitall(3, sends, MPI_STATUSES_IGNORE);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &first, &status);
    CHECK(first == MPI_MESSAGE_NO_PROC && second == MPI_MESSAGE_NULL);
    MPI_Mrecv(NULL, 0, MPI_INT, &first, &status);
    EQUAL(status.MPI_SOURCE, MPI_PROC_NULL);
    MPI_Type_free(&gapped);
}

static void freed_requests_go_on(void) {
    MPI_Request request;
    int *shared;
    MPI_Alloc_mem(sizeof outgoing, MPI_INFO_NULL, &shared);
    fill(9);
    memcpy(shared, outgoing, sizeof outgoing);
    MPI_Isend(shared, LARGE, MPI_INT, after, 0, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Recv(incoming, LARGE, MPI_INT, before, 0, WORLD, MPI_STATUS_IGNORE);
    check_received(LARGE, 1, 9);
    MPI_Barrier(WORLD);
    MPI_Free_mem(shared);
}

static void freed_receives_are_unpacked_in_time(void) {
    MPI_Datatype gapped = every_other(2);
    MPI_Request request;
    static int got[2][4];
    for (int tag = 0; tag < 2; tag++) {
        MPI_Irecv(got[tag], 1, gapped, before, tag, WORLD, &request);
        MPI_Request_free(&request);
    }
    for (int tag = 1; tag >= 0; tag--) {
        MPI_Ssend((int[]){7, 8}, 2, MPI_INT, after, tag, WORLD);
        MPI_Sendrecv(NULL, 0, MPI_INT, after, 9, NULL, 0, MPI_INT, before, 9, WORLD,
                     MPI_STATUS_IGNORE);
        INTS(got[tag], 7, 0, 8, 0);
    }

    /* Detaching waits only for buffered sends. */
    void *unused;
    int size;
    MPI_Type_free(&gapped);
    gapped = every_other(LARGE / 2);
    MPI_Buffer_attach(incoming, 1000);
    MPI_Issend(outgoing, 1, gapped, after, 2, WORLD, &request);
    MPI_Request_free(&request);
    MPI_Buffer_detach(&unused, &size);
    MPI_Barrier(WORLD);
    MPI_Recv(incoming, LARGE, MPI_INT, before, 2, WORLD, MPI_STATUS_IGNORE);
    MPI_Type_free(&gapped);
}

/* A short message to ourselves is there at once, so both requests are complete from the start. */
static void complete_from_the_start(void) {
    for (int form = 0; form < 7; form++) {
        MPI_Request requests[3] = {MPI_REQUEST_NULL};
        MPI_Status statuses[3], *status = &statuses[2];
        int got[4] = {0}, flag = 1, count = 0, indices[3], tag = 32000 + form;
        MPI_Isend((int[]){1, 2, 3}, 3, MPI_INT, rank, tag, WORLD, &requests[1]);
        MPI_Irecv(got, 4, MPI_INT, rank, MPI_ANY_TAG, WORLD, &requests[2]);
        if (form > 0) MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
        switch (form) {
        case 0: MPI_Waitall(3, requests, statuses); break;
        case 1: MPI_Waitany(3, requests, &count, status), flag = count == 2; break;
        case 2: MPI_Waitsome(3, requests, &count, indices, status), flag = indices[0] == 2; break;
        case 3: while (MPI_Testall(3, requests, &flag, statuses), !flag) {} break;
        case 4: while (MPI_Test(&requests[2], &flag, status), !flag) {} break;
        default:
            while (MPI_Request_get_status(requests[2], &flag, status), !flag) {}
            if (form == 5) MPI_Request_free(&requests[2]);
            else MPI_Cancel(&requests[2]), MPI_Wait(&requests[2], status);
        }
        CHECK(flag && got[2] == 3 && count_of(status, MPI_INT) == 3);
        CHECK(status->MPI_SOURCE == rank && status->MPI_TAG == tag);
        CHECK(requests[1] == MPI_REQUEST_NULL && requests[2] == MPI_REQUEST_NULL);
    }
}

static void *wait_in_a_thread(void *request) {
    int is_main;
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    MPI_Send(outgoing, LARGE, MPI_INT, after, 0, WORLD);
    MPI_Wait((MPI_Request *)request, MPI_STATUS_IGNORE);
    return NULL;
}

static void threads_take_turns(void) {
    MPI_Request request;
    pthread_t thread;
    fill(4);
    MPI_Irecv(incoming, LARGE, MPI_INT, before, 0, WORLD, &request);
    OK(pthread_create(&thread, NULL, wait_in_a_thread, &request));
    OK(pthread_join(thread, NULL));
    check_received(LARGE, 1, 4);
}

PARTS(every_mode, exchanges, synchronous_and_persistent, any_and_some, probes, freed_requests_go_on,
      freed_receives_are_unpacked_in_time, complete_from_the_start, threads_take_turns)
