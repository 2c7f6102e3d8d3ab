/* nearwire: message passing for HPC codes. Generated from bindings/c/src by `make headers`.
 *
 * - A call returns NW_OK or an error code, and nw_last_error() then has the details.
 * - Lengths are in bytes. A timeout is in seconds: 0 does not wait, and NW_FOREVER has no limit.
 * - A `status` or `config` may be NULL, and so may a buffer of no bytes.
 * - A call that ends a handle takes its address, and sets it to NULL. NULL is ended already.
 * - All handles that stem from one start-up share an endpoint, which one thread may use at a time.
 */

#ifndef NEARWIRE_H
#define NEARWIRE_H

#include <stddef.h>
#include <stdint.h>

// As a timeout: no limit.
#define NW_FOREVER 1e30

// In a receive or a probe, matches every tag. Any other tag is 0 or more.
#define NW_ANY_TAG -1

// As the rank of a channel that only receives, from whichever peer sends first.
#define NW_ANY_SOURCE -1

// Success.
#define NW_OK 0

// An argument is null or out of range. The call has done nothing.
#define NW_ERR_ARGUMENT 1

// The peer has closed its end.
#define NW_ERR_CLOSED 2

// The peer crashed, was killed or cannot be reached.
#define NW_ERR_PEER_LOST 3

// The time ran out, and nothing was sent or received.
#define NW_ERR_TIMEOUT 4

// The send of an exchange is complete, and the time ran out for its receive.
#define NW_ERR_ONLY_SENT 5

// The receive of an exchange is complete, and its send failed.
#define NW_ERR_ONLY_RECEIVED 6

// There is no room until the peer receives, and nothing was sent.
#define NW_ERR_FULL 7

// The request was cancelled.
#define NW_ERR_CANCELLED 8

// The message is longer than the buffer, and stays receivable.
#define NW_ERR_TOO_LONG 9

// The ranks made different collective calls, or one failed in its own.
#define NW_ERR_COLLECTIVE 10

// Only the waiting thread itself could end the wait.
#define NW_ERR_DEADLOCK 11

// This end has been closed, or belongs to the process that this one was forked from.
#define NW_ERR_UNUSABLE 12

// A setting or an address is not valid.
#define NW_ERR_SETTING 13

// The job or the connection could not start.
#define NW_ERR_STARTUP 14

// A limit of the system or of nearwire stands in the way.
#define NW_ERR_LIMIT 15

// A system call failed, or the peer broke the protocol.
#define NW_ERR_SYSTEM 16

// A close gave up on a send that was still under way.
#define NW_ERR_UNDELIVERED 17

// A fault in nearwire itself, which has printed the details.
#define NW_ERR_INTERNAL 18

// The types of items: `int8_t` and so on, `float` and `double`.
#define NW_INT8 100

#define NW_INT16 101

#define NW_INT32 102

#define NW_INT64 103

#define NW_UINT8 104

#define NW_UINT16 105

#define NW_UINT32 106

#define NW_UINT64 107

#define NW_FLOAT 108

#define NW_DOUBLE 109

// For NW_MINLOC and NW_MAXLOC: a struct of that value and an `int64_t` index.
#define NW_INT64_INDEXED 110

#define NW_DOUBLE_INDEXED 111

// For an operator of your own, which knows its type.
#define NW_CUSTOM 112

// The operators. Integers wrap, a NaN wins, and of equal values that with the least index does.
#define NW_SUM 200

#define NW_PRODUCT 201

#define NW_MIN 202

#define NW_MAX 203

#define NW_AND 204

#define NW_OR 205

#define NW_XOR 206

#define NW_BIT_AND 207

#define NW_BIT_OR 208

#define NW_BIT_XOR 209

#define NW_MINLOC 210

#define NW_MAXLOC 211

// A long-lived buffer that peers can reach.
typedef struct nw_buffer nw_buffer;

// The way to and from one peer, or from any.
typedef struct nw_channel nw_channel;

// Settings. Where one is NULL, those of the environment apply.
typedef struct nw_config nw_config;

