//! Tests `fetch.sh` without micromamba, against a release server on loopback.

use std::{
    collections::HashMap,
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::Arc,
};

use axum::http::{StatusCode, Uri};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::{net::TcpListener, runtime::Runtime};

const KUBERNETES: [&str; 6] =
    ["kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler", "kubectl", "kubelet"];
const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
const ETCD_SUMS: &str = "/etcd/v3.4.16/SHA256SUMS";
/// These are the only programs on the script's PATH.
const TOOLS: &str = "awk chmod curl date expr flock gzip mkdir mv rm sha256sum tar timeout uname";

#[test]
fn a_cold_cache_is_filled_and_only_its_directory_is_printed() {
    let releases = Releases::serve();

    let bin = releases.fetch();

    assert!(bin.starts_with(releases.cache()));
    for program in KUBERNETES.into_iter().chain(["etcd", "etcdctl", "helm"]) {
        let output = Command::new(bin.join(program)).output().unwrap();
        assert_eq!(output.stdout, format!("{program}\n").as_bytes());
    }
}

#[test]
fn a_warm_cache_makes_no_request() {
    let releases = Releases::serve();
    let bin = releases.fetch();
    let requests = releases.requests();

    assert_eq!(releases.fetch(), bin);
    assert_eq!(releases.requests(), requests);
}

#[test]
fn a_cache_that_lost_a_program_is_filled_again() {
    let releases = Releases::serve();
    fs::remove_file(releases.fetch().join("kubectl")).unwrap();

    assert!(releases.fetch().join("kubectl").exists());
}

#[test]
fn fetches_that_start_together_download_once() {
    let releases = Releases::serve();

    let fetches = [(); 3].map(|()| releases.script().spawn().unwrap());

    for fetch in fetches {
        printed_directory(fetch.wait_with_output().unwrap());
    }
    let files = releases.site.lock().files.len();
    assert_eq!(releases.requests(), files);
}

#[test]
fn a_wrong_checksum_is_refused_and_leaves_nothing() {
    for path in [kubernetes_path("kubectl"), etcd_path(), helm_path()] {
        let releases = Releases::serve();
        releases.publish(&path, "something else");

        let error = releases.refusal();

        let expected = format!("wrong checksum for {}{path}", releases.url);
        assert!(error.contains(&expected), "{error}");
    }
}

#[test]
fn an_archive_without_a_published_checksum_is_refused() {
    let releases = Releases::serve();
    releases.publish(ETCD_SUMS, "");

    let error = releases.refusal();

    assert!(error.contains("no checksum is published"), "{error}");
}

#[test]
fn a_missing_file_is_named_in_the_error() {
    let releases = Releases::serve();
    let path = kubernetes_path("kube-scheduler");
    releases.site.lock().files.remove(&path);

    let error = releases.refusal();

    let expected = format!("could not download {}{path}", releases.url);
    assert!(error.contains(&expected), "{error}");
    assert!(error.contains("error: 404"), "{error}");
}

#[test]
fn a_server_that_never_answers_is_given_up_on() {
    let releases = Releases::serve();
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());

    let mut script = releases.script();
    script.env("TRIMTAB_KUBERNETES_URL", url).env("TRIMTAB_FETCH_SECONDS", "1");
    let error = releases.refusal_of(script);

    assert!(error.contains("raise TRIMTAB_FETCH_SECONDS"), "{error}");
}

/// A server with the release layouts of Kubernetes, etcd and Helm. Its programs only print their own names.
struct Releases {
    url: String,
    site: Arc<Mutex<Site>>,
    home: TempDir,
    _server: Runtime,
}

#[derive(Default)]
struct Site {
    files: HashMap<String, Vec<u8>>,
    requests: usize,
}

impl Site {
    fn get(&mut self, path: &str) -> Result<Vec<u8>, StatusCode> {
        self.requests += 1;
        self.files.get(path).cloned().ok_or(StatusCode::NOT_FOUND)
    }
}

impl Releases {
    fn serve() -> Self {
        let site = Arc::<Mutex<Site>>::default();
        let served = site.clone();
        let app = axum::Router::new().fallback(async move |uri: Uri| served.lock().get(uri.path()));
        let server = Runtime::new().unwrap();
        let listener = server.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        server.spawn(axum::serve(listener, app).into_future());

        let releases = Self { url, site, home: TempDir::new().unwrap(), _server: server };
        releases.publish_kubernetes();
        releases.publish_etcd();
        releases.publish_helm();
        link_tools(&releases.home.path().join("tools"));
        releases
    }

