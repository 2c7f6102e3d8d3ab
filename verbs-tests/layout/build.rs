//! Writes a check for each item of the binding, so that none can be forgotten. One that
//! `ibverbs-sys` lacks stops the tests from compiling.

use std::path::Path;

use syn::{Field, Ident, Item, ItemConst, Type};

const BINDING: &str = "../../src/sys/verbs/ffi.rs";

/// The enums that `ibverbs-sys` makes into newtypes.
const NEWTYPES: [&str; 3] = ["ibv_access_flags", "ibv_qp_attr_mask", "ibv_send_flags"];

/// The enums that it makes into modules.
const MODULES: [&str; 6] = [
    "ibv_port_state",
    "ibv_qp_state",
    "ibv_qp_type",
    "ibv_wc_opcode",
    "ibv_wc_status",
    "ibv_wr_opcode",
];

/// What it hides, lacks or has extended. `src/special_cases.rs` checks these.
const SPECIAL_CASES: [&str; 10] = [
    "size of ibv_port_attr",
    "ibv_wc.wr_id",
    "ibv_wc.status",
    "ibv_wc.opcode",
    "ibv_wc.vendor_err",
    "ibv_wc.byte_len",
    "ibv_wc.__bindgen_anon_1",
    "IB_UVERBS_QPF_GRH_REQUIRED",
    "ib_uverbs_query_port_flags",
    // The loader is no C type.
    "Library",
];

fn main() {
    println!("cargo::rerun-if-changed={BINDING}");
    let source = std::fs::read_to_string(BINDING).expect("the binding is readable");
    let binding = syn::parse_file(&source).expect("the binding is valid Rust");
    let checks: String = binding.items.iter().map(check_item).collect();
    let directory = std::env::var_os("OUT_DIR").expect("Cargo sets it");
    std::fs::write(Path::new(&directory).join("checks.rs"), checks).expect("OUT_DIR is writable");
}

fn check_item(item: &Item) -> String {
    let (name, check) = match item {
        Item::Struct(item) => (&item.ident, check_fields(&item.ident, &item.fields)),
        Item::Union(item) => (&item.ident, check_fields(&item.ident, &item.fields.named)),
        Item::Type(item) => (&item.ident, check_type(&item.ident)),
        Item::Const(item) => (&item.ident, check_constant(item)),
        Item::Impl(_) | Item::Use(_) => return String::new(),
        _ => panic!("the binding has a kind of item that nothing checks"),
    };
    if is_special(&name.to_string()) {
        return String::new();
    }
    format!("#[test]\nfn {name}() {{\n{check}}}\n")
}

fn is_special(name: &str) -> bool {
    SPECIAL_CASES.contains(&name)
}

fn check_type(name: &Ident) -> String {
    if is_special(&format!("size of {name}")) {
        return String::new();
    }
    let suffix = if MODULES.iter().any(|module| name == module) { "::Type" } else { "" };
    format!("assert_eq!(Layout::new::<ours::{name}>(), Layout::new::<theirs::{name}{suffix}>());\n")
}

fn check_fields<'a>(name: &Ident, fields: impl IntoIterator<Item = &'a Field>) -> String {
    let mut checks = check_type(name);
    for field in fields {
        let field = field.ident.as_ref().expect("C fields have names");
        // `_unused` is bindgen's private filling for an opaque type.
        if field != "_unused" && !is_special(&format!("{name}.{field}")) {
            checks += &format!("same_field!({name}, {field});\n");
        }
    }
    checks
}

fn check_constant(ItemConst { ident: name, ty, .. }: &ItemConst) -> String {
    let Type::Path(path) = &**ty else { panic!("{name} is no integer") };
    let kind = path.path.segments.last().expect("a path is not empty").ident.to_string();
    let theirs = if NEWTYPES.contains(&&*kind) {
        format!("{kind}::{name}.0")
    } else if MODULES.contains(&&*kind) {
        format!("{kind}::{name}")
    } else {
        name.to_string()
    };
    format!("assert_eq!(ours::{name}, theirs::{theirs});\n")
}
