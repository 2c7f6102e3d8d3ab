! nearwire for Fortran 2018: compile this file with your program, and link with -lnearwire.
! Generated from nearwire.h by `make headers`. That header describes each call.
!
! - A length is in bytes, as nw_sizeof gives it. Ranks and positions count from 0.
! - For no settings, pass nw_config().
! - The buffer of a request must be contiguous, and declared asynchronous.
module nearwire
  use, intrinsic :: iso_c_binding
  implicit none

@CONSTANTS@

@HANDLES@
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
@FUNCTIONS@
  end interface

contains

@WRAPPERS@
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
