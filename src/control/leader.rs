//! The work that only the holder of the Lease does.

use std::{convert::Infallible, future::pending, time::Duration};

use kube::Client;
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::sleep,
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    inputs::{Inputs, changed},
    issuer::Issuer,
    ledger::LedgerConfigMap,
    registrar::{Mutations, PermissionChecks, Registrar},
    reporter::Reporter,
    rulebooks::LedgerHandover,
    singleton::keep,
    standing::Standings,
    statuses::Statuses,
};
use crate::{
    cluster::{Elector, Installation, Mandate, Source, Writer},
    rulebook::stored_ledger,
    webhook::{Endpoint, Identities, rotation::Rotation},
};

const RETRY: Duration = Duration::from_secs(1);

pub struct Leader {
    pub client: Client,
    pub namespace: String,
    pub endpoint: Endpoint,
    pub inputs: Inputs,
    pub installation: Installation,
    pub identities: Identities,
    /// `None` where the certificate comes from elsewhere.
    pub rotation: Option<Rotation>,
    /// Whether the permission checks of a placement hub are served.
    pub has_gate: bool,
    pub reporter: Reporter,
    pub handovers: mpsc::Sender<LedgerHandover>,
    /// What the reconcilers go by.
    pub mandate: watch::Sender<Mandate>,
}

impl Leader {
    pub fn writer(&self) -> Writer {
        Writer::for_own_objects(self.client.clone())
    }

    /// Leads whenever it can, until `stop`.
    pub async fn campaign(&self, mut elector: Elector, stop: &CancellationToken) {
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
                self.stand_down();
                warn!("lost the Lease; no longer writing");
            }
        };
        let _: Option<Infallible> = stop.run_until_cancelled(terms).await;
        self.stand_down();
        elector.release().await;
    }

    fn stand_down(&self) {
        self.mandate.send_replace(Mandate::default());
        self.inputs.metrics.leader.set(0);
        self.inputs.metrics.report.set(Vec::new());
    }

    async fn lead(&self, mut term: watch::Receiver<Mandate>) -> Infallible {
        self.take_over_ledger().await;
        let pass_on_mandate = async {
            loop {
                self.mandate.send_replace(*term.borrow_and_update());
                changed(&mut term).await;
            }
        };
        let [ledger, registration, certificate] = [(); 3].map(|()| watch::Sender::default());
        let standings = Standings {
            ledger: ledger.subscribe(),
            registration: registration.subscribe(),
            certificate: certificate.subscribe(),
        };
        let statuses = Statuses::new(self, standings.clone());
        let report = self.reporter.run(self, &standings);
        let registrar = Registrar::<Mutations>::new(self);
        let checks = self.has_gate.then(|| Registrar::<PermissionChecks>::new(self));
        let registered = checks.iter().map(Registrar::registered).chain([registrar.registered()]).collect();
        let register_checks = async {
            match checks {
                Some(checks) => keep(checks, &self.inputs, watch::Sender::default()).await,
                None => pending().await,
            }
        };
        let issuer = self.rotation.as_ref().map(|rotation| Issuer::new(self, rotation, registered));
        let issue = async {
            match issuer {
                Some(issuer) => keep(issuer, &self.inputs, certificate).await,
                None => pending().await,
            }
        };
        tokio::select! {
            never = pass_on_mandate => never,
            never = keep(LedgerConfigMap(self), &self.inputs, ledger) => never,
            never = keep(registrar, &self.inputs, registration) => never,
            never = register_checks => never,
            never = issue => never,
            never = statuses.run() => never,
            never = report => never,
        }
    }

    /// The last leader may have seen policies come and go that this replica has not.
    async fn take_over_ledger(&self) {
        loop {
            match stored_ledger::load(&self.client, &self.namespace).await {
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
