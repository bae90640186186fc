//! Takes libfabric's types and constants from its headers. Nothing is linked.

use std::path::PathBuf;

fn main() {
    let headers = [
        "fabric",
        "fi_cm",
        "fi_domain",
        "fi_endpoint",
        "fi_errno",
        "fi_rma",
    ]
    .map(|name| format!("#include <rdma/{name}.h>\n"));
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    println!("cargo::rerun-if-changed=build.rs");
    bindgen::builder()
        .header_contents("libfabric.h", &headers.concat())
        .allowlist_type("fid?_.*")
        .allowlist_var("FI_.*")
        .prepend_enum_name(false)
        .size_t_is_usize(true)
        .derive_default(true)
        .derive_debug(false)
        .layout_tests(false)
        .generate_comments(false)
        .generate()
        .expect("libfabric's headers are missing: install libfabric-dev or libfabric-devel")
        .write_to_file(out.join("libfabric.rs"))
        .expect("OUT_DIR is writable");
}