// The ranks of a job, or some of them.
typedef struct nw_group nw_group;

// Accepts connections.
typedef struct nw_listener nw_listener;

// A message that is written where its receiver will read it.
typedef struct nw_loan nw_loan;

// A received message, read where it lies.
typedef struct nw_message nw_message;

// A send or a receive that is under way. It moves during any wait on its endpoint.
typedef struct nw_request nw_request;

// Lets another thread open a world of its own.
typedef struct nw_ticket nw_ticket;

// Describes a message.
typedef struct nw_status {
  // The sender's rank, or its connection's number. For a send, the receiver's.
  int source;
  // The tag that it was sent with.
  int tag;
  // Its length.
  size_t len;
} nw_status;

// Replaces each of the `count` items of `higher` by its combination with that of `lower`, which is
// from lower ranks.
typedef void (*nw_combine_fn)(const void *lower, void *higher, size_t count, void *context);

// Fills `all` with the `len` bytes of every rank's `own`, by rank, and returns 0.
typedef int (*nw_allgather_fn)(const void *own, void *all, size_t len, void *context);

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// What failed in this thread's last failed call, with which peer, and what to do about it.
// The text lasts until this is called again.
const char *nw_last_error(void);

// For wrappers in other languages: returns NW_ERR_ARGUMENT, with this as the text of the last error.
int nw_refuse(const char *reason);

// A few words on an error code.
const char *nw_strerror(int code);

// The channel to a rank, which may be this one or NW_ANY_SOURCE.
int nw_channel_new(const struct nw_group *group, int rank, struct nw_channel **channel);

// Ends the handle. If it is a connection, that closes; an error means that a send was not delivered.
int nw_channel_free(struct nw_channel **channel);

// Sends a message, and returns once `data` may be reused. Above 8 KiB, that may take a receive.
int nw_send(const struct nw_channel *channel, int tag, const void *data, size_t len);

// As nw_send. When the time runs out, the message is withdrawn.
int nw_send_timeout(const struct nw_channel *channel,
                    int tag,
                    const void *data,
                    size_t len,
                    double timeout);

// Sends a copy of the whole message now, whatever its size, or nothing and NW_ERR_FULL.
int nw_try_send(const struct nw_channel *channel, int tag, const void *data, size_t len);

// As nw_send_timeout, but returns only after a receive has matched the message.
int nw_ssend(const struct nw_channel *channel,
             int tag,
             const void *data,
             size_t len,
             double timeout);

// Receives the oldest message with this tag into the start of `buffer`.
int nw_recv(const struct nw_channel *channel,
            int tag,
            void *buffer,
            size_t capacity,
            struct nw_status *status);

// As nw_recv. When the time runs out, the next receive gets the message whole.
int nw_recv_timeout(const struct nw_channel *channel,
                    int tag,
                    void *buffer,
                    size_t capacity,
                    double timeout,
                    struct nw_status *status);

// Waits for a message and describes it, without receiving it.
int nw_probe(const struct nw_channel *channel, int tag, double timeout, struct nw_status *status);

// Sends to one peer while it receives from another, so that neither waits for the other.
int nw_sendrecv(const struct nw_channel *to,
                int tag,
                const void *data,
                size_t len,
                const struct nw_channel *from,
                int from_tag,
                void *buffer,
                size_t capacity,
                double timeout,
                struct nw_status *status);

// Returns once every rank has called it.
int nw_barrier(const struct nw_group *group);

// Gives every rank the root's `data`.
int nw_broadcast(const struct nw_group *group, int root, void *data, size_t len);

// Fills the root's `all` with the `len` bytes of every rank's `part`, by rank.
int nw_gather(const struct nw_group *group, int root, const void *part, size_t len, void *all);

// As nw_gather, with `lens[r]` bytes from rank r. Only the root's `all` and `lens` are used.
int nw_gatherv(const struct nw_group *group,
               int root,
               const void *part,
               size_t len,
               void *all,
               const size_t *lens);

// Gives each rank its `len` bytes of the root's `all`.
int nw_scatter(const struct nw_group *group, int root, const void *all, void *part, size_t len);

