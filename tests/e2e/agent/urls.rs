//! Tests how the agent reads a Node's facts from URLs. All of the servers are on loopback.

use std::fs;

use super::{Agent, join, server::Server};
use crate::{fixture::*, plane::free_port};

#[test]
fn only_a_complete_successful_response_is_published_and_a_bad_server_affects_no_other() {
    let cluster = Cluster::stopped();
    let (plain, trusted, stranger) = (Server::http(), Server::https(), Server::https());
    plain.answer("/zone", "200 OK", "eu-1\n");
    plain.answer("/moved", "302 Found\r\nlocation: /rack", "");
    plain.answer("/rack", "200 OK", "r1");
    plain.answer("/huge", "200 OK", &"a".repeat(16 * 1024 + 1));
    plain.answer_with("/cut", "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\neu".into());
    trusted.answer("/site", "200 OK", "paris");
    trusted.answer("/downgraded", &format!("302 Found\r\nlocation: {}/rack?token=hunter2", plain.url), "");
    stranger.answer("/forged", "200 OK", "forged");
    let closed = format!("http://127.0.0.1:{}", free_port());
    let mut files = json!({});
    for (url, names) in [
        (&plain.url, "zone moved huge cut hung"),
        (&trusted.url, "site downgraded"),
        (&stranger.url, "forged"),
        (&closed, "refused"),
    ] {
        names.split(' ').for_each(|name| files[name] = json!({"path": format!("{url}/{name}"), "interval": "300ms"}));
    }
    let authorities = cluster.plane.dir().join("authorities.pem");
    fs::write(&authorities, &trusted.certificate).unwrap();
    let mut command = trimtab();
    command.env("SSL_CERT_FILE", authorities);
    let config = json!({"minimumReconciliationInterval": "100ms", "files": files}).to_string();
    let agent = Agent::start_as(command, &Agent::kubeconfig(&cluster), &cluster, &join(&cluster, "urls"), &config);

    eventually(|| agent.facts(), json!({"files": {"zone": "eu-1", "moved": "r1", "site": "paris"}}));
    plain.answer("/zone", "503 Service Unavailable", "try later");
    agent.await_log(&["files.zone", "answered 503"]);
    plain.answer("/rack", "200 OK", "r2");
    assert_eq!(agent.await_fact("/files/moved", "r2")["files"]["zone"], "eu-1");
    plain.answer("/zone", "200 OK", "eu-2");

    for failure in [
        ["files.huge", "larger than 16384 bytes"],
        ["files.cut", "disconnected"],
        ["files.downgraded", "https only"],
        ["files.forged", "certificate"],
        ["files.refused", "refused"],
        ["files.hung", "timeout"],
    ] {
        agent.await_log(&failure);
    }
    eventually(|| agent.facts(), json!({"files": {"zone": "eu-2", "moved": "r2", "site": "paris"}}));
    assert_eq!(agent.process.log().matches("larger than").count(), 1);
    assert!(!agent.process.log().contains("hunter2"));
}
