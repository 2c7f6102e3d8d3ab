! Each rank's numbers go once around a ring, and every rank adds up what it sees.
!
!     gfortran PREFIX/include/nearwire.f90 ring.f90 $(pkg-config --libs nearwire) -o ring
!     nearwire run -n 4 -- ./ring
program ring
  use nearwire
  implicit none
  integer(c_int), parameter :: tag = 1
  type(nw_group) :: world
  type(nw_channel) :: left, right
  type(nw_request) :: requests(2)
  type(nw_status) :: statuses(2)
  integer(c_int) :: rank, ranks, step
  real(c_double), asynchronous :: outgoing(5000), incoming(5000)
  real(c_double) :: own, seen, total

  call nw_check(nw_init(nw_config(), world))
  call nw_check(nw_rank(world, rank))
  call nw_check(nw_size(world, ranks))
  call nw_check(nw_channel_new(world, modulo(rank - 1, ranks), left))
  call nw_check(nw_channel_new(world, modulo(rank + 1, ranks), right))

  outgoing = rank + 1
  own = sum(outgoing)
  seen = 0
  do step = 1, ranks
    call nw_check(nw_irecv(left, tag, incoming, nw_sizeof(incoming), requests(1)))
    call nw_check(nw_isend(right, tag, outgoing, nw_sizeof(outgoing), requests(2)))
    call nw_check(nw_wait_all(requests, 2_c_size_t, statuses))
    if (statuses(1)%source /= modulo(rank - 1, ranks)) error stop 'a message from the wrong rank'
    seen = seen + sum(incoming)
    outgoing = incoming
  end do

  call nw_check(nw_allreduce(world, own, total, 1_c_size_t, NW_DOUBLE, NW_SUM))
  if (abs(seen - total) > 0) error stop 'the sums differ'
  if (rank == 0) print '(a, i0, a, i0, a)', 'ok: sum ', nint(total), ' on ', ranks, ' ranks'

  call nw_check(nw_channel_free(left))
  call nw_check(nw_channel_free(right))
  call nw_check(nw_finalize(world))
end program
