! nearwire for Fortran 2018: compile this file with your program, and link with -lnearwire.
! Generated from nearwire.h by `make headers`. That header describes each call.
!
! - A length is in bytes, as nw_sizeof gives it. Ranks and positions count from 0.
! - For no settings, pass nw_config().
! - The buffer of a request must be contiguous, and declared asynchronous.
module nearwire
  use, intrinsic :: iso_c_binding
  implicit none

  real(c_double), parameter :: NW_FOREVER = 1e30_c_double
  integer(c_int), parameter :: NW_ANY_TAG = -1
  integer(c_int), parameter :: NW_ANY_SOURCE = -1
  integer(c_int), parameter :: NW_OK = 0
  integer(c_int), parameter :: NW_ERR_ARGUMENT = 1
  integer(c_int), parameter :: NW_ERR_CLOSED = 2
  integer(c_int), parameter :: NW_ERR_PEER_LOST = 3
  integer(c_int), parameter :: NW_ERR_TIMEOUT = 4
  integer(c_int), parameter :: NW_ERR_ONLY_SENT = 5
  integer(c_int), parameter :: NW_ERR_ONLY_RECEIVED = 6
  integer(c_int), parameter :: NW_ERR_FULL = 7
  integer(c_int), parameter :: NW_ERR_CANCELLED = 8
  integer(c_int), parameter :: NW_ERR_TOO_LONG = 9
  integer(c_int), parameter :: NW_ERR_COLLECTIVE = 10
  integer(c_int), parameter :: NW_ERR_DEADLOCK = 11
  integer(c_int), parameter :: NW_ERR_UNUSABLE = 12
  integer(c_int), parameter :: NW_ERR_SETTING = 13
  integer(c_int), parameter :: NW_ERR_STARTUP = 14
  integer(c_int), parameter :: NW_ERR_LIMIT = 15
  integer(c_int), parameter :: NW_ERR_SYSTEM = 16
  integer(c_int), parameter :: NW_ERR_UNDELIVERED = 17
  integer(c_int), parameter :: NW_ERR_INTERNAL = 18
  integer(c_int), parameter :: NW_INT8 = 100
  integer(c_int), parameter :: NW_INT16 = 101
  integer(c_int), parameter :: NW_INT32 = 102
  integer(c_int), parameter :: NW_INT64 = 103
  integer(c_int), parameter :: NW_UINT8 = 104
  integer(c_int), parameter :: NW_UINT16 = 105
  integer(c_int), parameter :: NW_UINT32 = 106
  integer(c_int), parameter :: NW_UINT64 = 107
  integer(c_int), parameter :: NW_FLOAT = 108
  integer(c_int), parameter :: NW_DOUBLE = 109
  integer(c_int), parameter :: NW_INT64_INDEXED = 110
  integer(c_int), parameter :: NW_DOUBLE_INDEXED = 111
  integer(c_int), parameter :: NW_CUSTOM = 112
  integer(c_int), parameter :: NW_SUM = 200
  integer(c_int), parameter :: NW_PRODUCT = 201
  integer(c_int), parameter :: NW_MIN = 202
  integer(c_int), parameter :: NW_MAX = 203
  integer(c_int), parameter :: NW_AND = 204
  integer(c_int), parameter :: NW_OR = 205
  integer(c_int), parameter :: NW_XOR = 206
  integer(c_int), parameter :: NW_BIT_AND = 207
  integer(c_int), parameter :: NW_BIT_OR = 208
  integer(c_int), parameter :: NW_BIT_XOR = 209
  integer(c_int), parameter :: NW_MINLOC = 210
  integer(c_int), parameter :: NW_MAXLOC = 211

  type, bind(C) :: nw_buffer
    type(c_ptr) :: handle = c_null_ptr
  end type
  type, bind(C) :: nw_channel
    type(c_ptr) :: handle = c_null_ptr
  end type
  type, bind(C) :: nw_config
    type(c_ptr) :: handle = c_null_ptr
  end type
  type, bind(C) :: nw_group
    type(c_ptr) :: handle = c_null_ptr
  end type
  type, bind(C) :: nw_listener
    type(c_ptr) :: handle = c_null_ptr
  end type
  type, bind(C) :: nw_loan
    type(c_ptr) :: handle = c_null_ptr
  end type
  type, bind(C) :: nw_message
    type(c_ptr) :: handle = c_null_ptr
  end type
  type, bind(C) :: nw_request
    type(c_ptr) :: handle = c_null_ptr
  end type
  type, bind(C) :: nw_ticket
    type(c_ptr) :: handle = c_null_ptr
  end type
  type, bind(C) :: nw_status
    integer(c_int) :: source, tag
    integer(c_size_t) :: len
  end type

  ! The functions whose c_funloc nw_op_new and nw_init_with take.
  abstract interface
    subroutine nw_combine_fn(lower, higher, count, context) bind(C)
      import
      type(c_ptr), value :: lower, higher, context
      integer(c_size_t), value :: count
    end subroutine

    integer(c_int) function nw_allgather_fn(own, all, len, context) bind(C)
      import
      type(c_ptr), value :: own, all, context
      integer(c_size_t), value :: len
    end function
  end interface

  interface
    type(c_ptr) function nw_last_error() &
        bind(C, name='nw_last_error')
      import
    end function

    integer(c_int) function raw_nw_refuse(reason) &
        bind(C, name='nw_refuse')
      import
      character(kind=c_char), dimension(*), intent(in) :: reason
    end function

    type(c_ptr) function nw_strerror(code) &
        bind(C, name='nw_strerror')
      import
      integer(c_int), value :: code
    end function

    integer(c_int) function nw_channel_new(group, rank, channel) &
        bind(C, name='nw_channel_new')
      import
      type(nw_group), value :: group
      integer(c_int), value :: rank
      type(nw_channel), intent(inout) :: channel
    end function

    integer(c_int) function nw_channel_free(channel) &
        bind(C, name='nw_channel_free')
      import
      type(nw_channel), intent(inout) :: channel
    end function

    integer(c_int) function nw_send(channel, tag, data, len) &
        bind(C, name='nw_send')
      import
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: data
      !DIR$ IGNORE_TKR data
      type(*), dimension(*) :: data
      integer(c_size_t), value :: len
    end function

    integer(c_int) function nw_send_timeout(channel, tag, data, len, timeout) &
        bind(C, name='nw_send_timeout')
      import
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: data
      !DIR$ IGNORE_TKR data
      type(*), dimension(*) :: data
      integer(c_size_t), value :: len
      real(c_double), value :: timeout
    end function

    integer(c_int) function nw_try_send(channel, tag, data, len) &
        bind(C, name='nw_try_send')
      import
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: data
      !DIR$ IGNORE_TKR data
      type(*), dimension(*) :: data
      integer(c_size_t), value :: len
    end function

    integer(c_int) function nw_ssend(channel, tag, data, len, timeout) &
        bind(C, name='nw_ssend')
      import
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: data
      !DIR$ IGNORE_TKR data
      type(*), dimension(*) :: data
      integer(c_size_t), value :: len
      real(c_double), value :: timeout
    end function

    integer(c_int) function nw_recv(channel, tag, buffer, capacity, status) &
        bind(C, name='nw_recv')
      import
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: buffer
      !DIR$ IGNORE_TKR buffer
      type(*), dimension(*) :: buffer
      integer(c_size_t), value :: capacity
      type(nw_status), optional, intent(out) :: status
    end function

    integer(c_int) function nw_recv_timeout(channel, tag, buffer, capacity, timeout, status) &
        bind(C, name='nw_recv_timeout')
      import
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: buffer
      !DIR$ IGNORE_TKR buffer
      type(*), dimension(*) :: buffer
      integer(c_size_t), value :: capacity
      real(c_double), value :: timeout
      type(nw_status), optional, intent(out) :: status
    end function

    integer(c_int) function nw_probe(channel, tag, timeout, status) &
        bind(C, name='nw_probe')
      import
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      real(c_double), value :: timeout
      type(nw_status), optional, intent(out) :: status
    end function

    integer(c_int) function nw_sendrecv(to, tag, data, len, from, from_tag, buffer, capacity, &
        timeout, status) &
        bind(C, name='nw_sendrecv')
      import
      type(nw_channel), value :: to
      integer(c_int), value :: tag
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: data
      !DIR$ IGNORE_TKR data
      type(*), dimension(*) :: data
      integer(c_size_t), value :: len
      type(nw_channel), value :: from
      integer(c_int), value :: from_tag
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: buffer
      !DIR$ IGNORE_TKR buffer
      type(*), dimension(*) :: buffer
      integer(c_size_t), value :: capacity
      real(c_double), value :: timeout
      type(nw_status), optional, intent(out) :: status
    end function

    integer(c_int) function nw_barrier(group) &
        bind(C, name='nw_barrier')
      import
      type(nw_group), value :: group
    end function

    integer(c_int) function nw_broadcast(group, root, data, len) &
        bind(C, name='nw_broadcast')
      import
      type(nw_group), value :: group
      integer(c_int), value :: root
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: data
      !DIR$ IGNORE_TKR data
      type(*), dimension(*) :: data
      integer(c_size_t), value :: len
    end function

    integer(c_int) function nw_gather(group, root, part, len, all) &
        bind(C, name='nw_gather')
      import
      type(nw_group), value :: group
      integer(c_int), value :: root
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: part
      !DIR$ IGNORE_TKR part
      type(*), dimension(*) :: part
      integer(c_size_t), value :: len
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: all
      !DIR$ IGNORE_TKR all
      type(*), dimension(*) :: all
    end function

    integer(c_int) function nw_gatherv(group, root, part, len, all, lens) &
        bind(C, name='nw_gatherv')
      import
      type(nw_group), value :: group
      integer(c_int), value :: root
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: part
      !DIR$ IGNORE_TKR part
      type(*), dimension(*) :: part
      integer(c_size_t), value :: len
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: all
      !DIR$ IGNORE_TKR all
      type(*), dimension(*) :: all
      integer(c_size_t), dimension(*), intent(in) :: lens
    end function

    integer(c_int) function nw_scatter(group, root, all, part, len) &
        bind(C, name='nw_scatter')
      import
      type(nw_group), value :: group
      integer(c_int), value :: root
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: all
      !DIR$ IGNORE_TKR all
      type(*), dimension(*) :: all
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: part
      !DIR$ IGNORE_TKR part
      type(*), dimension(*) :: part
      integer(c_size_t), value :: len
    end function

    integer(c_int) function nw_scatterv(group, root, all, lens, part, len) &
        bind(C, name='nw_scatterv')
      import
      type(nw_group), value :: group
      integer(c_int), value :: root
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: all
      !DIR$ IGNORE_TKR all
      type(*), dimension(*) :: all
      integer(c_size_t), dimension(*), intent(in) :: lens
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: part
      !DIR$ IGNORE_TKR part
      type(*), dimension(*) :: part
      integer(c_size_t), value :: len
    end function

    integer(c_int) function nw_allgather(group, part, len, all) &
        bind(C, name='nw_allgather')
      import
      type(nw_group), value :: group
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: part
      !DIR$ IGNORE_TKR part
      type(*), dimension(*) :: part
      integer(c_size_t), value :: len
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: all
      !DIR$ IGNORE_TKR all
      type(*), dimension(*) :: all
    end function

    integer(c_int) function nw_allgatherv(group, part, len, all, lens) &
        bind(C, name='nw_allgatherv')
      import
      type(nw_group), value :: group
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: part
      !DIR$ IGNORE_TKR part
      type(*), dimension(*) :: part
      integer(c_size_t), value :: len
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: all
      !DIR$ IGNORE_TKR all
      type(*), dimension(*) :: all
      integer(c_size_t), dimension(*), intent(in) :: lens
    end function

    integer(c_int) function nw_alltoall(group, outgoing, incoming, len) &
        bind(C, name='nw_alltoall')
      import
      type(nw_group), value :: group
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: outgoing
      !DIR$ IGNORE_TKR outgoing
      type(*), dimension(*) :: outgoing
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: incoming
      !DIR$ IGNORE_TKR incoming
      type(*), dimension(*) :: incoming
      integer(c_size_t), value :: len
    end function

    integer(c_int) function nw_alltoallv(group, outgoing, outgoing_lens, incoming, incoming_lens) &
        bind(C, name='nw_alltoallv')
      import
      type(nw_group), value :: group
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: outgoing
      !DIR$ IGNORE_TKR outgoing
      type(*), dimension(*) :: outgoing
      integer(c_size_t), dimension(*), intent(in) :: outgoing_lens
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: incoming
      !DIR$ IGNORE_TKR incoming
      type(*), dimension(*) :: incoming
      integer(c_size_t), dimension(*), intent(in) :: incoming_lens
    end function

    integer(c_int) function nw_rank(group, rank) &
        bind(C, name='nw_rank')
      import
      type(nw_group), value :: group
      integer(c_int), intent(out) :: rank
    end function

    integer(c_int) function nw_size(group, size) &
        bind(C, name='nw_size')
      import
      type(nw_group), value :: group
      integer(c_int), intent(out) :: size
    end function

    integer(c_int) function nw_duplicate(group, made) &
        bind(C, name='nw_duplicate')
      import
      type(nw_group), value :: group
      type(nw_group), intent(inout) :: made
    end function

    integer(c_int) function nw_split(group, color, key, made) &
        bind(C, name='nw_split')
      import
      type(nw_group), value :: group
      integer(c_int), value :: color
      integer(c_int), value :: key
      type(nw_group), intent(inout) :: made
    end function

    integer(c_int) function nw_split_by_node(group, key, made) &
        bind(C, name='nw_split_by_node')
      import
      type(nw_group), value :: group
      integer(c_int), value :: key
      type(nw_group), intent(inout) :: made
    end function

    integer(c_int) function nw_subgroup(group, ranks, count, made) &
        bind(C, name='nw_subgroup')
      import
      type(nw_group), value :: group
      integer(c_int), dimension(*), intent(in) :: ranks
      integer(c_size_t), value :: count
      type(nw_group), intent(inout) :: made
    end function

    integer(c_int) function nw_group_free(group) &
        bind(C, name='nw_group_free')
      import
      type(nw_group), intent(inout) :: group
    end function

    integer(c_int) function raw_nw_listen(config, address, listener) &
        bind(C, name='nw_listen')
      import
      type(nw_config), value :: config
      character(kind=c_char), dimension(*), intent(in) :: address
      type(nw_listener), intent(inout) :: listener
    end function

    type(c_ptr) function nw_listener_address(listener) &
        bind(C, name='nw_listener_address')
      import
      type(nw_listener), value :: listener
    end function

    integer(c_int) function nw_accept(listener, timeout, channel) &
        bind(C, name='nw_accept')
      import
      type(nw_listener), value :: listener
      real(c_double), value :: timeout
      type(nw_channel), intent(inout) :: channel
    end function

    integer(c_int) function nw_listener_any(listener, channel) &
        bind(C, name='nw_listener_any')
      import
      type(nw_listener), value :: listener
      type(nw_channel), intent(inout) :: channel
    end function

    integer(c_int) function nw_listener_free(listener) &
        bind(C, name='nw_listener_free')
      import
      type(nw_listener), intent(inout) :: listener
    end function

    integer(c_int) function raw_nw_connect(config, address, timeout, channel) &
        bind(C, name='nw_connect')
      import
      type(nw_config), value :: config
      character(kind=c_char), dimension(*), intent(in) :: address
      real(c_double), value :: timeout
      type(nw_channel), intent(inout) :: channel
    end function

    integer(c_int) function nw_loan_new(channel, len, loan, data) &
        bind(C, name='nw_loan_new')
      import
      type(nw_channel), value :: channel
      integer(c_size_t), value :: len
      type(nw_loan), intent(inout) :: loan
      type(c_ptr), intent(out) :: data
    end function

    integer(c_int) function nw_loan_send(loan, tag, len, timeout) &
        bind(C, name='nw_loan_send')
      import
      type(nw_loan), intent(inout) :: loan
      integer(c_int), value :: tag
      integer(c_size_t), value :: len
      real(c_double), value :: timeout
    end function

    integer(c_int) function nw_loan_free(loan) &
        bind(C, name='nw_loan_free')
      import
      type(nw_loan), intent(inout) :: loan
    end function

    integer(c_int) function nw_recv_in_place(channel, tag, timeout, message, data, status) &
        bind(C, name='nw_recv_in_place')
      import
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      real(c_double), value :: timeout
      type(nw_message), intent(inout) :: message
      type(c_ptr), intent(out) :: data
      type(nw_status), optional, intent(out) :: status
    end function

    integer(c_int) function nw_message_free(message) &
        bind(C, name='nw_message_free')
      import
      type(nw_message), intent(inout) :: message
    end function

    integer(c_int) function nw_alloc(channel, len, buffer, data) &
        bind(C, name='nw_alloc')
      import
      type(nw_channel), value :: channel
      integer(c_size_t), value :: len
      type(nw_buffer), intent(inout) :: buffer
      type(c_ptr), intent(out) :: data
    end function

    integer(c_int) function nw_buffer_free(buffer) &
        bind(C, name='nw_buffer_free')
      import
      type(nw_buffer), intent(inout) :: buffer
    end function

    integer(c_int) function nw_op_new(combine, context, item_len, is_commutative, op) &
        bind(C, name='nw_op_new')
      import
      type(c_funptr), value :: combine
      type(c_ptr), value :: context
      integer(c_size_t), value :: item_len
      integer(c_int), value :: is_commutative
      integer(c_int), intent(out) :: op
    end function

    integer(c_int) function nw_op_free(op) &
        bind(C, name='nw_op_free')
      import
      integer(c_int), value :: op
    end function

    integer(c_int) function nw_reduce(group, root, data, result, count, datatype, op) &
        bind(C, name='nw_reduce')
      import
      type(nw_group), value :: group
      integer(c_int), value :: root
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: data
      !DIR$ IGNORE_TKR data
      type(*), dimension(*) :: data
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: result
      !DIR$ IGNORE_TKR result
      type(*), dimension(*) :: result
      integer(c_size_t), value :: count
      integer(c_int), value :: datatype
      integer(c_int), value :: op
    end function

    integer(c_int) function nw_allreduce(group, data, result, count, datatype, op) &
        bind(C, name='nw_allreduce')
      import
      type(nw_group), value :: group
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: data
      !DIR$ IGNORE_TKR data
      type(*), dimension(*) :: data
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: result
      !DIR$ IGNORE_TKR result
      type(*), dimension(*) :: result
      integer(c_size_t), value :: count
      integer(c_int), value :: datatype
      integer(c_int), value :: op
    end function

    integer(c_int) function nw_scan(group, data, count, datatype, op) &
        bind(C, name='nw_scan')
      import
      type(nw_group), value :: group
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: data
      !DIR$ IGNORE_TKR data
      type(*), dimension(*) :: data
      integer(c_size_t), value :: count
      integer(c_int), value :: datatype
      integer(c_int), value :: op
    end function

    integer(c_int) function nw_exclusive_scan(group, data, result, count, datatype, op) &
        bind(C, name='nw_exclusive_scan')
      import
      type(nw_group), value :: group
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: data
      !DIR$ IGNORE_TKR data
      type(*), dimension(*) :: data
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: result
      !DIR$ IGNORE_TKR result
      type(*), dimension(*) :: result
      integer(c_size_t), value :: count
      integer(c_int), value :: datatype
      integer(c_int), value :: op
    end function

    integer(c_int) function nw_reduce_scatter(group, data, part, counts, datatype, op) &
        bind(C, name='nw_reduce_scatter')
      import
      type(nw_group), value :: group
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: data
      !DIR$ IGNORE_TKR data
      type(*), dimension(*) :: data
      !GCC$ ATTRIBUTES NO_ARG_CHECK :: part
      !DIR$ IGNORE_TKR part
      type(*), dimension(*) :: part
      integer(c_size_t), dimension(*), intent(in) :: counts
      integer(c_int), value :: datatype
      integer(c_int), value :: op
    end function

    integer(c_int) function raw_nw_isend(channel, tag, data, len, request) &
        bind(C, name='nw_isend')
      import
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      type(c_ptr), value :: data
      integer(c_size_t), value :: len
      type(nw_request), intent(inout) :: request
    end function

    integer(c_int) function raw_nw_irecv(channel, tag, buffer, capacity, request) &
        bind(C, name='nw_irecv')
      import
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      type(c_ptr), value :: buffer
      integer(c_size_t), value :: capacity
      type(nw_request), intent(inout) :: request
    end function

    integer(c_int) function nw_wait(request, status) &
        bind(C, name='nw_wait')
      import
      type(nw_request), intent(inout) :: request
      type(nw_status), optional, intent(out) :: status
    end function

    integer(c_int) function nw_wait_all(requests, count, statuses) &
        bind(C, name='nw_wait_all')
      import
      type(nw_request), intent(inout) :: requests(*)
      integer(c_size_t), value :: count
      type(nw_status), optional, intent(out) :: statuses(*)
    end function

    integer(c_int) function nw_wait_any(requests, count, timeout, position, status) &
        bind(C, name='nw_wait_any')
      import
      type(nw_request), intent(inout) :: requests(*)
      integer(c_size_t), value :: count
      real(c_double), value :: timeout
      integer(c_size_t), intent(out) :: position
      type(nw_status), optional, intent(out) :: status
    end function

    integer(c_int) function nw_test(request, is_done, status) &
        bind(C, name='nw_test')
      import
      type(nw_request), intent(inout) :: request
      integer(c_int), intent(out) :: is_done
      type(nw_status), optional, intent(out) :: status
    end function

    integer(c_int) function nw_cancel(request, status) &
        bind(C, name='nw_cancel')
      import
      type(nw_request), intent(inout) :: request
      type(nw_status), optional, intent(out) :: status
    end function

    integer(c_int) function nw_config_new(config) &
        bind(C, name='nw_config_new')
      import
      type(nw_config), intent(inout) :: config
    end function

    integer(c_int) function raw_nw_config_set(config, name, value) &
        bind(C, name='nw_config_set')
      import
      type(nw_config), value :: config
      character(kind=c_char), dimension(*), intent(in) :: name
      character(kind=c_char), dimension(*), intent(in) :: value
    end function

    integer(c_int) function nw_config_free(config) &
        bind(C, name='nw_config_free')
      import
      type(nw_config), intent(inout) :: config
    end function

    integer(c_int) function nw_init(config, world) &
        bind(C, name='nw_init')
      import
      type(nw_config), value :: config
      type(nw_group), intent(inout) :: world
    end function

    integer(c_int) function nw_init_with(config, rank, size, allgather, context, world) &
        bind(C, name='nw_init_with')
      import
      type(nw_config), value :: config
      integer(c_int), value :: rank
      integer(c_int), value :: size
      type(c_funptr), value :: allgather
      type(c_ptr), value :: context
      type(nw_group), intent(inout) :: world
    end function

    integer(c_int) function nw_finalize(world) &
        bind(C, name='nw_finalize')
      import
      type(nw_group), intent(inout) :: world
    end function

    integer(c_int) function nw_ticket_new(world, ticket) &
        bind(C, name='nw_ticket_new')
      import
      type(nw_group), value :: world
      type(nw_ticket), intent(inout) :: ticket
    end function

    integer(c_int) function nw_ticket_open(ticket, world) &
        bind(C, name='nw_ticket_open')
      import
      type(nw_ticket), intent(inout) :: ticket
      type(nw_group), intent(inout) :: world
    end function

    integer(c_int) function nw_ticket_free(ticket) &
        bind(C, name='nw_ticket_free')
      import
      type(nw_ticket), intent(inout) :: ticket
    end function
  end interface

