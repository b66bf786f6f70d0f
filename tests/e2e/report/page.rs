//! Loads the report's HTML page in a real browser.

use std::{
    env, fs,
    io::{self, Write},
    process::Command,
    time::Duration,
};

use crate::plane::Process;

const REQUIRED: &str = "TRIMTAB_TEST_CHROMIUM";

/// Returns the document as Chromium has built it, or `None` if Chromium is not installed.
pub fn in_chromium(page: &str) -> Option<String> {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("report.html"), page).unwrap();
    let mut chromium = Command::new("chromium");
    chromium.current_dir(&dir).env("HOME", dir.path()).args([
        "--headless",
        // Chromium's sandbox does not start as root, which the tests may run as.
        "--no-sandbox",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        "--enable-logging=stderr",
        "--dump-dom",
        "report.html",
    ]);
    let Ok(mut browser) = Process::spawn(&mut chromium, dir.path().join("log")) else {
        assert!(env::var_os(REQUIRED).is_none(), "{REQUIRED} is set, but chromium does not start");
        _ = writeln!(io::stderr(), "LEFT OUT: the report's page in a browser: it needs chromium");
        return None;
    };
    assert!(browser.wait(Duration::from_secs(60)).unwrap().success());
    let log = browser.log();
    // If the page tried to load or run anything, its Content Security Policy would log a refusal to the console.
    assert!(!log.contains("CONSOLE"), "{log}");
    Some(log[log.find("<html").unwrap()..log.find("</html>").unwrap()].to_owned())
}
