//! Tests that Trimtab takes the kubeconfigs and the flags that kubectl takes.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::{Command, Output},
    sync::Arc,
};

use axum::http::{StatusCode, Uri, header::CONTENT_TYPE};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use rcgen::{CertificateParams, DnType, KeyPair, PKCS_ECDSA_P256_SHA256, SigningKey};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    fixture::{chart::succeeds, *},
    plane::{User, free_port},
};

/// Writes the admin's kubeconfig with these changes to its cluster and its user.
fn kubeconfig(cluster: &Cluster, of_cluster: Value, of_user: Value) -> PathBuf {
    let mut file = yaml(&fs::read_to_string(cluster.plane.kubeconfig(User::Admin)).unwrap());
    json_patch::merge(&mut file["clusters"][0]["cluster"], &of_cluster);
    json_patch::merge(&mut file["users"][0]["user"], &of_user);
    let path = cluster.plane.dir().join(format!("{}.kubeconfig", free_port()));
    fs::write(&path, file.to_string()).unwrap();
    path
}

/// Returns a command that reads from the cluster, and has kubectl on its PATH.
fn plan(cluster: &Cluster, kubeconfig: &Path) -> Command {
    let mut plan = trimtab();
    plan.env("PATH", Path::new(cluster.plane.kubectl().get_program()).parent().unwrap());
    plan.env("HOME", cluster.plane.dir()).arg("plan").arg("--kubeconfig").arg(kubeconfig);
    plan
}

fn listen() -> (TcpListener, u16) {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

#[test]
fn the_environments_proxy_is_used_except_for_loopback() {
    let cluster = Cluster::stopped();
    let behind_a_dead_proxy = |of_cluster| {
        let mut plan = plan(&cluster, &kubeconfig(&cluster, of_cluster, json!({})));
        plan.env("HTTPS_PROXY", format!("http://127.0.0.1:{}", free_port())).env("NO_PROXY", "example.com,");
        plan
    };
    succeeds(&mut behind_a_dead_proxy(json!({})));
    let refused = behind_a_dead_proxy(json!({"server": "https://cluster.invalid"})).output().unwrap();
    assert_mentions(String::from_utf8(refused.stderr).unwrap(), &["cannot reach", "Connection refused"]);
}

#[test]
fn a_socks5_proxy_is_used_whatever_no_proxy_says() {
    let cluster = Cluster::stopped();
    let ((listener, port), api_server) = (listen(), cluster.plane.api_address());
    let _proxy = AbortOnDropHandle::new(RUNTIME.spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            tokio::spawn(async move {
                // The greeting offers one method, and the request names an IPv4 address, which is ignored.
                for (length, answer) in [(3, &[5, 0][..]), (10, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])] {
                    client.read_exact(&mut vec![0; length]).await?;
                    client.write_all(answer).await?;
                }
                copy_bidirectional(&mut client, &mut TcpStream::connect(api_server).await?).await
            });
        }
    }));
    // Nothing listens at the server's address, so only the proxy leads to the cluster.
    let through = json!({"server": format!("https://127.0.0.1:{}", free_port()), "proxy-url": format!("socks5://127.0.0.1:{port}")});
    succeeds(plan(&cluster, &kubeconfig(&cluster, through, json!({}))).env("NO_PROXY", "127.0.0.1,.example.com,"));
}

#[test]
fn an_expired_oidc_token_is_renewed_and_kubectl_stays_signed_in() {
    let cluster = Cluster::stopped();
    // To a client, a ServiceAccount's token looks like an ID token.
    let token = cluster.kubectl(&format!("create token trimtab --namespace={OWN_NAMESPACE}"), &NULL).trim().to_owned();
    let ((listener, port), unused) = (listen(), Arc::new(Mutex::new(Some("refresh_token=first"))));
    let issuer = format!("http://127.0.0.1:{port}");
    let endpoints = json!({"token_endpoint": format!("{issuer}/token")});
    let provider = axum::Router::new().fallback(async move |uri: Uri, form: String| {
        let answer = match uri.path() {
            "/token" => {
                unused.lock().take_if(|it| form.contains(*it)).ok_or(StatusCode::BAD_REQUEST)?;
                json!({"access_token": "unused", "id_token": token, "refresh_token": "second"})
            }
            _ => endpoints,
        };
        Ok::<_, StatusCode>(([(CONTENT_TYPE, "application/json")], answer.to_string()))
    });
    let _provider = AbortOnDropHandle::new(RUNTIME.spawn(axum::serve(listener, provider).into_future()));
    // The middle part of the token is `{"exp":1}`.
    let config = json!({"idp-issuer-url": issuer, "client-id": "kubectl", "id-token": "e30.eyJleHAiOjF9.e30", "refresh-token": "first"});
    let file =
        kubeconfig(&cluster, json!({}), json!({"token": null, "auth-provider": {"name": "oidc", "config": config}}));

    succeeds(&mut plan(&cluster, &file));
    assert_mentions(fs::read_to_string(&file).unwrap(), &["refresh-token: second"]);
    succeeds(plan(&cluster, &file).env_remove("PATH"));
}

