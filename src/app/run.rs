//! Starts the parts of `trimtab run` in order, and stops them in order.

use std::{collections::BTreeSet, convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use futures::{FutureExt, future::try_join};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::{JoinHandle, JoinSet},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    admin::Admin,
    crds::Outline,
    feature::Features,
    leader::Leader,
    ledger,
    manager::Manager,
    policy_tracker::PolicyTracker,
    report::Reporter,
    state::{AppState, SyncStatuses},
};
use crate::{
    controller::LeaderElector,
    k8s::{
        Caches, Connection, Error, Health, Installation, Objects, cluster_uid, rbac_rule, run_watches, timed, writer,
    },
    ledger::{GracePeriods, Ledger, Pruner, StoredLedger},
    policy::{ClusterValues, Policies, SystemNamespaces},
    report::FluxRoot,
    tls::{Certificates, Loader, Rotation, TlsSettings},
    webhook::{Admission, Endpoint, InvalidPolicies, Server, TokenLoader, WebhookSetup, follow_plain_path},
};

pub struct Settings {
    pub namespaces: SystemNamespaces,
    pub cluster_values: ClusterValues,
    pub endpoint: Endpoint,
    pub tls: TlsSettings,
    pub certificates: Certificates,
    pub webhook_listen: SocketAddr,
    pub admin_listen: SocketAddr,
    /// The webhook goes on serving for this long after a shutdown begins, until its Service has dropped this Pod.
    pub shutdown_delay: Duration,
    pub report_interval: Duration,
    pub flux_root: FluxRoot,
}

/// Runs until `shutdown`. Then it releases the Lease, and serves reviews until the shutdown delay has passed.
pub async fn run(
    connection: Connection,
    settings: Settings,
    features: Features,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let mut tasks = JoinSet::new();
    let starting = start(connection, settings, features, &mut tasks, &shutdown);
    let Some(started) = shutdown.run_until_cancelled(starting).await else { return Ok(()) };
    let (leader, elector, webhook) = started?;
    tokio::select! {
        done = try_join(leader.run(elector, &shutdown).map(Ok), webhook) => done.map(drop).context("the webhook died"),
        Some(ended) = tasks.join_next() => ended.context("a task died")?.map(|never| match never {}),
    }
}

/// Starts everything but the leader's work, and returns that with the webhook's task.
///
/// The probes answer first, so that a slow start is not taken for a hang. The webhook's port opens last, so that
/// no review is answered without the policies and the ledger.
async fn start(
    connection: Connection,
    settings: Settings,
    features: Features,
    tasks: &mut JoinSet<anyhow::Result<Infallible>>,
    shutdown: &CancellationToken,
) -> anyhow::Result<(Leader, LeaderElector, JoinHandle<()>)> {
    let Settings { namespaces, endpoint, tls, webhook_listen, admin_listen, .. } = settings;
    let (namespace, crds) = (namespaces.own.clone(), Outline::of_own(features.crds()));
    let (mut policies, sections) = (features.no_policies(), features.report(settings.flux_root));
    policies.cluster = settings.cluster_values;
    let mut manager = Manager::new(connection.client.clone());
    features.set_up(&mut manager);
    manager.mutators.push(Arc::new(InvalidPolicies { namespaces: namespaces.clone() }));
    let Manager { client, inputs, needs, mutators, validations, controllers, policy_sets, leadership } = manager;
    let (caches, metrics) = (inputs.caches.clone(), inputs.metrics.clone());
    let loader = Loader { settings: tls.clone(), serving_certs: watch::Sender::default(), metrics: metrics.clone() };
    let serving_certs = loader.serving_certs.subscribe();
    let app = Arc::new(AppState {
        client: client.clone(),
        namespace: namespace.clone(),
        inputs,
        serving_certs: serving_certs.clone(),
        sync_statuses: SyncStatuses::default(),
        stored_ledger: watch::Sender::default(),
        has_synced_once: false.into(),
        policy_events: watch::Sender::default(),
        is_leader: false.into(),
    });

    let admin = Arc::new(Admin { app: app.clone(), shutdown: shutdown.clone(), is_ready_early: false.into() });
    tasks.spawn(admin.clone().serve(bind(admin_listen, "--admin-listen").await?));

    let events = caches.subscribe();
    caches.require(&policies.needs());
    tasks.spawn(run_watches(caches.clone(), client.clone(), metrics.clone()));
    await_policies(&caches, &policies).await?;

    ensure_namespace(&client, &namespace).await?;
    let (tokens, follow_tokens) =
        TokenLoader::start(Api::namespaced(client.clone(), &namespace), metrics.clone()).await?;
    tasks.spawn(follow_tokens);
    let verifies_clients = tls.verifies_clients();
    let (plain_path, serves_plain_path) = watch::channel(verifies_clients);
    if !verifies_clients {
        tasks.spawn(follow_plain_path(client.clone(), plain_path));
    }
    let rotation = match settings.certificates {
        Certificates::Directory(dir) => {
            loader.load_directory(&dir).with_context(|| format!("cannot use --tls-dir {}", dir.display()))?;
            tasks.spawn(loader.follow_directory(dir));
            None
        }
        Certificates::SelfManaged { lifetime } => {
            tasks.spawn(loader.follow_secret(Api::namespaced(client.clone(), &namespace)));
            Some(Rotation { settings: tls, lifetime })
        }
    };

    controllers.into_iter().for_each(|controller| drop(tasks.spawn(controller)));
    let state = app.clone();
    let admission = Admission {
        has_synced_once: Box::new(move || state.has_synced_once()),
        mutators: mutators.clone(),
        policy_sets: policy_sets.subscribe(),
        client: client.clone(),
        caches: caches.clone(),
    };
    let server = Server {
        admission,
        tokens: tokens.clone(),
        serves_plain_path,
        metrics: metrics.clone(),
        shutdown: shutdown.clone(),
    };

    let installation = observe_installation(&client, &namespaces, &endpoint).await?;
    let stored = StoredLedger::load(&client, &namespace).await?;
    let tracker = PolicyTracker {
        app: app.clone(),
        namespaces: namespaces.clone(),
        policies,
        needs,
        ledger: Ledger::default(),
        cluster_uid: cluster_uid(&client).await?,
        installation: installation.clone(),
        installed_at: stored.created.unwrap_or_else(Timestamp::now),
        grace: GracePeriods::default(),
        tokens: tokens.clone(),
        pruner: Pruner::default(),
        policy_sets,
        events,
    };
    let (handovers, handed_over) = mpsc::channel(1);
    tasks.spawn(tracker.start(stored, handed_over));
    tasks.spawn(ledger::follow(app.clone()));

    let elector = (LeaderElector::join(&connection, &namespace, &metrics).await)
        .with_context(|| format!("Trimtab needs get, create and update on Leases in {namespace}"))?;
    let socket = bind(webhook_listen, "--webhook-listen").await?;
    let webhook = tokio::spawn(server.serve(socket, serving_certs.clone(), settings.shutdown_delay));
    tokio::spawn(admin.become_ready_if_alone(installation.clone()));
    info!(webhook = %webhook_listen, admin = %admin_listen, namespace, "started");

    let setup =
        WebhookSetup { caches, endpoint, installation, namespaces, mutators, serving_certs, tokens, verifies_clients };
    let reporter = Reporter { sections, interval: settings.report_interval, identity: elector.identity.clone() };
    Ok((Leader { app, crds, setup, validations, rotation, reporter, handovers, leadership }, elector, webhook))
}

