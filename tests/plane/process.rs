//! Runs a child process that logs to a file. The child is killed when its handle is dropped or this process exits.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};

use super::watchdog::Reaper;

/// The time that Kubernetes gives a Pod between SIGTERM and SIGKILL by default.
const GRACE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(5);
const TAIL_LINES: usize = 20;

pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
    _reaper: Reaper,
}

impl Process {
    /// Starts `command` with its stdout and stderr in the file `log`, which is replaced.
    pub fn spawn(command: &mut Command, log: impl Into<PathBuf>) -> Result<Self> {
        let log = log.into();
        let output = File::create(&log).with_context(|| format!("creating {}", log.display()))?;
        let reaper = Reaper::spawn().context("starting a watchdog")?;
        reaper.guard(command);

        let program = PathBuf::from(command.get_program());
        let child = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .with_context(|| format!("starting {}", program.display()))?;
        Ok(Self { name: file_name(&program), child, log, _reaper: reaper })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Returns everything that the process has written so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// Returns a field of the process's `/proc` status in MiB, such as `VmRSS` or its peak, `VmHWM`.
    pub fn memory_mib(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).expect("it is running");
        let line = status.lines().find(|line| line.starts_with(field)).expect("the field exists");
        line.split_whitespace().nth(1).and_then(|kib| kib.parse::<f64>().ok()).expect("it is a number") / 1024.0
    }

    /// Returns the CPU time that the process has used, in user and kernel mode together.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).expect("it is running");
        let after_name = stat.rsplit(") ").next().unwrap_or_default();
        // Linux reports both times in hundredths of a second, whatever the kernel's tick rate is.
        after_name.split(' ').skip(11).take(2).flat_map(str::parse::<f64>).sum::<f64>() / 100.0
    }

    /// Returns the exit status, or `None` while the process is running.
    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a child can be waited for")
    }

    /// Waits for the process to exit, and fails if that takes longer than `limit`.
    pub fn wait(&mut self, limit: Duration) -> Result<ExitStatus> {
        let started = Instant::now();
        while started.elapsed() < limit {
            if let Some(status) = self.exited() {
                return Ok(status);
            }
            thread::sleep(POLL);
        }
        Err(self.failure(&format!("is still running after {limit:?}")))
    }

    /// Sends SIGTERM and waits for the process to exit.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal("TERM")?;
        self.wait(GRACE)
    }

    pub fn signal(&mut self, name: &str) -> Result<()> {
        // Once the process has been reaped, its id may belong to another process.
        if self.exited().is_none() {
            let sent = Command::new("sh").args(["-c", &format!("kill -s {name} {}", self.id())]).status()?;
            ensure!(sent.success(), "could not send SIG{name} to {}", self.name);
        }
        Ok(())
    }

    /// Sends SIGKILL and waits for the process to exit.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Returns an error that reads "`<program>` `<what>`", followed by the end of the log.
    pub fn failure(&self, what: &str) -> anyhow::Error {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        anyhow!("{} {what}; its log ends:\n{tail}", self.name)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}