// As nw_scatter, with `lens[r]` bytes for rank r. Only the root's `all` and `lens` are used.
int nw_scatterv(const struct nw_group *group,
                int root,
                const void *all,
                const size_t *lens,
                void *part,
                size_t len);

// Fills every rank's `all` with the `len` bytes of every rank's `part`, by rank.
int nw_allgather(const struct nw_group *group, const void *part, size_t len, void *all);

// As nw_allgather, with `lens[r]` bytes from rank r.
int nw_allgatherv(const struct nw_group *group,
                  const void *part,
                  size_t len,
                  void *all,
                  const size_t *lens);

// Sends part r of `outgoing` to rank r, and fills part r of `incoming` from it. A part has `len` bytes.
int nw_alltoall(const struct nw_group *group,
                const void *outgoing,
                void *incoming,
                size_t len);

// As nw_alltoall, with the number of bytes to and from each rank.
int nw_alltoallv(const struct nw_group *group,
                 const void *outgoing,
                 const size_t *outgoing_lens,
                 void *incoming,
                 const size_t *incoming_lens);

// This process's rank in the group, from 0.
int nw_rank(const struct nw_group *group, int *rank);

// The number of ranks.
int nw_size(const struct nw_group *group, int *size);

// A group of the same ranks, whose messages meet no other's. All ranks call this.
int nw_duplicate(const struct nw_group *group, struct nw_group **made);

// The ranks that pass the same `color`, in the order of their `key`. All ranks call this.
int nw_split(const struct nw_group *group, int color, int key, struct nw_group **made);

// As nw_split, into the ranks that share memory.
int nw_split_by_node(const struct nw_group *group, int key, struct nw_group **made);

// The group of these ranks, in this order. Only they call this, all with the same list.
int nw_subgroup(const struct nw_group *group,
                const int *ranks,
                size_t count,
                struct nw_group **made);

// Ends the handle. The group's channels and requests go on.
int nw_group_free(struct nw_group **group);

// Listens at "local:NAME", "unix:PATH" or "HOST:PORT".
int nw_listen(const struct nw_config *config, const char *address, struct nw_listener **listener);

// Where it listens, with the port that was chosen for port 0. The text lasts as long as the listener.
const char *nw_listener_address(const struct nw_listener *listener);

// Waits for a client. Its channel shares the listener's endpoint, and outlives the listener.
int nw_accept(const struct nw_listener *listener, double timeout, struct nw_channel **channel);

// A channel that receives from whichever accepted client sends first.
int nw_listener_any(const struct nw_listener *listener, struct nw_channel **channel);

// Stops listening, and ends the handle.
int nw_listener_free(struct nw_listener **listener);

// Waits for a listener to appear at the address, and to accept.
int nw_connect(const struct nw_config *config,
               const char *address,
               double timeout,
               struct nw_channel **channel);

// Room for a message that is never copied, with arbitrary contents, aligned to 64 bytes.
int nw_loan_new(const struct nw_channel *channel, size_t len, struct nw_loan **loan, void **data);

// Sends the first `len` bytes and ends the loan. That waits only for credit, never for a receive.
// After an error, the loan is still yours, and no longer than `len`.
int nw_loan_send(struct nw_loan **loan, int tag, size_t len, double timeout);

// Ends a loan without sending it.
int nw_loan_free(struct nw_loan **loan);

// Receives a message of any length, and gives it where it lies, aligned to 32 bytes. Within a node,
// a loan or a message of up to 32 KiB is copied only if it is very short. Keep it as long as you like.
int nw_recv_in_place(const struct nw_channel *channel,
                     int tag,
                     double timeout,
                     struct nw_message **message,
                     const void **data,
                     struct nw_status *status);

// Ends the handle, and with it the message's bytes.
int nw_message_free(struct nw_message **message);

// Zeroed memory, aligned to 64 bytes, from which a large message is copied only once. It serves all
// channels of this one's endpoint.
int nw_alloc(const struct nw_channel *channel, size_t len, struct nw_buffer **buffer, void **data);

// Ends the handle, and with it the memory.
int nw_buffer_free(struct nw_buffer **buffer);

