//! The work that only the holder of the Lease does.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, future::select_all};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    ledger::LedgerConfigMap, policy_tracker::LedgerHandover, report::Reporter, statuses::StatusWriter,
    sync_statuses::SyncStatuses,
};
use crate::{
    controller::{Inputs, LeaderElector, Leadership, changed, keep_in_sync},
    ledger::storage,
    metrics::Source,
    tls::{Issuer, Rotation},
    webhook::{Configuration, Registrar, WebhookSetup},
};

const RETRY: Duration = Duration::from_secs(1);

pub struct Leader {
    pub setup: WebhookSetup,
    pub configurations: Vec<Configuration>,
    pub inputs: Inputs,
    pub sync_statuses: Arc<SyncStatuses>,
    /// There is no rotation if the certificate comes from `--tls-dir`.
    pub rotation: Option<Rotation>,
    pub reporter: Reporter,
    pub handovers: mpsc::Sender<LedgerHandover>,
    /// What the reconcilers go by.
    pub leadership: watch::Sender<Leadership>,
}

impl Leader {
    /// Leads whenever it can, until `stop`.
    pub async fn campaign(&self, mut elector: LeaderElector, stop: &CancellationToken) {
        let terms = async {
            loop {
                let term = watch::Sender::new(elector.acquire().await);
                self.inputs.metrics.leader.set(1);
                tokio::select! {
                    // After a pause of the process, the end of the term comes before any more work.
                    biased;
                    () = elector.hold(&term) => {}
                    never = self.lead(term.subscribe()) => match never {},
                }
                self.step_down();
                warn!("lost the Lease; no longer writing");
            }
        };
        let _: Option<Infallible> = stop.run_until_cancelled(terms).await;
        self.step_down();
        elector.release().await;
    }

    fn step_down(&self) {
        self.leadership.send_replace(Leadership::default());
        self.sync_statuses.reset();
        self.inputs.metrics.leader.set(0);
        self.inputs.metrics.report.set(Vec::new());
    }

    async fn lead(&self, mut term: watch::Receiver<Leadership>) -> Infallible {
        self.take_over_ledger().await;
        let pass_on_leadership = async {
            loop {
                self.leadership.send_replace(*term.borrow_and_update());
                changed(&mut term).await;
            }
        };
        let (WebhookSetup { client, namespace, serving_certs, .. }, inputs, statuses) =
            (&self.setup, &self.inputs, &*self.sync_statuses);
        // No policy's status depends on a validating configuration, so nothing reads its sync status.
        let unread = watch::Sender::default();
        let mut tasks = vec![
            pass_on_leadership.boxed_local(),
            keep_in_sync(LedgerConfigMap { client, namespace }, inputs, &statuses.ledger).boxed_local(),
            StatusWriter::new(client, inputs, statuses).run().boxed_local(),
            self.reporter.run(&self.setup, inputs, statuses).boxed_local(),
        ];
        let mut registered = Vec::new();
        for configuration in &self.configurations {
            let registrar = Registrar::new(configuration, &self.setup);
            registered.push(registrar.registered.subscribe());
            let status =
                if matches!(configuration, Configuration::Mutating(_)) { &statuses.registration } else { &unread };
            tasks.push(keep_in_sync(registrar, inputs, status).boxed_local());
        }
        if let Some(rotation) = &self.rotation {
            let issuer = Issuer { client, namespace, rotation, serving_certs, registered, known: None };
            tasks.push(keep_in_sync(issuer, inputs, &statuses.certificate).boxed_local());
        }
        select_all(tasks).await.0
    }

    /// The last leader may have seen policies come and go that this replica has not.
    async fn take_over_ledger(&self) {
        loop {
            match storage::load(&self.setup.client, &self.setup.namespace).await {
                Ok(stored) => {
                    let (done, is_done) = oneshot::channel();
                    // A publisher that is gone has died, which ends the process.
                    let _ = self.handovers.send(LedgerHandover { stored, done }).await;
                    let _ = is_done.await;
                    return;
                }
                Err(error) => {
                    self.inputs.metrics.count_error(Source::Ledger);
                    warn!(error = format!("{error:#}"), "cannot start to lead");
                    sleep(RETRY).await;
                }
            }
        }
    }
}
