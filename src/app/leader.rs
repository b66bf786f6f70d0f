//! The work that only the holder of the Lease does.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, future::select_all};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{ledger::LedgerConfigMap, policy_tracker::LedgerHandover, report::Reporter, state::AppState, statuses};
use crate::{
    controller::{LeaderElector, Leadership, changed, keep_in_sync},
    ledger::{Ledger, storage},
    metrics::Source,
    tls::{Issuer, Rotation},
    webhook::{Registrar, Validation, WebhookSetup},
};

const RETRY: Duration = Duration::from_secs(1);

pub struct Leader {
    pub app: Arc<AppState>,
    pub setup: WebhookSetup,
    pub validations: Vec<Validation>,
    /// There is no rotation if the certificate comes from `--tls-dir`.
    pub rotation: Option<Rotation>,
    pub reporter: Reporter,
    pub handovers: mpsc::Sender<LedgerHandover>,
    /// The controllers write only while this is held.
    pub leadership: watch::Sender<Leadership>,
}

impl Leader {
    /// Leads whenever this replica can get the Lease. At `shutdown` it releases the Lease and returns.
    pub async fn run(&self, mut elector: LeaderElector, shutdown: &CancellationToken) {
        let terms = async {
            loop {
                let term = watch::Sender::new(elector.acquire().await);
                self.app.inputs.metrics.leader.set(1);
                tokio::select! {
                    // If the process was paused, it must notice that its term is over before it does any more work.
                    biased;
                    () = elector.keep_renewing(&term) => {}
                    never = async { self.lead(self.load_ledger().await, term.subscribe()).await } => match never {},
                }
                self.step_down();
                warn!("lost the Lease; no longer writing");
            }
        };
        let _: Option<Infallible> = shutdown.run_until_cancelled(terms).await;
        self.step_down();
        elector.release().await;
    }

    fn step_down(&self) {
        self.leadership.send_replace(Leadership::default());
        self.app.sync_statuses.reset();
        self.app.inputs.metrics.leader.set(0);
        self.app.inputs.metrics.report.set(Vec::new());
    }

    /// Lets the controllers write, and keeps Trimtab's own objects and the policies' statuses in sync.
    pub(super) async fn lead(&self, stored: Ledger, mut term: watch::Receiver<Leadership>) -> Infallible {
        // Nothing is written until the policy set has the stored ledger, because the last leader may have seen
        // policies come and go that this replica has not. The channels fail only if the tracker has died, which
        // ends the process.
        let (done, is_done) = oneshot::channel();
        let _ = self.handovers.send(LedgerHandover { stored, done }).await;
        let _ = is_done.await;
        let pass_on_leadership = async {
            loop {
                self.leadership.send_replace(*term.borrow_and_update());
                changed(&mut term).await;
            }
        };
        let AppState { client, namespace, inputs, serving_certs, sync_statuses } = &*self.app;
        let registrar = Registrar::new(&self.setup, &sync_statuses.refused_rules);
        let registered = registrar.registered.subscribe();
        let mut tasks = vec![
            pass_on_leadership.boxed_local(),
            keep_in_sync(LedgerConfigMap(&self.app), inputs, &sync_statuses.ledger).boxed_local(),
            statuses::run(&self.app).boxed_local(),
            self.reporter.run(&self.app).boxed_local(),
            keep_in_sync(registrar, inputs, &sync_statuses.registration).boxed_local(),
        ];
        tasks.extend(self.validations.iter().map(|validation| validation.keep(&self.setup, inputs).boxed_local()));
        if let Some(rotation) = &self.rotation {
            let issuer = Issuer { client, namespace, rotation, serving_certs, registered, known: None };
            tasks.push(keep_in_sync(issuer, inputs, &sync_statuses.certificate).boxed_local());
        }
        select_all(tasks).await.0
    }

    /// Reads the stored ledger, and retries until that succeeds.
    async fn load_ledger(&self) -> Ledger {
        loop {
            match storage::load(&self.app.client, &self.app.namespace).await {
                Ok(stored) => return stored,
                Err(error) => warn!(error = format!("{error:#}"), "cannot start to lead"),
            }
            self.app.inputs.metrics.count_error(Source::Ledger);
            sleep(RETRY).await;
        }
    }
}
