//! Has the linker make less of the binary resident, by about 3 MiB in the agent.

use std::{env, fs, path::PathBuf, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    // Every process reads its relocations whole as it starts.
    let packed_relocations = "-Wl,-z,pack-relative-relocs".to_owned();
    let layout = format!("-T{}/layout.ld", variable("CARGO_MANIFEST_DIR"));
    for argument in [packed_relocations, layout].iter().filter(|argument| works_here(argument)) {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}

/// Whether an empty program links with it, and runs. Neither argument suits every linker and C library.
fn works_here(argument: &str) -> bool {
    let [source, program] = ["probe.rs", "probe"].map(|name| PathBuf::from(variable("OUT_DIR")).join(name));
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(&source).arg("-o").arg(&program).arg(format!("-Clink-arg={argument}"));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    variable("HOST") == variable("TARGET")
        && fs::write(&source, "fn main() {}").is_ok()
        && succeeds(&mut rustc)
        && succeeds(&mut Command::new(&program))
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