    fn publish(&self, path: &str, content: impl Into<Vec<u8>>) {
        self.site.lock().files.insert(path.into(), content.into());
    }

    fn publish_kubernetes(&self) {
        for program in KUBERNETES {
            let path = kubernetes_path(program);
            let file = self.home.path().join(program);
            fs::write(&file, fake(program)).unwrap();
            self.publish(&path, fake(program));
            self.publish(&format!("{path}.sha256"), sha256(&file));
        }
    }

    fn publish_etcd(&self) {
        let release = format!("etcd-v3.4.16-linux-{ARCH}");
        let sum = self.publish_archive(&etcd_path(), &release, &["etcd", "etcdctl"]);
        let other = format!("{}  etcd-v3.4.16-darwin-amd64.zip", "0".repeat(64));
        self.publish(ETCD_SUMS, format!("{other}\n{sum}  {release}.tar.gz\n"));
    }

    fn publish_helm(&self) {
        let sum = self.publish_archive(&helm_path(), &format!("linux-{ARCH}"), &["helm"]);
        self.publish(&format!("{}.sha256sum", helm_path()), format!("{sum}  helm.tar.gz\n"));
    }

    /// Publishes an archive that holds these programs, and returns the archive's checksum.
    fn publish_archive(&self, path: &str, directory: &str, programs: &[&str]) -> String {
        let home = self.home.path();
        fs::create_dir(home.join(directory)).unwrap();
        programs.iter().for_each(|program| fs::write(home.join(directory).join(program), fake(program)).unwrap());
        let packed = Command::new("tar").args(["-czf", "archive", directory]).current_dir(home).status();
        assert!(packed.unwrap().success());
        self.publish(path, fs::read(home.join("archive")).unwrap());
        sha256(&home.join("archive"))
    }

    fn requests(&self) -> usize {
        self.site.lock().requests
    }

    fn cache(&self) -> PathBuf {
        self.home.path().join("a cache")
    }

    fn script(&self) -> Command {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/plane/fetch.sh"));
        script
            .env_clear()
            .env("HOME", self.home.path())
            .env("PATH", self.home.path().join("tools"))
            .env("TRIMTAB_CACHE", self.cache())
            .env("TRIMTAB_KUBERNETES_URL", format!("{}/kubernetes", self.url))
            .env("TRIMTAB_ETCD_URL", format!("{}/etcd", self.url))
            .env("TRIMTAB_HELM_URL", format!("{}/helm", self.url))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        script
    }

    fn fetch(&self) -> PathBuf {
        printed_directory(self.script().output().unwrap())
    }

    fn refusal(&self) -> String {
        self.refusal_of(self.script())
    }

    /// Runs a fetch that must fail, print no directory and leave the cache empty. Returns its error message.
    fn refusal_of(&self, mut script: Command) -> String {
        let output = script.output().unwrap();
        assert!(!output.status.success(), "{output:?}");
        assert!(output.stdout.is_empty(), "{output:?}");
        assert_eq!(fs::read_dir(self.cache()).unwrap().count(), 0);
        String::from_utf8(output.stderr).unwrap()
    }
}

fn printed_directory(output: Output) -> PathBuf {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

fn kubernetes_path(program: &str) -> String {
    format!("/kubernetes/v1.34.3/bin/linux/{ARCH}/{program}")
}

fn etcd_path() -> String {
    format!("/etcd/v3.4.16/etcd-v3.4.16-linux-{ARCH}.tar.gz")
}

fn helm_path() -> String {
    format!("/helm/helm-v4.2.0-linux-{ARCH}.tar.gz")
}

fn fake(program: &str) -> String {
    format!("#!/bin/sh\necho {program}\n")
}

fn sha256(file: &Path) -> String {
    let output = Command::new("sha256sum").arg(file).output().unwrap();
    String::from_utf8_lossy(&output.stdout[..64]).into_owned()
}

fn link_tools(dir: &Path) {
    let path = env::var_os("PATH").unwrap();
    fs::create_dir(dir).unwrap();
    for tool in TOOLS.split(' ') {
        let found = env::split_paths(&path)
            .map(|dir| dir.join(tool))
            .find(|file| file.exists())
            .unwrap_or_else(|| panic!("{tool} is not on the PATH"));
        symlink(found, dir.join(tool)).unwrap();
    }
}
