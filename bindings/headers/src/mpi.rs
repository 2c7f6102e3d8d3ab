//! `mpi.h`, from the MPI layer's source.

use std::fs::read_to_string;
use std::path::Path;

use crate::{matches, wrapped};

pub fn header(source: &Path) -> String {
    let abi = read_to_string(source.join("abi.rs")).unwrap();
    let lists = matches(r"(handles|integers)! \{ (\w+):([^}]*)\}", &abi);
    let modules =
        matches::<1>(r"mod (\w+);", &read_to_string(source.join("calls/mod.rs")).unwrap());
    let chapter = |[module]: [String; 1]| {
        let text = read_to_string(source.join(format!("calls/{module}.rs"))).unwrap();
        format!("\n/* {} */\n{}", module.replace('_', " "), prototypes(&text))
    };
    include_str!("../templates/mpi.h")
        .replace("@CONSTANTS@\n", &lists.into_iter().map(constants).collect::<String>())
        .replace("@FUNCTIONS@\n", &modules.into_iter().map(chapter).collect::<String>())
}

fn constants([kind, name, list]: [String; 3]) -> String {
    let define = |[constant, value]: [String; 2]| match &*kind {
        "handles" => format!("#define {constant} (({name}){value})\n"),
        _ => format!("#define {constant} ({value})\n"),
    };
    let typedef =
        name.strip_prefix("MPI_").map(|noun| format!("typedef struct MPI_ABI_{noun} *{name};\n"));
    let defines: String = matches(r"(\w+) = (-?\w+)", &list).into_iter().map(define).collect();
    format!("\n{}{defines}", typedef.unwrap_or_default())
}

fn prototypes(text: &str) -> String {
    let mut functions: Vec<[String; 3]> =
        matches(r"(?:#\[apply\(export\)\]|export! \{)\s*fn (\$?\w+)\(([^)]*)\) -> (\w+)", text);
    // The macro `sends` defines its three functions once for each mode.
    let templates: Vec<_> = functions.extract_if(.., |[name, ..]| name.starts_with('$')).collect();
    for names in matches::<3>(r"sends!\(\w+: (\w+), (\w+), (\w+)\)", text) {
        let instance =
            |(name, [_, parameters, result]): (_, [String; 3])| [name, parameters, result];
        functions.extend(names.into_iter().zip(templates.clone()).map(instance));
    }
    let prototype = |[name, parameters, result]: [String; 3]| {
        let parameters = matches(r"_?(\w+): ([^,]+)", &parameters);
        let mut parameters: Vec<_> =
            parameters.iter().map(|[name, kind]| declare(kind, name)).collect();
        match &*name {
            "MPI_Pcontrol" => parameters.push("...".into()),
            _ if parameters.is_empty() => parameters.push("void".into()),
            _ => {}
        }
        let start = format!("NEARWIRE_MPI({}, {name}, (", declare(&result, "").trim());
        wrapped(&start, &parameters, "));\n", "")
    };
    functions.into_iter().map(prototype).collect()
}

/// C's declaration of a variable of this Rust type.
fn declare(kind: &str, name: &str) -> String {
    match (kind, kind.strip_suffix('>').and_then(|kind| kind.split_once('<'))) {
        (_, Some(("In", inner))) => format!("const {}", declare(inner, &format!("*{name}"))),
        (_, Some((_, "[c_int; 3]"))) => format!("int {name}[][3]"),
        (_, Some((_, inner))) => declare(inner, &format!("*{name}")),
        ("Source", _) => format!("const void *{name}"),
        ("Address" | "Slot", _) => format!("void *{name}"),
        ("Result" | "c_int", _) => format!("int {name}"),
        ("c_char", _) => format!("char {name}"),
        ("f64", _) => format!("double {name}"),
        _ => format!("{kind} {name}"),
    }
}
