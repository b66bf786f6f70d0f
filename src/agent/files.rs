//! The `files` source, which reports the content of a file or a URL.

use std::{
    fs::{self, File},
    io::Read,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::{self, Path},
    thread::sleep,
    time::Duration,
};

use anyhow::{Context, ensure};
use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::inotify::{AddWatchFlags, InitFlags, Inotify},
};

use super::{FactSink, http};
use crate::agent_config::{File as FileConfig, Interval};

/// The size limit for one fact. A fact is usually a word or a line, and all of a node's facts must fit in one
/// object.
const MAX_CONTENT_BYTES: u64 = 16 * 1024;
/// How long a file must stay empty to be reported as empty. A file that is being rewritten is empty for a moment.
const EMPTY_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// How often a file is read anyway, because inotify misses changes on network mounts, in `/sys` and in new
/// directories.
const RESYNC_MILLISECONDS: u16 = 10_000;
/// The wait after a change. It lets the writer finish, and limits the work that a busy directory causes.
const DEBOUNCE: Duration = Duration::from_millis(100);

pub fn run(name: &str, config: &FileConfig, mut sink: FactSink) -> ! {
    let (path, interval) = (Path::new(&config.path), Interval::duration(&config.interval));
    let fetcher = config.is_url().then(|| http::fetcher(&config.path));
    let read = || match &fetcher {
        Some(fetch) => content(fetch()?),
        None => read_current_file(path).with_context(|| format!("cannot read {}", config.path)),
    };
    // The machine may have run out of inotify instances. The periodic read then still notices changes.
    let inotify = interval.is_none().then(|| Inotify::init(InitFlags::all()).ok()).flatten();
    let mut failures = 0u32;
    loop {
        if let Some(inotify) = &inotify {
            watch_directories(inotify, path);
        }
        let mut found = read();
        let mut rereads = 0..EMPTY_GRACE_PERIOD.as_millis() / DEBOUNCE.as_millis();
        while fetcher.is_none() && found.as_ref().is_ok_and(String::is_empty) && rereads.next().is_some() {
            sleep(DEBOUNCE);
            found = read();
        }
        failures = if found.is_ok() { 0 } else { failures.saturating_add(1) };
        sink.set(name, found);
        match interval {
            Some(interval) if failures == 0 => sleep(interval),
            // A node that boots before its network must not go without the fact for a whole interval.
            Some(interval) => sleep(Duration::from_secs(2u64.saturating_pow(failures)).min(interval)),
            None => await_change(inotify.as_ref()),
        }
    }
}

/// Watches the directories of the file and of its symlink's target. A watch on the file itself would end when the
/// file is replaced by a rename, or when a ConfigMap volume swaps its symlinks.
fn watch_directories(inotify: &Inotify, path: &Path) {
    let events = AddWatchFlags::IN_CLOSE_WRITE
        | AddWatchFlags::IN_CREATE
        | AddWatchFlags::IN_MOVED_TO
        | AddWatchFlags::IN_DELETE_SELF;
    for file in [path::absolute(path), fs::canonicalize(path)].iter().flatten() {
        // If the directory does not exist yet, its nearest ancestor is watched for its creation.
        let _ = file.ancestors().skip(1).find(|directory| inotify.add_watch(*directory, events).is_ok());
    }
}

fn await_change(inotify: Option<&Inotify>) {
    let mut watched = Vec::from_iter(inotify.map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)));
    let _ = poll(&mut watched, RESYNC_MILLISECONDS);
    sleep(DEBOUNCE);
    let _ = inotify.map(Inotify::read_events);
}

pub fn read_file(path: &Path) -> anyhow::Result<String> {
    // Opening a pipe would wait for a writer.
    ensure!(fs::metadata(path)?.is_file(), "it is not a regular file");
    content(File::open(path)?)
}

/// A file that is mounted alone keeps its old content after another has been renamed over it on the node.
fn read_current_file(path: &Path) -> anyhow::Result<String> {
    // The link count is read twice, because a file that is being replaced has no links for a moment.
    let is_unlinked = || fs::metadata(path).is_ok_and(|file| file.nlink() == 0);
    ensure!(
        !(is_unlinked() && is_unlinked()),
        "it was replaced or deleted on the node; delete the agent's pod to mount it again"
    );
    read_file(path)
}

fn content(reader: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let size = reader.take(MAX_CONTENT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(size as u64 <= MAX_CONTENT_BYTES, "the content is larger than {MAX_CONTENT_BYTES} bytes");
    let text = String::from_utf8(bytes).context("the content is not UTF-8")?;
    // NULs are trimmed too, because the strings of a device tree end in one.
    Ok(text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\0')).replace("\r\n", "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn content_is_trimmed_however_it_was_saved() {
        for saved in ["eu\nwest", " eu\nwest\n\n", "\u{feff}eu\r\nwest\r\n", "eu\nwest\0"] {
            assert_eq!(content(saved.as_bytes()).unwrap(), "eu\nwest");
        }
    }

    #[test]
    fn a_watch_outlasts_renames_and_follows_a_symlink() {
        let (here, there) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (link, target, next) = (here.path().join("sub/link"), there.path().join("a"), there.path().join("b"));
        let inotify = Inotify::init(InitFlags::all()).unwrap();
        let is_noticed = |change: &dyn Fn() -> std::io::Result<()>| {
            watch_directories(&inotify, &link);
            let _ = inotify.read_events();
            change().unwrap();
            inotify.read_events().is_ok()
        };
        fs::write(&target, "1").unwrap();
        assert!(is_noticed(&|| fs::create_dir(here.path().join("sub"))));
        assert!(is_noticed(&|| std::os::unix::fs::symlink(&target, &link)));
        for _ in 0..2 {
            fs::write(&next, "2").unwrap();
            assert!(is_noticed(&|| fs::rename(&next, &target)));
            assert!(is_noticed(&|| fs::write(&target, "3")));
        }
        assert!(!is_noticed(&|| fs::read(&link).map(drop)), "reading must not wake the reader");
    }

    #[test]
    fn content_that_is_not_short_text_is_refused() {
        let cause = |found: anyhow::Result<String>| found.unwrap_err().to_string();
        assert_eq!(content(std::io::repeat(b'a').take(MAX_CONTENT_BYTES)).unwrap().len(), 16_384);
        assert_eq!(cause(content(std::io::repeat(b'a'))), "the content is larger than 16384 bytes");
        assert_eq!(cause(content(&b"Z\xfcrich"[..])), "the content is not UTF-8");
        assert_eq!(cause(read_file(tempfile::tempdir().unwrap().path())), "it is not a regular file");
    }
}
