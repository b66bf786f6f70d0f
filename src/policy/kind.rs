//! How a feature declares its kind of policy.

use std::{
    any::TypeId,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{CustomResourceDefinition, JSONSchemaProps};
use kube::{CustomResourceExt, Resource};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    api::{self, APPROVE, Controls, DeletionPolicy, Invalid, PolicyStatus},
    meta::{Policy, PolicyId, PolicyMeta, State},
    schema::{self, UnknownFields},
    scope::Scope,
    system_namespaces::SystemNamespaces,
    watches::Watches,
};
use crate::k8s::{Needs, Object, ResourceName, drop_nulls};

/// The part of a compiled policy that is particular to its kind.
pub trait Rules: Sized + Send + Sync + 'static {
    type Api: Resource<DynamicType = ()> + CustomResourceExt;
    type Spec: DeserializeOwned;

    /// Whether a policy keeps its ledger entry after it is deleted with `Keep`. That keeps the entry's resources
    /// cached, for a reconciler that still manages what the policy made.
    const OUTLIVES_DELETION: bool = false;
    /// The resources, besides the policy's own, in which the reconciler looks for what a policy made. The policy's
    /// ledger entry is not pruned while one of them cannot be read.
    const EVIDENCE: &'static [&'static str] = &[];
    /// The objects that such policies create, if there are any.
    const CREATES: Option<Created> = None;

    /// Returns the fields that every kind of policy has.
    fn common(spec: &Self::Spec) -> (Controls, DeletionPolicy);

    /// Compiles the spec, and fills in the scope, resources, keys and needs of `meta`. The needs are then cached.
    fn compile(spec: &Self::Spec, meta: &mut PolicyMeta, namespaces: &SystemNamespaces) -> Result<Self, Invalid>;

    /// Adds what else must be watched to keep or withdraw a policy's work on these resources. It is called for each
    /// valid policy with the policy's needs, and for each entry of the ledger with none. `names_labels` says whether
    /// a label is among the keys of the policy or the entry.
    fn watch(watches: &mut Watches, resources: &BTreeSet<ResourceName>, names_labels: bool, needs: Needs);
}

/// Says how to find what policies have created, so that it is still looked after if the ledger has been lost.
#[derive(Clone, Copy, Debug)]
pub struct Created {
    pub resource: &'static str,
    pub label: (&'static str, &'static str),
    /// Returns the policy that created an object, and the resource for which it did so.
    pub origin: fn(Object) -> Option<(PolicyId, ResourceName)>,
}

/// An implementation of [`Rules`] as a value, so that kinds can be kept in a list.
#[derive(Clone, Debug)]
pub struct PolicyKind {
    pub name: Arc<str>,
    pub resource: ResourceName,
    pub outlives_deletion: bool,
    pub evidence: &'static [&'static str],
    pub creates: Option<Created>,
    pub crd: fn() -> CustomResourceDefinition,
    pub watch: fn(&mut Watches, &BTreeSet<ResourceName>, bool, Needs),
    compile: fn(&Object, &SystemNamespaces) -> Policy,
    disabled_because: Option<&'static str>,
}

impl PolicyKind {
    pub fn of<R: Rules>() -> Self {
        Self {
            name: R::Api::kind(&()).into(),
            resource: ResourceName::of::<R::Api>(),
            outlives_deletion: R::OUTLIVES_DELETION,
            evidence: R::EVIDENCE,
            creates: R::CREATES,
            crd: api::crd::<R::Api>,
            compile: compile::<R>,
            watch: R::watch,
            disabled_because: None,
        }
    }

    /// With a `reason`, no policy of this kind comes into force, and each one's status gives that reason.
    pub fn disabled_because(self, reason: Option<&'static str>) -> Self {
        Self { disabled_because: reason, ..self }
    }

    pub fn compile(&self, object: &Object, namespaces: &SystemNamespaces) -> Policy {
        let mut policy = (self.compile)(object, namespaces);
        if let Some(reason) = self.disabled_because.filter(|_| policy.meta.is_active()) {
            policy.meta.state = State::Disabled(reason);
        }
        policy
    }
}