/// Returns a self-signed certificate of version 1, in PEM, for a member of `system:masters`.
fn version_1_certificate(key: &KeyPair) -> String {
    let encode = |tag: u8, content: &[u8]| match u16::try_from(content.len()).unwrap().to_be_bytes() {
        [0, short @ ..128] => [&[tag, short], content].concat(),
        [0, low] => [&[tag, 0x81, low], content].concat(),
        [high, low] => [&[tag, 0x82, high, low], content].concat(),
    };
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::OrganizationName, "system:masters");
    let version_3 = params.self_signed(key).unwrap();
    let (_, parsed) = x509_parser::parse_x509_certificate(version_3.der()).unwrap();
    // Without extensions, the versions differ only in the field that names version 3.
    let fields = parsed.tbs_certificate.as_ref();
    let version = fields.windows(5).position(|it| it == [0xa0, 3, 2, 1, 2]).unwrap();
    let signed = encode(0x30, &fields[version + 5..]);
    let ecdsa_with_sha_256 = encode(0x30, &encode(6, &[0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3, 2]));
    let signature = encode(3, &[vec![0], key.sign(&signed).unwrap()].concat());
    let der = encode(0x30, &[signed, ecdsa_with_sha_256, signature].concat());
    assert_eq!(x509_parser::parse_x509_certificate(&der).unwrap().1.version(), x509_parser::x509::X509Version::V1);
    format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der))
}

#[test]
fn a_client_certificate_of_version_1_is_taken_but_only_with_its_own_key() {
    let mut cluster = Cluster::stopped();
    cluster.discard_afterwards();
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap();
    fs::write(cluster.plane.dir().join("client.crt"), version_1_certificate(&key)).unwrap();
    cluster.plane.restart_api_server_with(&["--client-ca-file=client.crt"]).unwrap();
    let plan_with = |key: &KeyPair| {
        let key = BASE64_STANDARD.encode(key.serialize_pem());
        let user = json!({"token": null, "client-certificate": "client.crt", "client-key-data": key});
        plan(&cluster, &kubeconfig(&cluster, json!({}), user))
    };

    succeeds(&mut plan_with(&key));
    let refused = plan_with(&KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap()).output().unwrap();
    assert_mentions(String::from_utf8(refused.stderr).unwrap(), &["cannot reach the cluster", "valid credentials"]);
}

#[test]
fn a_link_makes_it_a_kubectl_plugin_that_takes_the_context_and_the_namespace() {
    let mut cluster = Cluster::running();
    let other = cluster.create_namespace(&format!("{}-other", cluster.namespace), json!({}));
    for (within, name) in [(&*cluster, "mine"), (&other, "theirs")] {
        within.create(&format!("ConfigMap/{name}"), json!({}));
    }
    cluster.policy("MetadataPolicy/team", "{match: {resources: [configmaps]}, labels: {team: blue}}");
    cluster.await_label("ConfigMap/mine", "team", "blue");
    until(|| label(&other.get("ConfigMap/theirs"), "team"), |team| team == "blue");
    until(|| cluster.get("TrimtabReport/cluster")["status"].take(), Value::is_object);
    cluster.stop();

    let plugins = tempfile::tempdir().unwrap();
    symlink(trimtab().get_program(), plugins.path().join("kubectl-trimtab")).unwrap();
    let file = kubeconfig(&cluster, json!({}), json!({}));
    let mut content = with(yaml(&fs::read_to_string(&file).unwrap()), json!({"current-context": "gone"}));
    content["contexts"][0]["context"]["namespace"] = json!(other.namespace);
    fs::write(&file, content.to_string()).unwrap();
    let run = |arguments: &str| {
        let mut kubectl = cluster.plane.kubectl();
        kubectl.env("PATH", plugins.path()).env("KUBECONFIG", format!("/missing:{}", file.display())).arg("trimtab");
        let Output { stdout, stderr, status } =
            kubectl.args(arguments.replace("NS", &cluster.namespace).split(' ')).output().unwrap();
        (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
    };

    assert_mentions(run("plan --help").1, &["Usage: kubectl trimtab plan"]);
    assert_mentions(run("report").1, &[r#"there is no context "gone""#]);
    assert!(run("report --context plane -n NS").0);
    for command in ["plan", "explain"] {
        let (is_ok, output) = run(&format!("{command} configmap/theirs --context plane"));
        assert!(is_ok && output.contains(&other.namespace), "{output}");
    }
    for arguments in
        ["plan -v --context plane -n NS", "--context=plane -n NS plan -v", "-n NS leftovers --context plane"]
    {
        let (is_ok, output) = run(arguments);
        assert!(is_ok && output.contains("mine") && !output.contains("theirs"), "{arguments}: {output}");
    }
    assert!(run("-n NS --context plane leftovers --clear --all").0);
    assert_eq!(
        [cluster.get("ConfigMap/mine"), other.get("ConfigMap/theirs")].map(|it| label(&it, "team")),
        [NULL, json!("blue")]
    );
    assert!(run("leftovers --clear --all --context plane -n trimtab-system").0);
    assert!(cluster.ledger().is_object() && cluster.get("MetadataPolicy/team").is_object());
}
