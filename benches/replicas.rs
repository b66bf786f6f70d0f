//! Measures the memory of an idle replica and of the node agent, and the time of a leader handover.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::Kubeconfig;

use crate::{
    fixture::*,
    measure::*,
    plane::{Process, User, free_port},
};

pub fn run() {
    let cluster = bare_cluster();
    let leads = |replica: &Replica| replica.metric("trimtab_leader") == 1.0;
    let mut leader = spawn(&cluster, cluster.webhook_port, &[]).await_ready();
    until(|| cluster.get("TrimtabReport/cluster")["status"].take(), Value::is_object);
    row("a leader with no policy", peak(&leader.process));
    for (signal, times) in [("TERM", 5), ("KILL", 2)] {
        let mut slowest = 0.0f64;
        for _ in 0..times {
            let standby = spawn(&cluster, free_port(), &[]).await_ready();
            slowest = slowest.max(milliseconds(|| {
                leader.process.signal(signal).unwrap();
                eventually(|| leads(&standby), true);
            }));
            leader = standby;
        }
        row(
            &format!("from SIG{signal} until the other leads"),
            format_args!("{:.1} s, the slowest of {times}", slowest / 1000.0),
        );
    }

    let zone = cluster.plane.dir().join("zone");
    fs::write(&zone, "a").unwrap();
    row("the agent, with all five sources", agent(&cluster, "node-1", json!({"path": zone}), "a"));
    let url = format!("https://{}/livez", cluster.plane.api_address());
    row("  with an https URL for the file", agent(&cluster, "node-2", json!({"path": url, "interval": "1s"}), "ok"));
}

/// Starts an agent, and returns its peak memory once it has published the Node's facts.
/// It does not wait for LLDP, which hears nothing on loopback, or for hardware facts, which not every machine has.
fn agent(cluster: &Cluster, node: &str, file: Value, content: &str) -> String {
    let [config, trusted] = ["agent.json", "trusted.pem"].map(|name| cluster.plane.dir().join(name));
    let sources = json!({
        "lldp": {"enabled": true, "interface": "lo"},
        "network": {"enabled": true, "interface": "lo"},
        "hardware": {"enabled": true},
        "hostname": {"enabled": true, "pattern": "^(?P<initial>.)"},
        "files": {"zone": file},
    });
    fs::write(&config, sources.to_string()).unwrap();
    fs::write(&trusted, trusted_certificates(cluster)).unwrap();
    let mut agent = trimtab();
    agent.env("KUBECONFIG", cluster.plane.kubeconfig(User::Admin)).env("SSL_CERT_FILE", trusted);
    agent.args(["agent", "--node-name", node, "--config"]).arg(config);
    let agent = Process::spawn(&mut agent, cluster.plane.dir().join("agent.log")).unwrap();
    until(
        || cluster.get(&format!("NodeFacts/{node}"))["spec"]["facts"].take(),
        |facts| facts["files"]["zone"] == content && ["network", "hostname"].iter().all(|it| facts[it].is_object()),
    );
    peak(&agent)
}

/// Returns the system's CA certificates, about as many as an image has, and the API server's certificate.
fn trusted_certificates(cluster: &Cluster) -> Vec<u8> {
    let kubeconfig = Kubeconfig::read_from(cluster.plane.kubeconfig(User::Admin)).unwrap();
    let own = kubeconfig.clusters[0].cluster.clone().unwrap().certificate_authority_data.unwrap();
    [fs::read("/etc/ssl/certs/ca-certificates.crt").unwrap_or_default(), BASE64_STANDARD.decode(own).unwrap()].concat()
}