/// Never fails: a spec that cannot be read or compiled gives a policy whose state is `Invalid`.
fn compile<R: Rules>(object: &Object, namespaces: &SystemNamespaces) -> Policy {
    #[derive(Deserialize)]
    struct Manifest<Spec> {
        spec: Spec,
    }
    let spec = object.fields::<Manifest<R::Spec>>().map(|manifest| manifest.spec);
    let unreadable = (Controls::default(), DeletionPolicy::Keep);
    let (controls, deletion) = spec.as_ref().map_or(unreadable, R::common);
    let mut meta = PolicyMeta {
        id: PolicyId::of::<R::Api>(&object.id.name),
        uid: object.uid.clone(),
        generation: object.generation,
        state: match controls {
            Controls { suspend: true, .. } => State::Suspended,
            Controls { dry_run: true, .. } => State::DryRun,
            Controls { max_changes: Some(_), .. } if !is_approved(object) => State::Unapproved,
            _ => State::Active,
        },
        priority: controls.priority,
        adopt: controls.adopt,
        admission: controls.admission != Some(false),
        allow_disruption: controls.allow_disruption,
        max_changes: controls.max_changes,
        deletion,
        scope: Scope::default(),
        sets_keys: false,
        resources: BTreeSet::new(),
        keys: BTreeSet::new(),
        orphans: BTreeSet::new(),
        defaults_pods: false,
        reads_user: false,
        needs: Needs::default(),
    };
    let spec = spec.map_err(|error| Invalid::new("spec", error));
    let rules = spec.and_then(|spec| R::compile(&spec, &mut meta, namespaces));
    match rules.and_then(|rules| check_schema::<R>(object).map(|()| rules)) {
        Ok(rules) => Policy { meta, rules: Some(Box::new(rules)) },
        Err(why) => Policy { meta: PolicyMeta { state: State::Invalid(why), sets_keys: false, ..meta }, rules: None },
    }
}

/// Whether a person has approved the policy's generation, or the leader has found it to be within `maxChanges`.
pub(super) fn is_approved(policy: &Object) -> bool {
    policy.annotation(APPROVE).is_some_and(|it| it.trim().parse() == Ok(policy.generation))
        || PolicyStatus::of(policy).approved_generation == policy.generation && policy.generation > 0
}

/// A newer CRD lets through fields that this release does not know. Ignoring one could make a policy match more.
fn check_schema<R: Rules>(policy: &Object) -> Result<(), Invalid> {
    // Generating a CRD takes far longer than compiling a policy, so it is done once for each kind.
    static SCHEMAS: Mutex<BTreeMap<TypeId, Arc<[JSONSchemaProps]>>> = Mutex::new(BTreeMap::new());
    let schemas = SCHEMAS.lock().entry(TypeId::of::<R>()).or_insert_with(|| spec_schemas(R::Api::crd())).clone();
    let mut spec = policy.fields::<Value>().unwrap_or_default()["spec"].take();
    drop_nulls(&mut spec);
    schemas.iter().try_for_each(|schema| schema::check(&spec, schema, "spec", UnknownFields::Refused))
}

fn spec_schemas(crd: CustomResourceDefinition) -> Arc<[JSONSchemaProps]> {
    let versions = crd.spec.versions.into_iter();
    versions.filter_map(|version| version.schema?.open_api_v3_schema?.properties?.remove("spec")).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::State;
    use crate::testing::policies;

    #[test]
    fn a_stored_policy_with_a_field_of_a_later_release_is_invalid() {
        let state = |scope| {
            let policies = policies("MetadataPolicy", [("a", json!({"match": scope, "labels": {"a": "b"}}))]);
            policies.metas().next().unwrap().state.clone()
        };
        assert!(matches!(state(json!({"resources": ["services"]})), State::Active));
        let State::Invalid(why) = state(json!({"resources": ["services"], "onlyOnSundays": true})) else {
            panic!("the field was ignored")
        };
        assert!(why.to_string().contains("onlyOnSundays"), "{why}");
    }
}
