//! Tests how Trimtab rotates its certificate, and how it repairs a damaged Secret or webhook configuration.

use std::{fs, process::Command};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Production, SECRET, pods::mounts};
use crate::{fixture::*, plane::WEBHOOK_CLIENT_CERT};

fn bundle(production: &Production) -> Value {
    production.get(CONFIGURATION)["webhooks"][0]["clientConfig"]["caBundle"].take()
}

/// Returns, for each Pod, whether a new TLS connection that trusts the registered CA bundle succeeds.
/// The API server's own calls do not show that, because it keeps its connections open.
fn handshakes(production: &Production) -> Vec<bool> {
    let ca = production.plane.dir().join("bundle");
    fs::write(&ca, BASE64_STANDARD.decode(bundle(production).as_str().unwrap()).unwrap()).unwrap();
    let pods = production.pods.running.iter().map(|pod| {
        let mut curl = Command::new("curl");
        curl.args("-q -s --noproxy * --max-time 30 --cacert".split(' ')).arg(&ca);
        curl.args(["--connect-to", &format!("::{}", pod.webhook), "https://trimtab.trimtab-system.svc/mutate"]);
        curl.output().unwrap().status.success()
    });
    pods.collect()
}

#[test]
fn replicas_share_one_certificate_and_it_rotates_with_no_failed_call() {
    let production = Production::on(Cluster::stopped(), json!({"extraArgs": ["--certificate-lifetime=20s"]}));
    let stream = Stream::start(&production);
    let first = production.own().get(SECRET)["data"].take();

    let observe = || {
        assert_eq!(handshakes(&production), [true; 2]);
        stream.await_more();
        production.own().get(SECRET)["data"].take()
    };
    let has_moved_on = |data: &Value| {
        let trusted = String::from_utf8(BASE64_STANDARD.decode(data["ca.crt"].as_str().unwrap()).unwrap()).unwrap();
        data["tls.key"] != first["tls.key"] && trusted.matches("BEGIN CERTIFICATE").count() == 1
    };
    let last = until(observe, has_moved_on);

    assert_ne!(last["ca.crt"], first["ca.crt"]);
    eventually(|| bundle(&production), last["ca.crt"].clone());
    assert_eq!(handshakes(&production), [true; 2]);
    stream.finish_unbroken();
}

#[test]
fn a_deleted_or_damaged_secret_or_configuration_is_restored() {
    let production = Production::running();
    let own = production.own();
    let key = || own.get(SECRET)["data"]["tls.key"].take();
    let (stream, served) = (Stream::start(&production), key());

    own.delete(SECRET);
    eventually(key, served.clone());
    own.patch(SECRET, json!({"data": {"tls.key": "AAAA", "ca.crt": "AAAA"}}));
    eventually(key, served);
    eventually(|| bundle(&production), own.get(SECRET)["data"]["ca.crt"].take());
    assert_eq!(handshakes(&production), [true; 2]);
    stream.finish_unbroken();

    let webhooks = || production.get(CONFIGURATION)["webhooks"].take();
    let (stream, expected) = (Stream::start(&production), webhooks());
    let damage = json!({"clientConfig": {"caBundle": "AAAA", "service": {"port": 1}}, "objectSelector": null});
    production.patch(CONFIGURATION, json!({"webhooks": [with(expected[0].clone(), damage)]}));
    eventually(webhooks, expected.clone());
    production.delete(CONFIGURATION);
    eventually(webhooks, expected);
    assert_eq!(stream.finish().unanswered, 0);
}

#[test]
fn a_supplied_pair_is_reloaded_and_only_the_api_servers_certificate_gets_in() {
    let cluster = Cluster::stopped();
    let (tls, client_ca) = (mounts(&cluster).join("tls"), mounts(&cluster).join("client-ca"));
    fs::create_dir_all(&client_ca).unwrap();
    let pem = fs::read_to_string(cluster.plane.dir().join(WEBHOOK_CLIENT_CERT)).unwrap();
    fs::write(client_ca.join("ca.crt"), &pem).unwrap();
    let issue = || {
        let mut script = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/certs/development-pair.sh"));
        let output = script.arg(&tls).arg("trimtab.trimtab-system.svc").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        BASE64_STANDARD.encode(fs::read(tls.join("ca.crt")).unwrap())
    };
    let ca = issue();

    let production = Production::on(cluster, json!({"tls": {"existingSecret": "supplied", "clientCA": pem}}));
    let stream = Stream::start(&production);
    assert_eq!((bundle(&production), production.own().get(SECRET)), (ca.into(), NULL));
    assert_eq!(handshakes(&production), [false; 2]);
    assert_eq!(production.path(), "/mutate");

    fs::write(tls.join("tls.key"), "half written").unwrap();
    for pod in &production.pods.running {
        until(|| pod.replica.process.log(), |log| log.contains("keeping the last good certificate"));
    }
    stream.finish_unbroken();

    fs::remove_dir_all(&tls).unwrap();
    let ca = issue();
    eventually(|| bundle(&production), ca);
    for pod in &production.pods.running {
        eventually(|| pod.replica.process.log().matches("loaded the certificate").count(), 2);
    }
    Stream::start(&production).finish_unbroken();
}
