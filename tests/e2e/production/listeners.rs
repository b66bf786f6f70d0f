//! Tests that a client which hogs connections or memory does not make the API server's calls fail.

use std::{
    fs,
    io::Read,
    net::{SocketAddr, TcpStream},
    process::{Command, Stdio},
    time::Duration,
};

use tokio::net::TcpSocket;

use super::Production;
use crate::fixture::*;

/// The greedy client connects from this address, which differs from the API server's.
const NEIGHBOUR: &str = "127.0.0.2";

fn connect(to: SocketAddr) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(SocketAddr::new(NEIGHBOUR.parse().unwrap(), 0)).unwrap();
    let stream = RUNTIME.block_on(socket.connect(to)).unwrap().into_std().unwrap();
    stream.set_nonblocking(false).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

#[test]
fn silent_slow_and_huge_requests_are_cut_off_and_starve_no_call() {
    let production = Production::on(Cluster::stopped(), json!({"replicas": 1}));
    let (stream, pod) = (Stream::start(&production), &production.pods.running[0]);

    // These are more connections than either listener keeps open.
    let admin = SocketAddr::new(pod.webhook.ip(), pod.replica.admin_port);
    let silent = Vec::from_iter([pod.webhook; 530].into_iter().chain([admin; 70]).map(connect));
    stream.await_more();
    assert_mentions(pod.replica.admin("/healthz"), &["200 OK"]);
    for mut connection in silent {
        assert_eq!(connection.read(&mut [0]).unwrap(), 0);
    }

    // Each upload declares a longer body than it sends, so it stalls.
    // Two of these bodies, once parsed, would need more memory than the webhook allows for all reviews together.
    let body = production.plane.dir().join("commas");
    fs::write(&body, "0,".repeat(1_000_000)).unwrap();
    let uploads = [(); 4].map(|()| {
        let mut curl = Command::new("curl");
        curl.args("-q -s -k --http1.1 --noproxy * --max-time 60 -o /dev/null -w %{http_code} -H expect:".split(' '));
        curl.args(["--interface", NEIGHBOUR, "-H", "content-length: 3000000", "--data-binary"]);
        curl.args([format!("@{}", body.display()), format!("https://{}{}", pod.webhook, production.path())]);
        curl.stdout(Stdio::piped()).spawn().unwrap()
    });
    let statuses = uploads.map(|curl| String::from_utf8(curl.wait_with_output().unwrap().stdout).unwrap());
    assert_eq!(statuses.iter().filter(|status| *status == "408").count(), 1, "{statuses:?}");
    assert_eq!(pod.replica.metric("trimtab_admissions_total{outcome=\"shed\"}"), 3.0);

    stream.finish_unbroken();
}
