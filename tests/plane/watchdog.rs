//! Small shells that tidy up after this process, even when it runs no destructors.
//!
//! Each waits for the end of a pipe, which the kernel closes however its writers die. Each has a
//! process group of its own, so that a signal to ours, such as Ctrl-C, does not reach it.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

/// Held open by this process and by every [`Reaper`]. A [`Sweeper`] waits for its end, so that
/// nothing is left running to write to the directory that it removes.
static ALIVE: LazyLock<(PipeReader, PipeWriter)> = LazyLock::new(|| io::pipe().expect("a pipe can be opened"));

/// Leads a new process group, and kills it once dropped or orphaned.
///
/// A group, unlike a process id, exists before the process to guard does and cannot be reused
/// while its leader lives: there is no unguarded moment, and no stranger can be hit.
pub struct Reaper(Child);

impl Reaper {
    pub fn spawn() -> io::Result<Self> {
        after_end_of_input("kill -s KILL -- -$$").stdin(Stdio::piped()).stdout(ALIVE.1.try_clone()?).spawn().map(Self)
    }

    /// Makes `command` start in the group.
    pub fn guard(&self, command: &mut Command) {
        command.process_group(self.0.id().cast_signed());
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // Waiting closes the shell's input first.
        let _ = self.0.wait();
    }
}

/// Removes a directory if orphaned. Dropping it calls that off.
pub struct Sweeper(Child);

impl Sweeper {
    pub fn spawn(dir: &Path) -> io::Result<Self> {
        // A killed process can still finish the write that it was in.
        after_end_of_input(r#"rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#)
            .arg(dir)
            .stdin(ALIVE.0.try_clone()?)
            .stdout(Stdio::null())
            .spawn()
            .map(Self)
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn after_end_of_input(action: &str) -> Command {
    let script = format!("trap '' HUP INT TERM; read -r _; {action}");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, "plane-watchdog"]).stderr(Stdio::null()).process_group(0);
    shell
}
