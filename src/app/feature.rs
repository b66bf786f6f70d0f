//! Everything that a feature declares. The rest of Trimtab knows features only through this.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::manager::Manager;
use crate::{
    keys::{KeyPlanner, KeyReconciler, KeySource, KeySources},
    plan::{KindAndName, PlanRequest, Planner},
    policy::{Policies, PolicyKind, SystemNamespaces, api::OWN_GROUP},
    report::{AnySection, FluxRoot, Sections},
};

/// A feature leaves out the parts that it does not have.
#[derive(Default)]
pub struct Feature {
    /// The feature's kind of policy, which also says what to cache and how the ledger treats the policies.
    pub policy_kind: Option<PolicyKind>,
    /// Returns the CRDs of its other kinds.
    pub crds: Option<fn() -> Vec<CustomResourceDefinition>>,
    /// The labels, annotations and taints that it wants on objects.
    pub keys: Option<Arc<dyn KeySource>>,
    /// Adds its reconcilers and webhook handlers when `trimtab run` starts.
    pub setup: Option<Setup>,
    /// Its part of `trimtab plan`.
    pub planner: Option<Box<dyn Planner>>,
    /// Its section of the TrimtabReport.
    pub report: Option<Arc<dyn AnySection>>,
}

type Setup = Box<dyn FnOnce(&mut Manager)>;

/// All features, in the order in which their kinds are listed for users.
pub struct Features(pub Vec<Feature>);

impl Features {
    /// Returns every kind of policy, with no policy yet.
    pub fn no_policies(&self) -> Policies {
        Policies::new(self.0.iter().filter_map(|feature| feature.policy_kind.clone()))
    }

    pub fn key_sources(&self) -> KeySources {
        KeySources(self.0.iter().filter_map(|feature| feature.keys.clone()).collect())
    }

    pub fn report(&self, flux_root: FluxRoot) -> Sections {
        Sections::new(self.0.iter().filter_map(|feature| feature.report.clone()), flux_root)
    }

    /// Lists the CRDs of Trimtab's own group first.
    pub fn crds(&self) -> Vec<CustomResourceDefinition> {
        let mut crds = Vec::from_iter(self.no_policies().kinds().map(|kind| (kind.crd)()));
        crds.extend(self.0.iter().filter_map(|feature| feature.crds).flat_map(|crds| crds()));
        crds.push(self.report(FluxRoot::default()).crd());
        crds.sort_by_key(|crd| crd.spec.group != OWN_GROUP);
        crds
    }

    pub fn plan_request(
        self,
        target: Option<KindAndName>,
        namespace: Option<String>,
        namespaces: SystemNamespaces,
    ) -> PlanRequest {
        let (crds, no_policies) = (self.crds(), self.no_policies());
        // Keys come first, as they do at admission, because another policy may select by one.
        let mut planners: Vec<Box<dyn Planner>> = vec![Box::new(KeyPlanner::new(self.key_sources()))];
        planners.extend(self.0.into_iter().filter_map(|feature| feature.planner));
        let (borrowed_namespaces, namespace_labels, skips_forbidden) = Default::default();
        PlanRequest {
            target,
            namespace,
            namespaces,
            borrowed_namespaces,
            namespace_labels,
            skips_forbidden,
            crds,
            no_policies,
            planners,
        }
    }

    /// Adds the controller and the mutator that all features' keys share, and then each feature's own.
    pub(super) fn set_up(self, manager: &mut Manager) {
        let keys = KeyReconciler::new(manager.client.clone(), manager.inputs.caches.clone(), self.key_sources());
        manager.add_controller(keys);
        manager.mutators.push(Arc::new(self.key_sources()));
        self.0.into_iter().filter_map(|feature| feature.setup).for_each(|setup| setup(manager));
    }
}
