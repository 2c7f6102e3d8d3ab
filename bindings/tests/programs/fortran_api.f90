! What the Fortran module adds to the C API, on one rank.
program fortran_api
  use nearwire
  implicit none
  type(nw_config) :: config
  type(nw_group) :: world
  type(nw_channel) :: own
  type(nw_request) :: request
  type(nw_status) :: status
  real(c_double), allocatable, asynchronous :: grid(:, :)
  integer(c_int16_t), asynchronous :: number
  character(20) :: name = 'heap_limit'

  call nw_check(nw_config_new(config))
  call nw_check(nw_config_set(config, name, '1 GiB'))
  call nw_check(nw_init(config, world))
  call nw_check(nw_channel_new(world, 0, own))
  allocate (grid(3, 4), source=0d0)
  if (nw_sizeof(grid) /= 96 .or. nw_sizeof(grid(2, :)) /= 32) error stop 'sizes of arrays'

  if (nw_irecv(own, 1, grid(2, :), 32_c_size_t, request) /= NW_ERR_ARGUMENT) error stop 'a row'
  if (index(nw_text(nw_last_error()), 'contiguous') == 0) error stop 'its text'
  call nw_check(nw_irecv(own, 1, grid(:, 2), nw_sizeof(grid(:, 2)), request))
  call nw_check(nw_send(own, 1, [1d0, 2d0, 3d0], 24_c_size_t))
  call nw_check(nw_wait(request, status))
  call nw_check(nw_send(own, 2, grid(2, :), 32_c_size_t))
  call nw_check(nw_recv(own, 2, grid(3, :), 32_c_size_t))
  if (status%len /= 24 .or. nint(sum(grid)) /= 5 .or. nint(grid(3, 2)) /= 2) error stop 'sections'

  number = 0
  call nw_check(nw_irecv(own, 3, number, nw_sizeof(number), request))
  call nw_check(nw_send(own, 3, 7_c_int16_t, 2_c_size_t))
  call nw_check(nw_wait(request))
  if (number /= 7 .or. nw_sizeof(number) /= 2) error stop 'a scalar'
  call nw_check(nw_finalize(world))
  print '(a)', 'passed'
end program
