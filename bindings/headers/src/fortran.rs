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
    include_str!("../templates/nearwire.f90")
        .replace("@CONSTANTS@\n", &constants)
        .replace("@HANDLES@\n", &handles)
        .replace(
            "@FUNCTIONS@\n",
            &functions.into_iter().map(interface).collect::<Vec<_>>().join("\n"),
        )
}

fn interface([result, name, parameters]: [String; 3]) -> String {
    let parameters = matches(r"\s*([^,]*[ *])(\w+)(?:,|$)", &parameters);
    let names: Vec<_> = parameters.iter().map(|[_, name]| name.clone()).collect();
    let result = if result == "int " { "integer(c_int)" } else { "type(c_ptr)" };
    let declarations: String =
        parameters.iter().map(|[kind, name]| declaration(kind.trim(), name)).collect();
    let heading = wrapped(&format!("    {result} function {name}("), &names, ") bind(C)", " &");
    format!("{heading}\n      import\n{declarations}    end function\n")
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
