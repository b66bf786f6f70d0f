//! Tests of the order in which `trimtab run` starts. The API server never answers, and the tests fill the caches.

use std::{
    net::{Ipv4Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use axum::extract::State;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Feature, Manager, Settings,
    admin::{Admin, readiness},
    handover::Handover,
    policy_tracker::PolicyTracker,
    run,
    run::await_policies,
    state::{AppState, SyncStatuses},
};
use crate::{
    features,
    k8s::Connection,
    k8s::{Caches, Health, Installation, Needs, Object, Paths, ResourceName},
    ledger::{GracePeriods, Ledger, LivePolicies, Pruner, StoredLedger},
    policy::SystemNamespaces,
    policy::{PolicyId, State as PolicyState, api::DeletionPolicy},
    report::FluxRoot,
    testing::{policies_of, silent_client},
    tls::{Certificates, TlsSettings},
    webhook::{Endpoint, Tokens},
};

const NAMESPACE: &str = "trimtab-system";
const METADATA_POLICIES: &str = "metadatapolicies.trimtab.dev";
const SECOND: Duration = Duration::from_secs(1);

fn policy_resources() -> Vec<ResourceName> {
    policies_of([]).resources().cloned().collect()
}

fn finish_list(caches: &Caches, resource: &ResourceName) {
    caches.finish_list(resource, &Arc::new(Paths::Whole), None);
}

/// Finishes the list of every resource that the current policy set needs.
fn finish_lists(app: &AppState) {
    app.inputs.current().0.watches.needs.0.keys().for_each(|resource| finish_list(&app.inputs.caches, resource));
}

/// Caches a MetadataPolicy that sets the label `team` on one resource.
fn put_policy(caches: &Caches, name: &str, resource: &str) {
    put_generation(caches, name, resource, 1);
}

fn put_generation(caches: &Caches, name: &str, resource: &str, generation: i64) {
    let spec = json!({"match": {"resources": [resource]}, "labels": {"team": "a"}});
    let metadata = json!({"name": name, "uid": name, "generation": generation});
    let manifest = json!({"kind": "MetadataPolicy", "metadata": metadata, "spec": spec});
    let policy = Object::from_manifest(METADATA_POLICIES, &manifest);
    caches.put(policy.id.clone(), Some(policy), true);
}

fn id(name: &str) -> PolicyId {
    PolicyId::new("MetadataPolicy", name)
}

/// Returns a ledger in which each of these policies has set the label `old` on Secrets.
fn ledger(names: &[&str], deletion_policy: DeletionPolicy) -> Ledger {
    let entry = json!({"resources": ["secrets"], "labels": ["old"], "deletionPolicy": deletion_policy});
    Ledger(names.iter().map(|name| (id(name), serde_json::from_value(entry.clone()).unwrap())).collect())
}

fn endpoint() -> Endpoint {
    Endpoint::Service { name: "trimtab".into(), port: 443 }
}

fn tokens() -> watch::Receiver<Tokens> {
    watch::channel(Tokens::derive(b"key", "uid")).1
}

fn tls_settings() -> TlsSettings {
    TlsSettings::new("trimtab".into(), None).unwrap()
}

/// A replica that watches the policies, and whose tracker is yet to start.
struct Replica {
    app: Arc<AppState>,
    tracker: PolicyTracker,
    load_certificate: Box<dyn Fn()>,
}

fn replica() -> Replica {
    let Manager { client, inputs, policy_sets, .. } = Manager::new(silent_client().0);
    let (certificates, serving_certs) = watch::channel(None);
    let (events, policies) = (inputs.caches.subscribe(), policies_of([]));
    inputs.caches.require(&policies.needs());
    let installation = Installation { client: client.clone(), namespace: NAMESPACE.into(), deployment: None };
    let (sync_statuses, stored_ledger) = (SyncStatuses::default(), watch::Sender::default());
    let app = Arc::new(AppState {
        client,
        namespace: NAMESPACE.into(),
        inputs,
        serving_certs,
        sync_statuses,
        stored_ledger,
        has_synced_once: false.into(),
        policy_events: watch::Sender::default(),
        is_leader: false.into(),
    });
    let tracker = PolicyTracker {
        namespaces: SystemNamespaces::around(NAMESPACE),
        app: app.clone(),
        policies,
        needs: Needs::default(),
        ledger: Ledger::default(),
        cluster_uid: "uid".into(),
        installation,
        installed_at: jiff::Timestamp::UNIX_EPOCH,
        grace: GracePeriods::default(),
        tokens: tokens(),
        pruner: Pruner::default(),
        policy_sets,
        events,
    };
    let load_certificate = Box::new(move || {
        let pair = rcgen::generate_simple_self_signed(["trimtab".into()]).unwrap();
        let files = [("tls.crt", pair.cert.pem()), ("tls.key", pair.signing_key.serialize_pem())];
        let files = files.map(|(name, pem)| (name.into(), pem.into_bytes()));
        certificates.send_replace(Some(Arc::new(tls_settings().read(files.into(), jiff::Timestamp::now()).unwrap())));
    });
    Replica { app, tracker, load_certificate }
}

fn spawn(tracker: PolicyTracker, ledger: Ledger) -> mpsc::Sender<Handover> {
    let (handovers, handed_over) = mpsc::channel(1);
    tokio::spawn(tracker.start(StoredLedger { ledger, ..StoredLedger::default() }, handed_over));
    handovers
}

fn admin(app: &Arc<AppState>) -> Arc<Admin> {
    Arc::new(Admin { app: app.clone(), shutdown: CancellationToken::new(), is_ready_early: false.into() })
}

async fn readyz(admin: &Arc<Admin>) -> (u16, &'static str) {
    let (code, text) = readiness(State(admin.clone())).await;
    (code.as_u16(), text.trim_end())
}

#[tokio::test(start_paused = true)]
async fn the_start_waits_until_every_kind_of_policy_is_cached() {
    for last in policy_resources() {
        let (Replica { app, .. }, policies) = (replica(), policies_of([]));
        let caches = &app.inputs.caches;
        let mut waiting = pin!(await_policies(caches, &policies));
        policies.resources().filter(|it| **it != last).for_each(|resource| finish_list(caches, resource));
        assert!(timeout(600 * SECOND, &mut waiting).await.is_err(), "it did not wait for {last}");
        finish_list(caches, &last);
        timeout(SECOND, waiting).await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_of_policy_that_cannot_be_cached_stops_the_start_with_an_error_that_says_what_to_do() {
    let missing = "the cluster has no CRD metadatapolicies.trimtab.dev; \
        run: trimtab crds | kubectl apply --server-side -f -";
    let forbidden = "may not read metadatapolicies.trimtab.dev; add to Trimtab's ClusterRole: \
        {apiGroups: [\"trimtab.dev\"], resources: [\"metadatapolicies\"], verbs: [\"get\", \"list\", \"watch\"]}";
    let failing = "cannot list metadatapolicies.trimtab.dev: no answer";
    for (health, expected) in
        [(Health::Absent, missing), (Health::Forbidden, forbidden), (Health::Failing("no answer".into()), failing)]
    {
        let (Replica { app, .. }, policies) = (replica(), policies_of([]));
        let mut waiting = pin!(await_policies(&app.inputs.caches, &policies));
        assert!(timeout(SECOND, &mut waiting).await.is_err());
        policies.resources().for_each(|resource| app.inputs.caches.set_health(resource, health.clone()));
        assert_eq!(timeout(SECOND, waiting).await.unwrap().unwrap_err().to_string(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_policy_set_has_every_cached_policy_so_that_none_looks_deleted() {
    // The entry of a policy that looks deleted would be dropped at once, because it says `Keep`.
    let Replica { app, tracker, .. } = replica();
    ["a", "b", "c"].iter().for_each(|name| put_policy(&app.inputs.caches, name, "configmaps"));
    spawn(tracker, ledger(&["a", "b", "c", "deleted"], DeletionPolicy::Keep));
    let (first, version) = app.inputs.current();
    assert_eq!((version.revision, first.policies.iter().count()), (1, 3));
    assert_eq!(Vec::from_iter(first.ledger.0.keys().map(PolicyId::name)), ["a", "b", "c"]);
    assert!(first.ledger.0.values().all(|entry| entry.labels().eq(["old", "team"])));
}

#[tokio::test(start_paused = true)]
async fn a_replica_is_not_ready_until_it_has_the_policies_their_caches_and_a_certificate() {
    let Replica { app, tracker, load_certificate } = replica();
    let (admin, caches) = (admin(&app), &app.inputs.caches);
    put_policy(caches, "a", "configmaps");
    policy_resources().iter().for_each(|resource| finish_list(caches, resource));
    assert_eq!(readyz(&admin).await, (503, "filling the caches"));
    spawn(tracker, Ledger::default());
    assert_eq!(readyz(&admin).await, (503, "filling the caches"));
    finish_lists(&app);
    assert_eq!(readyz(&admin).await, (503, "waiting for the leader to issue a certificate"));
    load_certificate();
    assert_eq!(readyz(&admin).await, (200, "ok"));
}

#[tokio::test(start_paused = true)]
async fn a_ready_replica_stays_ready_through_the_list_for_a_new_policy_and_until_it_shuts_down() {
    let Replica { app, tracker, load_certificate } = replica();
    let admin = admin(&app);
    spawn(tracker, Ledger::default());
    finish_lists(&app);
    load_certificate();
    assert_eq!(readyz(&admin).await, (200, "ok"));
    put_policy(&app.inputs.caches, "a", "configmaps");
    sleep(SECOND).await;
    assert!(!app.inputs.has_synced());
    assert_eq!(readyz(&admin).await, (200, "ok"));
    admin.shutdown.cancel();
    assert_eq!(readyz(&admin).await, (503, "stopping"));
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_may_write_only_with_the_live_policies_and_the_stored_ledger() {
    let Replica { app, tracker, .. } = replica();
    put_policy(&app.inputs.caches, "a", "configmaps");
    let handovers = spawn(tracker, ledger(&["outdated"], DeletionPolicy::Withdraw));
    let may_lead = async |generations: &[(&str, i64)]| {
        let live = LivePolicies {
            read_at: Instant::now(),
            versions: generations.iter().map(|&(name, generation)| (id(name), (name.into(), generation))).collect(),
            crd_uids: [(METADATA_POLICIES.into(), "crd".into())].into(),
            is_deployment_gone: false,
        };
        let stored = StoredLedger { ledger: ledger(&["a", "unseen"], DeletionPolicy::Withdraw), ..Default::default() };
        let (done, is_done) = oneshot::channel();
        assert!(handovers.send(Handover { stored, recovered: Ledger::default(), live, done }).await.is_ok());
        is_done.await.unwrap()
    };

    assert!(!may_lead(&[("a", 2)]).await);
    assert!(!may_lead(&[("a", 1), ("unseen", 1)]).await);
    assert!(!may_lead(&[]).await);
    assert!(may_lead(&[("a", 1)]).await);

    let (policy_set, _) = app.inputs.current();
    assert_eq!(Vec::from_iter(policy_set.ledger.0.keys().map(PolicyId::name)), ["a", "unseen"]);
    assert!(policy_set.ledger.0[&id("a")].labels().eq(["old", "team"]));
    // The API server never confirms the deletion.
    sleep(600 * SECOND).await;
    assert!(!app.inputs.current().0.retentions.contains_key(&id("unseen")));
}

#[tokio::test(start_paused = true)]
async fn a_version_of_a_policy_comes_into_force_when_the_stored_ledger_covers_it() {
    let Replica { app, tracker, .. } = replica();
    spawn(tracker, Ledger::default());
    let in_the_set = async || {
        sleep(SECOND / 10).await;
        app.inputs.current().0.policies.meta(&id("a")).map(|it| (it.generation, it.state.clone())).unwrap()
    };
    let store = || app.stored_ledger.send_replace(app.inputs.current().0.ledger.clone());

    put_generation(&app.inputs.caches, "a", "configmaps", 1);
    assert_eq!(in_the_set().await, (1, PolicyState::AwaitsLedger));
    store();
    assert_eq!(in_the_set().await, (1, PolicyState::Active));

    put_generation(&app.inputs.caches, "a", "services", 2);
    assert_eq!(in_the_set().await, (1, PolicyState::Active));
    store();
    assert_eq!(in_the_set().await, (2, PolicyState::Active));
}

#[tokio::test(start_paused = true)]
async fn a_generation_that_is_listed_again_with_another_spec_is_compiled_again() {
    let Replica { app, tracker, .. } = replica();
    put_policy(&app.inputs.caches, "a", "configmaps");
    spawn(tracker, Ledger::default());
    put_policy(&app.inputs.caches, "a", "services");
    sleep(SECOND).await;
    app.stored_ledger.send_replace(app.inputs.current().0.ledger.clone());
    sleep(SECOND).await;
    assert!(
        app.inputs.current().0.policies.meta(&id("a")).unwrap().resources.contains(&ResourceName::from("services"))
    );
}

/// Reserves a port without listening on it. On Linux a listener can still bind it, since both allow reuse.
fn reserve_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

async fn get(address: SocketAddr, path: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

// This test uses the real clock, because a paused one jumps ahead while a task waits for a socket.
#[tokio::test]
async fn while_the_api_server_is_silent_the_probes_answer_and_the_webhook_port_stays_closed() {
    let ((_admin, admin_listen), (_webhook, webhook_listen)) = (reserve_port(), reserve_port());
    let settings = Settings {
        namespaces: SystemNamespaces::around(NAMESPACE),
        endpoint: endpoint(),
        tls: tls_settings(),
        certificates: Certificates::SelfManaged { lifetime: 3600 * SECOND },
        webhook_listen,
        admin_listen,
        shutdown_delay: 3600 * SECOND,
        report_interval: 300 * SECOND,
        flux_root: FluxRoot::default(),
        cluster_values: Default::default(),
    };
    let ((client, mut requests), shutdown) = (silent_client(), CancellationToken::new());
    let (mut features, (send_caches, caches)) = (features::all(None), oneshot::channel());
    let setup = |manager: &mut Manager| drop(send_caches.send(manager.inputs.caches.clone()));
    features.0.push(Feature { setup: Some(Box::new(setup)), ..Feature::default() });

    let assert_only_the_probes_answer = async || {
        assert!(get(admin_listen, "/healthz").await.starts_with("HTTP/1.1 200"));
        assert!(get(admin_listen, "/readyz").await.starts_with("HTTP/1.1 503"));
        assert!(TcpStream::connect(webhook_listen).await.is_err());
    };
    let checks = async {
        let caches = caches.await.unwrap();
        requests.wait_for(|paths| !paths.is_empty()).await.unwrap();
        assert_only_the_probes_answer().await;
        // Until the policies are cached, the only requests are those of their discovery.
        assert!(requests.borrow().iter().all(|path| path == "/apis"), "{:?}", *requests.borrow());

        policy_resources().iter().for_each(|resource| finish_list(&caches, resource));
        requests.wait_for(|paths| paths.contains(&format!("/api/v1/namespaces/{NAMESPACE}"))).await.unwrap();
        assert_only_the_probes_answer().await;
        // A replica that has served no review stops without the shutdown delay.
        shutdown.cancel();
    };
    let both = async {
        tokio::join!(
            run(Connection { unthrottled: client.clone(), client }, settings, features, shutdown.clone()),
            checks
        )
    };
    timeout(60 * SECOND, both).await.unwrap().0.unwrap();
}
