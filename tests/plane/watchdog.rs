//! Small shell processes that clean up after this process, even when it exits without running destructors.
//!
//! Each shell waits for the end of a pipe, which the kernel closes when its writers exit for any reason.
//! Each has its own process group, so that a signal to this process's group, such as Ctrl-C, does not reach it.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

/// This process and every [`Reaper`] hold this pipe open.
/// A [`Sweeper`] waits for it to close, so that no process is left to write to the directory that it removes.
static ALIVE: LazyLock<(PipeReader, PipeWriter)> = LazyLock::new(|| io::pipe().expect("a pipe can be opened"));

/// A shell that leads a new process group. It kills the group when it is dropped or this process exits.
///
/// A group, unlike a process id, exists before the guarded process does, and cannot be reused while its leader lives.
/// So the process is never unguarded, and an unrelated process is never killed.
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
        // `wait` first closes the shell's input, which makes the shell kill the group.
        let _ = self.0.wait();
    }
}

/// A shell that removes a directory after this process has exited. Dropping it cancels the removal.
pub struct Sweeper(Child);

impl Sweeper {
    pub fn spawn(dir: &Path) -> io::Result<Self> {
        // A killed process can still finish a write that it had started, so a failed removal is tried once more.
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

/// Returns a shell command that runs `action` when its standard input is closed.
fn after_end_of_input(action: &str) -> Command {
    let script = format!("trap '' HUP INT TERM; read -r _; {action}");
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, "plane-watchdog"]).stderr(Stdio::null()).process_group(0);
    shell
}
