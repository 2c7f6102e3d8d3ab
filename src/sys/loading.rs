//! What loading a library at run time needs.

/// glibc's `dlopen` seems to work in a static program, but what it loads then crashes.
pub fn check_can_load() -> Result<(), String> {
    // SAFETY: it only looks a name up.
    let is_static = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()) }.is_null();
    if is_static {
        Err("a program that is linked with -static cannot load it".into())
    } else {
        Ok(())
    }
}

/// The text of an error whose own says little.
pub fn with_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}
