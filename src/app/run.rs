//! Starts the parts in order, and stops them in order.

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    admin::Admin,
    feature::Features,
    leader::Leader,
    manager::Manager,
    policy_tracker::{PolicySetParts, PolicyTracker, await_policies},
    report::Reporter,
    sync_statuses::SyncStatuses,
};
use crate::{
    controller::LeaderElector,
    k8s::{Error, Installation, Writer, cluster_uid, run_watches, timed},
    ledger::storage,
    report::FluxRoot,
    tls::{Certificates, Loader, Rotation, TlsSettings},
    webhook::{Admission, Configuration, Endpoint, Finder, Server, WebhookSetup},
};

pub struct Settings {
    pub namespace: String,
    pub endpoint: Endpoint,
    pub tls: TlsSettings,
    pub certificates: Certificates,
    pub webhook_listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub shutdown_delay: Duration,
    pub report_interval: Duration,
    pub flux_root: FluxRoot,
}

type Tasks = JoinSet<anyhow::Result<Infallible>>;

struct Started {
    leader: Leader,
    elector: LeaderElector,
    server: Server,
    socket: TcpListener,
}

/// Runs until `leaving`. Then it hands the Lease over, and serves on until its Service has let go.
pub async fn run(
    client: Client,
    settings: Settings,
    features: Features,
    leaving: CancellationToken,
) -> anyhow::Result<()> {
    let (mut tasks, delay) = (Tasks::new(), settings.shutdown_delay);
    let Some(started) = leaving.run_until_cancelled(start(client, settings, features, &mut tasks, &leaving)).await
    else {
        return Ok(());
    };
    let Started { leader, elector, server, socket } = started?;
    let closing = CancellationToken::new();
    let webhook = tokio::spawn(server.serve(socket, leader.setup.serving_certs.clone(), closing.clone()));
    let until_drained = async {
        let linger = async {
            leaving.cancelled().await;
            tokio::time::sleep(delay).await;
            closing.cancel();
        };
        tokio::join!(leader.campaign(elector, &leaving), linger);
        Ok(())
    };
    tokio::select! {
        ended = async { tokio::try_join!(until_drained, webhook) } => ended.map(drop).context("the webhook died"),
        Some(ended) = tasks.join_next() => ended.context("a task died")?.map(|never| match never {}),
    }
}

/// The probes answer first, so that a slow start is not taken for a hang. The webhook's port opens last, so that
/// no review is answered without the policies and the ledger.
async fn start(
    client: Client,
    Settings {
        namespace, endpoint, tls, certificates, webhook_listen, admin_listen, report_interval, flux_root, ..
    }: Settings,
    features: Features,
    tasks: &mut Tasks,
    leaving: &CancellationToken,
) -> anyhow::Result<Started> {
    let (policies, sections, mut manager) = (features.no_policies(), features.report(flux_root), Manager::new(client));
    features.set_up(&mut manager);
    let Manager { client, inputs, needs, mutators, validators, controllers, progress, policy_sets, leadership } =
        manager;
    let (caches, metrics) = (inputs.caches.clone(), inputs.metrics.clone());
    let loader = Loader { settings: tls.clone(), serving_certs: watch::Sender::default(), metrics: metrics.clone() };
    let (serving_certs, sync_statuses) = (loader.serving_certs.subscribe(), Arc::<SyncStatuses>::default());

    let admin = Admin {
        inputs: inputs.clone(),
        progress,
        sync_statuses: sync_statuses.clone(),
        serving_certs: serving_certs.clone(),
        leaving: leaving.clone(),
        has_been_warm: false.into(),
    };
    tasks.spawn(admin.serve(bind(admin_listen, "--admin-listen").await?));

    let events = caches.subscribe();
    caches.require(&policies.needs());
    tasks.spawn(run_watches(caches.clone(), client.clone(), metrics.clone()));
    await_policies(&caches, &policies).await?;

    ensure_namespace(&client, &namespace).await?;
    let rotation = match certificates {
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
    let finder = Finder::new(client.clone(), &caches);
    let admission = Admission { mutators: mutators.clone(), policy_sets: policy_sets.subscribe(), finder };
    let server =
        Server { admission, validators: validators.clone(), metrics: metrics.clone(), leaving: leaving.clone() };

    let installation = observe_installation(&client, &namespace, &endpoint).await?;
    let ledger = storage::load(&client, &namespace).await?;
    let parts = PolicySetParts {
        namespace: namespace.clone(),
        policies,
        needs,
        ledger,
        cluster_uid: cluster_uid(&client).await?,
    };
    let tracker = PolicyTracker::new(parts, installation.clone(), inputs.clone(), policy_sets, events);
    let (handovers, handed_over) = mpsc::channel(1);
    tasks.spawn(tracker.run(handed_over, sync_statuses.clone()));

    let elector = (LeaderElector::join(&client, &namespace, &metrics).await)
        .with_context(|| format!("Trimtab needs get, create and update on Leases in {namespace}"))?;
    let socket = bind(webhook_listen, "--webhook-listen").await?;
    info!(webhook = %webhook_listen, admin = %admin_listen, namespace, "started");
    let leader = Leader {
        setup: WebhookSetup { client, caches, namespace, endpoint, installation, serving_certs },
        configurations: validators
            .into_iter()
            .map(Configuration::Validating)
            .chain([Configuration::Mutating(mutators)])
            .collect(),
        reporter: Reporter { sections, interval: report_interval, identity: elector.identity.clone() },
        inputs,
        sync_statuses,
        rotation,
        handovers,
        leadership,
    };
    Ok(Started { leader, elector, server, socket })
}

async fn observe_installation(client: &Client, namespace: &str, endpoint: &Endpoint) -> Result<Installation, Error> {
    let deployment = if let Endpoint::Service { name, .. } = endpoint { name } else { "trimtab" };
    let installation = Installation::observe(client.clone(), namespace, deployment).await?;
    if matches!(endpoint, Endpoint::Service { .. }) && !installation.has_a_deployment() {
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

/// One that Trimtab may not read is taken to be there.
async fn ensure_namespace(client: &Client, name: &str) -> anyhow::Result<()> {
    let namespaces = Api::<Namespace>::all(client.clone());
    let Ok(None) = timed(namespaces.get_metadata_opt(name)).await else { return Ok(()) };
    let mut namespace = Namespace::default();
    namespace.metadata.name = Some(name.into());
    match Writer::for_own_objects(client.clone()).store(&namespaces, &namespace).await {
        Ok(()) | Err(Error::Stale(_)) => Ok(()),
        Err(error) => Err(error)
            .with_context(|| format!("there is no namespace {name}: create it, or name another with --namespace")),
    }
}
