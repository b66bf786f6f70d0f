//! Collects the features' controllers and webhook handlers before anything starts.

use std::{convert::Infallible, sync::Arc};

use futures::future::BoxFuture;
use kube::Client;
use tokio::sync::watch;

use crate::{
    controller::{Controller, Inputs, Leadership, Reconciler},
    k8s::Needs,
    policy_set::PolicySet,
    webhook::{Mutator, Validation},
};

/// A task never ends. A process with a dead task would only look healthy, so the process stops if one does.
pub type Task = BoxFuture<'static, anyhow::Result<Infallible>>;

/// A feature's `setup` adds its parts to this.
pub struct Manager {
    pub client: Client,
    pub inputs: Inputs,
    /// These resources are cached whatever the policies say.
    pub needs: Needs,
    pub mutators: Vec<Arc<dyn Mutator>>,
    pub validations: Vec<Validation>,
    pub(super) controllers: Vec<Task>,
    pub(super) policy_sets: watch::Sender<Arc<PolicySet>>,
    pub(super) leadership: watch::Sender<Leadership>,
}

impl Manager {
    pub(super) fn new(client: Client) -> Self {
        let (needs, mutators, validations, controllers, leadership) = Default::default();
        let policy_sets = watch::Sender::default();
        let inputs = Inputs::new(Arc::default(), Arc::default(), policy_sets.subscribe());
        Self { client, inputs, needs, mutators, validations, controllers, policy_sets, leadership }
    }

    pub fn add_controller<R: Reconciler>(&mut self, reconciler: R) {
        self.add_controller_within(reconciler, |task| task);
    }

    /// `wrap` can choose where the controller runs, such as on a thread of its own.
    pub fn add_controller_within<R: Reconciler>(&mut self, reconciler: R, wrap: impl FnOnce(Task) -> Task) {
        let controller = Controller::new(reconciler, &mut self.inputs);
        let task = controller.run(self.policy_sets.subscribe(), self.leadership.subscribe());
        self.controllers.push(wrap(Box::pin(task)));
    }
}
