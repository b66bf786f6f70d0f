//! The work that only the holder of the Lease does.

use std::{
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures::{FutureExt, future::select_all};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    crds::{self, Outline},
    handover::{Handover, catch_up},
    ledger::LedgerConfigMap,
    report::Reporter,
    state::AppState,
    statuses,
};
use crate::{
    controller::{LeaderElector, Leadership, changed, keep_in_sync},
    tls::{Issuer, Rotation},
    webhook::{Registrar, Validation, WebhookSetup},
};

pub struct Leader {
    pub app: Arc<AppState>,
    pub crds: Vec<Outline>,
    pub setup: WebhookSetup,
    pub validations: Vec<Validation>,
    /// There is no rotation if the certificate comes from `--tls-dir`.
    pub rotation: Option<Rotation>,
    pub reporter: Reporter,
    pub handovers: mpsc::Sender<Handover>,
    /// The controllers write only while this is held.
    pub leadership: watch::Sender<Leadership>,
}

impl Leader {
    /// Leads whenever this replica can get the Lease. At `shutdown` it releases the Lease and returns.
    pub async fn run(&self, mut elector: LeaderElector, shutdown: &CancellationToken) {
        let terms = async {
            loop {
                let term = watch::Sender::new(elector.acquire().await);
                self.app.is_leader.store(true, Relaxed);
                tokio::select! {
                    // If the process was paused, it must notice that its term is over before it does any more work.
                    biased;
                    () = elector.keep_renewing(&term) => {}
                    never = self.lead(term.subscribe()) => match never {},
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
        self.app.is_leader.store(false, Relaxed);
        self.app.inputs.metrics.report.set(Vec::new());
    }

    /// Lets the controllers write, and keeps Trimtab's own objects and the policies' statuses in sync.
    async fn lead(&self, mut term: watch::Receiver<Leadership>) -> Infallible {
        catch_up(&self.app, &self.setup.installation, &self.handovers).await;
        let pass_on_leadership = async {
            loop {
                self.leadership.send_replace(*term.borrow_and_update());
                changed(&mut term).await;
            }
        };
        let AppState { client, namespace, inputs, serving_certs, sync_statuses, .. } = &*self.app;
        let registrar = Registrar::new(&self.setup, &sync_statuses.webhook_gaps);
        let registered = registrar.registered.subscribe();
        let mut tasks = vec![
            pass_on_leadership.boxed_local(),
            keep_in_sync(LedgerConfigMap::new(&self.app), inputs, &sync_statuses.ledger).boxed_local(),
            statuses::run(&self.app).boxed_local(),
            crds::check(client, &self.crds, &sync_statuses.outdated_crds).boxed_local(),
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
}
