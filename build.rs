//! Has the linker make less of the binary resident, by about 3 MiB in the agent.

use std::{env, process::Command};

/// An older loader refuses packed relocations.
const OLDEST_GLIBC: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=layout.ld");
    if is_linked_as_usual() && glibc().is_some_and(|version| version >= OLDEST_GLIBC) {
        // Every process reads them whole as it starts.
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
        println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", variable("CARGO_MANIFEST_DIR"));
    }
}

/// For this machine, and by lld or GNU ld: mold and gold cannot read `layout.ld`.
fn is_linked_as_usual() -> bool {
    let flags = variable("CARGO_ENCODED_RUSTFLAGS");
    variable("HOST") == variable("TARGET") && variable("RUSTC_LINKER").is_empty() && !flags.contains("link")
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn glibc() -> Option<(u32, u32)> {
    let printed = String::from_utf8(Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout).ok()?;
    let mut numbers = printed.trim().strip_prefix("glibc ")?.split('.').map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}
