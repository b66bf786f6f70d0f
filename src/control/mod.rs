//! `trimtab run`: starts the parts in order, and keeps Trimtab's own objects.

mod admin;
mod certificates;
mod departures;
mod inputs;
mod issuer;
mod leader;
mod ledger;
mod pruning;
mod registrar;
mod reporter;
mod rulebooks;
mod singleton;
mod standing;
mod statuses;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
pub use certificates::Certificates;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use parking_lot::RwLock;
pub use reporter::ReportSettings;
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::{
    admin::Admin,
    certificates::Loader,
    inputs::Inputs,
    leader::Leader,
    reporter::Reporter,
    rulebooks::{Basis, Publisher},
};
use crate::{
    budget,
    cluster::{Caches, Elector, Error, Installation, Mandate, Metrics, Writer, namespace_uid, timed},
    node::Rosters,
    placement::{Setting, hub::Gate},
    policy::Seal,
    repair::{Budgets, Driver, Keys, Placements},
    rulebook::{Rulebook, stored_ledger},
    webhook::{Admission, Endpoint, Server, identity::Purpose, rotation::Rotation},
};

pub struct Settings {
    pub namespace: String,
    pub endpoint: Endpoint,
    pub purpose: Purpose,
    pub certificates: Certificates,
    pub webhook_listen: SocketAddr,
    pub admin_listen: SocketAddr,
    pub shutdown_delay: Duration,
    pub placement: Option<Setting>,
    pub report: ReportSettings,
}

/// The tasks that never end. A process with a dead part would only look healthy, so it stops.
type Tasks = JoinSet<anyhow::Result<Infallible>>;

struct Started {
    leader: Leader,
    elector: Elector,
    server: Server,
    socket: TcpListener,
}

/// Runs until `leaving`. Then it hands the Lease over, and serves on until its Service has let go.
pub async fn run(client: Client, settings: Settings, leaving: CancellationToken) -> anyhow::Result<()> {
    let (mut tasks, delay) = (Tasks::new(), settings.shutdown_delay);
    let Some(started) = leaving.run_until_cancelled(start(client, settings, &mut tasks, &leaving)).await else {
        return Ok(());
    };
    let Started { leader, elector, server, socket } = started?;
    let closing = CancellationToken::new();
    let webhook = tokio::spawn(server.serve(socket, leader.identities.clone(), closing.clone()));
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

/// In order: probes, the policies, the certificate, the reconcilers, and the first rulebook.
async fn start(
    client: Client,
    settings: Settings,
    tasks: &mut Tasks,
    leaving: &CancellationToken,
) -> anyhow::Result<Started> {
    let Settings { namespace, endpoint, purpose, placement, .. } = settings;
    let (caches, metrics) = (Arc::new(Caches::default()), Arc::new(Metrics::default()));
    let index = Arc::<RwLock<budget::Index>>::default();
    let rosters = Arc::<RwLock<Rosters>>::default();
    let rulebooks = watch::Sender::<Arc<Rulebook>>::default();
    let mandate = watch::Sender::<Mandate>::default();
    let identities = watch::Sender::default();
    let keys = Driver::new(Keys::new(client.clone(), &caches, &rosters), &caches, &metrics);
    let budgets = Driver::new(Budgets::new(client.clone(), &caches, &index), &caches, &metrics);
    let inputs = Inputs::new(&caches, &metrics, rulebooks.subscribe(), [keys.progress(), budgets.progress()]);

    let admin = Admin::new(inputs.clone(), identities.subscribe(), leaving.clone());
    tasks.spawn(admin.serve(bind(settings.admin_listen, "--admin-listen").await?));

    let policy_changes = caches.subscribe();
    caches.require(&rulebooks.borrow().coverage.needs);
    tasks.spawn(caches.clone().run(client.clone(), metrics.clone()));
    rulebooks::await_policies(&caches).await?;

    ensure_namespace(&client, &namespace).await?;
    let served = identities.subscribe();
    let loader = Loader { purpose: purpose.clone(), identities, metrics: metrics.clone() };
    let rotation = match settings.certificates {
        Certificates::Directory(dir) => {
            loader.load_directory(&dir).with_context(|| format!("cannot use --tls-dir {}", dir.display()))?;
            tasks.spawn(loader.follow_directory(dir));
            None
        }
        Certificates::SelfManaged { lifetime } => {
            tasks.spawn(loader.follow_secret(Api::namespaced(client.clone(), &namespace)));
            Some(Rotation { purpose, lifetime })
        }
    };

    tasks.spawn(keys.run(rulebooks.subscribe(), mandate.subscribe()));
    tasks.spawn(budgets.run(rulebooks.subscribe(), mandate.subscribe()));
    if let Some(setting) = placement {
        // In time, because their caches start with the first rulebook.
        let placements = Driver::new(Placements::new(client.clone(), &caches, &metrics, setting), &caches, &metrics);
        tasks.spawn(Placements::apart(placements.run(rulebooks.subscribe(), mandate.subscribe())));
    }
    let has_gate = placement == Some(Setting::Alone);
    let admission = Admission::new(client.clone(), rulebooks.subscribe(), &caches, &index, &rosters, &metrics);
    let server = Server::new(admission, has_gate.then(|| Gate(client.clone())), leaving.clone());

    let deployment = if let Endpoint::Service { name, .. } = &endpoint { name } else { "trimtab" };
    let installation = Installation::observe(client.clone(), &namespace, deployment).await?;
    if matches!(endpoint, Endpoint::Service { .. }) && !installation.has_a_deployment() {
        warn!(
            deployment,
            "found no Deployment of the Service's name, so only a deleted CRD will count as an uninstall"
        );
    }
    let ledger = stored_ledger::load(&client, &namespace).await?;
    let (handovers, handed_over) = mpsc::channel(1);
    let seal = Seal::new(&namespace_uid(&client, Seal::NAMESPACE).await?);
    let basis = Basis { namespace: namespace.clone(), placement, ledger, seal };
    let publisher = Publisher::new(basis, installation.clone(), inputs.clone(), rulebooks, policy_changes);
    tasks.spawn(publisher.run(handed_over));

    let elector = (Elector::join(&client, &namespace, &metrics).await)
        .with_context(|| format!("Trimtab needs get, create and update on Leases in {namespace}"))?;
    let socket = bind(settings.webhook_listen, "--webhook-listen").await?;
    info!(webhook = %settings.webhook_listen, admin = %settings.admin_listen, namespace, "started");
    let leader = Leader {
        client,
        namespace,
        endpoint,
        inputs,
        installation,
        identities: served,
        rotation,
        has_gate,
        reporter: Reporter { settings: settings.report, index, identity: elector.identity.clone() },
        handovers,
        mandate,
    };
    Ok(Started { leader, elector, server, socket })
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