/// Waits until every kind of policy is cached. If one cannot be, the error says what to do about it. Some CRDs may be
/// missing, because Helm does not install a new one in an upgrade.
pub(super) async fn await_policies(caches: &Caches, policies: &Policies) -> anyhow::Result<()> {
    let mut epoch = caches.epoch();
    for resource in policies.resources() {
        loop {
            match caches.health(resource) {
                Health::Synced | Health::Absent | Health::Unsupported => break,
                Health::Syncing => epoch.changed().await?,
                Health::Forbidden => {
                    let rule = rbac_rule(resource, &BTreeSet::new());
                    bail!("may not read {resource}; add to Trimtab's ClusterRole: {rule}")
                }
                Health::Failing(cause) => bail!("cannot list {resource}: {cause}"),
            }
        }
    }
    match policies.resources().next() {
        Some(first) if !policies.resources().any(|resource| caches.is_synced(resource)) => {
            bail!("the cluster has no CRD {first}; run: trimtab crds | kubectl apply --server-side -f -")
        }
        _ => Ok(()),
    }
}

async fn observe_installation(
    client: &Client,
    namespaces: &SystemNamespaces,
    endpoint: &Endpoint,
) -> Result<Installation, Error> {
    let deployment = &namespaces.own_deployment;
    let installation = Installation::observe(client.clone(), &namespaces.own, deployment).await?;
    if matches!(endpoint, Endpoint::Service { .. }) && installation.deployment.is_none() {
        warn!(
            deployment,
            "found no Deployment of the Service's name, so only a deleted CRD will count as an uninstall"
        );
    }
    Ok(installation)
}

async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another address with {flag}"))
}

/// Creates Trimtab's namespace if it is missing. One that Trimtab may not read is assumed to exist.
async fn ensure_namespace(client: &Client, name: &str) -> anyhow::Result<()> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let Ok(None) = timed(namespaces.get_metadata_opt(name)).await else { return Ok(()) };
    let mut namespace = Namespace::default();
    namespace.metadata.name = Some(name.into());
    match writer::store(&namespaces, &namespace).await {
        Ok(_) | Err(Error::Stale(_)) => Ok(()),
        Err(error) => Err(error)
            .with_context(|| format!("there is no namespace {name}: create it, or name another with --namespace")),
    }
}
