//! Runs a test's cases in a child process whose memory and processor time are capped, and makes up cases for it.

mod parsers;
mod templates;

use std::{
    env,
    fmt::Debug,
    fs::{self, File},
    os::unix::fs::FileExt,
    process::Command,
    thread,
};

use fastrand::Rng;
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage, setrlimit};

use super::Reach;

/// The cases may raise the peak memory by this much, which is half of the documented limit for a template.
const MOST_MEMORY: u64 = 16 << 20;
/// An allocation past this fails at once, so that it cannot harm the machine. It has room for the compiler's stack.
const MOST_ADDRESS_SPACE: u64 = 256 << 20;
/// A case that takes this many seconds of processor time counts as endless.
const MOST_SECONDS: u64 = 20;
/// This is set in the child, and names the file in which it notes each case before running it.
const CASE_FILE: &str = "TRIMTAB_FUZZ_CASE_FILE";

/// Runs the calling test again in a capped child process, in which this function runs the cases. The test fails, and
/// names the case, if one panics, overflows a stack of 2 MiB, or passes a cap.
pub fn capped<T: Debug>(cases: impl IntoIterator<Item = T>, run: impl Fn(&T, &Reach)) {
    let Some(path) = env::var_os(CASE_FILE) else { return run_test_in_child() };
    let limit = |resource, soft: u64| {
        let (_, hard) = getrlimit(resource).unwrap();
        setrlimit(resource, soft.min(hard), hard).unwrap();
    };
    limit(Resource::RLIMIT_CORE, 0);
    limit(Resource::RLIMIT_AS, memory("VmSize") + MOST_ADDRESS_SPACE);
    let (file, reach, resident) = (File::create(path).unwrap(), Reach::default(), peak_memory());
    for case in cases {
        file.write_all_at(format!("{case:?}\n").as_bytes(), 0).unwrap();
        let usage = getrusage(UsageWho::RUSAGE_SELF).unwrap();
        limit(Resource::RLIMIT_CPU, (usage.user_time() + usage.system_time()).tv_sec() as u64 + MOST_SECONDS);
        run(&case, &reach);
        let growth = peak_memory().saturating_sub(resident);
        assert!(growth <= MOST_MEMORY, "the memory has grown by {} MiB", growth >> 20);
    }
    reach.assert_enough();
}

fn run_test_in_child() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", "--nocapture", thread::current().name().unwrap()]).env(CASE_FILE, file.path());
    // With these settings glibc reserves no address space for each thread, and gives large blocks back at once.
    child.env("MALLOC_ARENA_MAX", "1").env("MALLOC_MMAP_THRESHOLD_", "131072").env("RUST_BACKTRACE", "0");
    let output = child.output().unwrap();
    let (noted, errors) = (fs::read(file.path()).unwrap(), String::from_utf8_lossy(&output.stderr));
    let noted = String::from_utf8_lossy(&noted);
    let case = noted.lines().next().expect("the child ran no case");
    let last_errors = &errors[errors.ceil_char_boundary(errors.len().saturating_sub(1000))..];
    assert!(output.status.success(), "{} on the case {case}\n{last_errors}", output.status);
}

/// Returns the peak of the heap and the stacks. The pages of the test binary are left out, because they come to tens
/// of MiB in a debug build, and the kernel maps a different number of them on every run.
fn peak_memory() -> u64 {
    memory("VmHWM").saturating_sub(memory("RssFile"))
}

/// Returns a field of this process's status in bytes.
fn memory(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
}

/// Runs random cases as [`capped`] does. They are the same on every run, unless `TRIMTAB_FUZZ_SEED` chooses others.
/// `TRIMTAB_FUZZ_TIMES` multiplies their number.
pub fn fuzz<T: Debug>(cases: u64, generate: impl Fn(&mut Rng) -> T, run: impl Fn(&T, &Reach)) {
    let setting = |name| env::var(name).map_or(1, |number| number.parse().unwrap());
    let mut rng = Rng::with_seed(setting("TRIMTAB_FUZZ_SEED"));
    capped((0..cases * setting("TRIMTAB_FUZZ_TIMES")).map(|_| generate(&mut rng)), run);
}

/// Returns one of the examples with a few changes. Some make it hundreds of times longer or deeper.
pub fn damaged(rng: &mut Rng, examples: &[impl AsRef<[u8]>]) -> Vec<u8> {
    const ODD: [&str; 12] =
        ["0", "-1", "4294967296", "18446744073709551615", "1e308", ".", "é", "\0", "\"", "\\", "null", " "];
    let span = |rng: &mut Rng, length: usize| {
        let start = rng.usize(..=length);
        start..length.min(start + rng.usize(..12))
    };
    let mut bytes = rng.choice(examples).unwrap().as_ref().to_vec();
    for _ in 0..rng.usize(1..4) {
        let (place, other) = (span(rng, bytes.len()), rng.choice(examples).unwrap().as_ref());
        let (place, new) = match rng.u8(..6) {
            0 => (place, Vec::new()),
            1 => (place.start..place.end.min(place.start + 1), vec![rng.u8(..)]),
            2 => (place.start..place.start, rng.choice(ODD).unwrap().into()),
            3 => (place, rng.choice(ODD).unwrap().into()),
            4 => (place, other[span(rng, other.len())].into()),
            _ => (place.clone(), bytes[place].repeat(1 << rng.u8(..13))),
        };
        bytes.splice(place, new);
    }
    bytes
}

pub fn damaged_text(rng: &mut Rng, examples: &[&str]) -> String {
    String::from_utf8_lossy(&damaged(rng, examples)).into()
}