contains

    integer(c_int) function nw_refuse(reason) result(code)
      character(*), intent(in) :: reason
      code = raw_nw_refuse(trim(reason) // c_null_char)
    end function

    integer(c_int) function nw_listen(config, address, listener) result(code)
      type(nw_config), value :: config
      character(*), intent(in) :: address
      type(nw_listener), intent(inout) :: listener
      code = raw_nw_listen(config, trim(address) // c_null_char, listener)
    end function

    integer(c_int) function nw_connect(config, address, timeout, channel) result(code)
      type(nw_config), value :: config
      character(*), intent(in) :: address
      real(c_double), value :: timeout
      type(nw_channel), intent(inout) :: channel
      code = raw_nw_connect(config, trim(address) // c_null_char, timeout, channel)
    end function

    integer(c_int) function nw_isend(channel, tag, data, len, request) result(code)
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      type(*), dimension(..), target, asynchronous :: data
      integer(c_size_t), value :: len
      type(nw_request), intent(inout) :: request
      if (.not. is_contiguous(data)) then
        request = nw_request()
        code = nw_refuse('the buffer of a request must be contiguous')
        return
      end if
      code = raw_nw_isend(channel, tag, c_loc(data), len, request)
    end function

    integer(c_int) function nw_irecv(channel, tag, buffer, capacity, request) result(code)
      type(nw_channel), value :: channel
      integer(c_int), value :: tag
      type(*), dimension(..), target, asynchronous :: buffer
      integer(c_size_t), value :: capacity
      type(nw_request), intent(inout) :: request
      if (.not. is_contiguous(buffer)) then
        request = nw_request()
        code = nw_refuse('the buffer of a request must be contiguous')
        return
      end if
      code = raw_nw_irecv(channel, tag, c_loc(buffer), capacity, request)
    end function

    integer(c_int) function nw_config_set(config, name, value) result(code)
      type(nw_config), value :: config
      character(*), intent(in) :: name
      character(*), intent(in) :: value
      code = raw_nw_config_set(config, trim(name) // c_null_char, trim(value) // c_null_char)
    end function

  ! The bytes of a number, or of an array of numbers of any shape.
  integer(c_size_t) function nw_sizeof(buffer)
    class(*), dimension(..), intent(in) :: buffer
    nw_sizeof = size(buffer, kind=c_size_t) * (storage_size(buffer) / 8)
  end function

  ! The text that nw_last_error or nw_strerror has returned.
  function nw_text(pointer) result(text)
    type(c_ptr), intent(in) :: pointer
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    interface
      integer(c_size_t) function strlen(string) bind(C)
        import
        type(c_ptr), value :: string
      end function
    end interface
    call c_f_pointer(pointer, letters, [strlen(pointer)])
    allocate (character(size(letters)) :: text)
    text = transfer(letters, text)
  end function

  ! Stops the program with the text of the last error, unless the code is NW_OK.
  subroutine nw_check(code)
    use, intrinsic :: iso_fortran_env, only: error_unit
    integer(c_int), intent(in) :: code
    if (code /= NW_OK) then
      write (error_unit, '(2a)') 'nearwire: ', nw_text(nw_last_error())
      error stop 1
    end if
  end subroutine
end module
