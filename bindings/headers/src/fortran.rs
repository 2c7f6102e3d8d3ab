//! The Fortran module, from the C header.

use crate::{matches, wrapped};

pub fn module(header: &str) -> String {
    let constant = |[name, value]: [String; 2]| match value.contains('e') {
        true => format!("  real(c_double), parameter :: {name} = {value}_c_double\n"),
        false => format!("  integer(c_int), parameter :: {name} = {value}\n"),
    };
    let handle = |[name]: [String; 1]| {
        format!("  type, bind(C) :: {name}\n    type(c_ptr) :: handle = c_null_ptr\n  end type\n")
    };
    let constants: String =
        matches(r"#define (NW_\w+) (\S+)", header).into_iter().map(constant).collect();
    let handles: String =
        matches(r"typedef struct (\w+) \w+;", header).into_iter().map(handle).collect();
    let functions = matches(r"(?m)^(int |const char \*)(nw_\w+)\(([^)]*)\);", header);
    let (interfaces, wrappers): (Vec<_>, String) = functions.into_iter().map(function).unzip();
    include_str!("../templates/nearwire.f90")
        .replace("@CONSTANTS@\n", &constants)
        .replace("@HANDLES@\n", &handles)
        .replace("@FUNCTIONS@\n", &interfaces.join("\n"))
        .replace("@WRAPPERS@\n", &wrappers)
}

/// The interface of a C function, and its wrapper if it needs one: to end strings, or to keep the
/// compiler from handing a request a copy of its buffer.
fn function([result, name, parameters]: [String; 3]) -> (String, String) {
    let parameters = matches(r"\s*([^,]*[ *])(\w+)(?:,|$)", &parameters);
    let names: Vec<_> = parameters.iter().map(|[_, name]| name.clone()).collect();
    let result = if result == "int " { "integer(c_int)" } else { "type(c_ptr)" };
    let is_request = matches!(&*name, "nw_isend" | "nw_irecv");
    let (mut outer, mut check, mut inner, mut arguments) =
        <(String, String, String, Vec<_>)>::default();
    for [kind, parameter] in &parameters {
        let mut declared = [(); 2].map(|()| declaration(kind.trim(), parameter));
        let mut argument = parameter.clone();
        if kind == "const char *" {
            declared[0] = format!("      character(*), intent(in) :: {parameter}\n");
            argument = format!("trim({parameter}) // c_null_char");
        } else if is_request && kind.ends_with("void *") {
            declared = ["type(*), dimension(..), target, asynchronous", "type(c_ptr), value"]
                .map(|kind| format!("      {kind} :: {parameter}\n"));
            argument = format!("c_loc({parameter})");
            check = format!(
                "      if (.not. is_contiguous({parameter})) then\n        request = nw_request()\n        \
                 code = nw_refuse('the buffer of a request must be contiguous')\n        return\n      end if\n"
            );
        }
        outer += &declared[0];
        inner += &declared[1];
        arguments.push(argument);
    }
    let interface = |local: &str| {
        let heading = wrapped(&format!("    {result} function {local}("), &names, ") &", " &");
        format!(
            "{heading}\n        bind(C, name='{name}')\n      import\n{inner}    end function\n"
        )
    };
    if arguments == names {
        return (interface(&name), String::new());
    }
    let heading =
        wrapped(&format!("    {result} function {name}("), &names, ") result(code)", " &");
    let call = wrapped(&format!("      code = raw_{name}("), &arguments, ")", " &");
    (
        interface(&format!("raw_{name}")),
        format!("{heading}\n{outer}{check}{call}\n    end function\n\n"),
    )
}

fn declaration(kind: &str, name: &str) -> String {
    let rank = if matches!(name, "requests" | "statuses") { "(*)" } else { "" };
    let declared = match kind {
        "int" => "integer(c_int), value".into(),
        "size_t" => "integer(c_size_t), value".into(),
        "double" => "real(c_double), value".into(),
        "int *" => "integer(c_int), intent(out)".into(),
        "size_t *" => "integer(c_size_t), intent(out)".into(),
        "const int *" => "integer(c_int), dimension(*), intent(in)".into(),
        "const size_t *" => "integer(c_size_t), dimension(*), intent(in)".into(),
        "const char *" => "character(kind=c_char), dimension(*), intent(in)".into(),
        "void **" | "const void **" => "type(c_ptr), intent(out)".into(),
        "void *" if name == "context" => "type(c_ptr), value".into(),
        // The directives let a buffer be a scalar too.
        "void *" | "const void *" => {
            return format!(
                "      !GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n      !DIR$ IGNORE_TKR {name}\n      \
                 type(*), dimension(*) :: {name}\n"
            );
        }
        "struct nw_status *" => "type(nw_status), optional, intent(out)".into(),
        _ if kind.ends_with("_fn") => "type(c_funptr), value".into(),
        _ => match &matches(r"^(?:const )?struct (\w+) \*(\*?)$", kind)[..] {
            [[handle, star]] if star.is_empty() => format!("type({handle}), value"),
            [[handle, _]] => format!("type({handle}), intent(inout)"),
            _ => panic!("no Fortran type is known for `{kind}`"),
        },
    };
    format!("      {declared} :: {name}{rank}\n")
}
