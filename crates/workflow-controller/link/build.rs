//! Links the optimized `workflow-controller` and `argosy` so that few of their pages are resident.
//!
//! A controller runs a small part of its code, but Linux maps 64 KiB or more around each page that is touched. `hot.ld`
//! puts that part side by side. A name there that no longer exists does no harm.

use std::env;
use std::path::Path;

fn main() {
    let setting = |name: &str| env::var(name).unwrap_or_default();
    let script = Path::new(&setting("CARGO_MANIFEST_DIR")).join("../workflow-controller/link/hot.ld");
    println!("cargo::rerun-if-changed={}", script.display());

    let is_glibc = setting("CARGO_CFG_TARGET_OS") == "linux" && setting("CARGO_CFG_TARGET_ENV") == "gnu";
    // lld and GNU ld read such a script. gold and mold do not.
    let flags = setting("CARGO_ENCODED_RUSTFLAGS");
    let has_other_linker = flags.contains("fuse-ld") || flags.contains("ld-path");
    if !is_glibc || has_other_linker || setting("PROFILE") != "release" {
        return;
    }
    println!("cargo::rustc-link-arg-bins=-T{}", script.display());
    // At a fixed address, as xtask links the static binaries. Relocations would take 2 MiB.
    if !setting("CARGO_CFG_TARGET_FEATURE").contains("crt-static") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