// An associative operator of your own, on items of `item_len` bytes. Any thread may use it.
int nw_op_new(nw_combine_fn combine, void *context, size_t item_len, int is_commutative, int *op);

// Ends an operator of your own.
int nw_op_free(int op);

// Combines the `count` items of all ranks' `data` into the root's `result`.
int nw_reduce(const struct nw_group *group,
              int root,
              const void *data,
              void *result,
              size_t count,
              int datatype,
              int op);

// As nw_reduce, but every rank gets the result, with the same bits. `data` may be `result`.
int nw_allreduce(const struct nw_group *group,
                 const void *data,
                 void *result,
                 size_t count,
                 int datatype,
                 int op);

// Replaces each rank's `data` by the combination of those from rank 0 up to its own.
int nw_scan(const struct nw_group *group, void *data, size_t count, int datatype, int op);

// Gives each rank the combination of the `data` of those before it. Rank 0's `result` stays.
int nw_exclusive_scan(const struct nw_group *group,
                      const void *data,
                      void *result,
                      size_t count,
                      int datatype,
                      int op);

// Combines all ranks' `data`, which has `counts[r]` items for rank r, and gives each rank its `part`.
int nw_reduce_scatter(const struct nw_group *group,
                      const void *data,
                      void *part,
                      const size_t *counts,
                      int datatype,
                      int op);

// Starts to send. `data` must stay as it is until the request has ended.
int nw_isend(const struct nw_channel *channel,
             int tag,
             const void *data,
             size_t len,
             struct nw_request **request);

// Starts to receive. `buffer` must be left alone until the request has ended.
int nw_irecv(const struct nw_channel *channel,
             int tag,
             void *buffer,
             size_t capacity,
             struct nw_request **request);

// Waits for the request, and ends it.
int nw_wait(struct nw_request **request, struct nw_status *status);

// Waits for the requests, and ends them all. As soon as one fails, it ends only that one.
int nw_wait_all(struct nw_request **requests, size_t count, struct nw_status *statuses);

// Waits until one of the requests has succeeded or failed, ends it, and gives its position, from 0.
// If none has when the time runs out, they all go on, and the position is `count`.
int nw_wait_any(struct nw_request **requests,
                size_t count,
                double timeout,
                size_t *position,
                struct nw_status *status);

// Makes progress. If the request has succeeded or failed, ends it and sets `is_done` to 1, else to 0.
int nw_test(struct nw_request **request,
            int *is_done,
            struct nw_status *status);

// Ends the request now. Unless it is complete, that gives NW_ERR_CANCELLED: a send is withdrawn, and
// a receive leaves its message for the next.
int nw_cancel(struct nw_request **request,
              struct nw_status *status);

// The settings of the environment.
int nw_config_new(struct nw_config **config);

// Changes a setting, such as "unmatched_limit" to "64 MiB".
int nw_config_set(struct nw_config *config, const char *name, const char *value);

// Ends the handle.
int nw_config_free(struct nw_config **config);

// Joins the job that this process was started in. With no launcher, it is rank 0 of 1.
int nw_init(const struct nw_config *config, struct nw_group **world);

// Starts a job of ranks that already have a way to talk, as under MPI. Calls `allgather` a few times.
int nw_init_with(const struct nw_config *config,
                 int rank,
                 int size,
                 nw_allgather_fn allgather,
                 void *context,
                 struct nw_group **world);

// Closes the endpoint for all its handles, and ends this one. An error means that a send was not
// delivered. A rank that exits without this looks to the others like one that crashed.
int nw_finalize(struct nw_group **world);

// A ticket for another thread. All ranks call this, and their tickets lead to one new world.
int nw_ticket_new(const struct nw_group *world, struct nw_ticket **ticket);

// Ends the ticket, and returns once every rank has opened its own.
int nw_ticket_open(struct nw_ticket **ticket, struct nw_group **world);

// Ends a ticket that will not be opened. The other ranks then fail to open theirs.
int nw_ticket_free(struct nw_ticket **ticket);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* NEARWIRE_H */
