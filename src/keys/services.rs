//! Finds the changes to labels that would take endpoints away from a Service.

use std::sync::LazyLock;

use serde::{Deserialize, de::IgnoredAny};

use super::input::Disruption;
use crate::{
    k8s::{
        CacheEvent, Edits, Field, Key, Object, ObjectId, Objects, Operator, Paths, Requirement, ResourceName, Selector,
        StringMap,
    },
    policy::Cause,
};

pub static SERVICE_PATHS: LazyLock<Paths> = LazyLock::new(|| Paths::of(&["spec.selector"]));
/// This label says which Service an EndpointSlice belongs to.
const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// The labels that a Service requires of its Pods.
#[derive(Default, PartialEq, Deserialize)]
pub struct ServiceSelector {
    #[serde(default)]
    selector: StringMap,
}

impl ServiceSelector {
    pub fn of(service: &Object) -> Self {
        service.spec_and_status::<Self, IgnoredAny>().0
    }

    /// Returns `None` for a Service without a selector.
    pub fn to_selector(&self) -> Option<Selector> {
        let required = self.selector.iter().map(|(key, value)| Requirement::new(key, Operator::In, [value]));
        Some(Selector::from_iter(required)).filter(|selector| !selector.is_empty())
    }

    /// A Service without a selector selects nothing.
    pub fn selects(&self, pod: &Object) -> bool {
        let mut required = self.selector.iter().peekable();
        required.peek().is_some() && required.all(|(name, value)| pod.labels().get(name) == Some(value))
    }
}

/// Lists the edits that must be held. A new label is never among them, because a Service can only require labels.
pub fn disruptions(object: &Object, edits: &Edits, objects: &dyn Objects) -> Vec<Disruption> {
    let changed = Vec::from_iter(edits.keys().filter(|key| key.field == Field::Label && object.get(key).is_some()));
    let hold = |key: &Key, message: String| Disruption { key: key.clone(), cause: Cause::Service, message };
    let services = ResourceName::from(ResourceName::SERVICES);
    match object.id.resource.as_str() {
        _ if changed.is_empty() => Vec::new(),
        ResourceName::PODS if !objects.is_synced(&services) => {
            let message = "it might take the Pod out of a Service, and Trimtab cannot list the Services";
            changed.into_iter().map(|key| hold(key, message.into())).collect()
        }
        ResourceName::PODS => {
            let services = objects.in_namespace(&services, &object.id.namespace);
            let mut services = Vec::from_iter(services.iter().map(|it| (&it.id.name, ServiceSelector::of(it))));
            services.retain(|(_, it)| it.selects(object));
            let find = |key: &Key| {
                let (name, _) = services.iter().find(|(_, it)| it.selector.contains_key(&key.name))?;
                Some(hold(key, format!("it would take the Pod out of Service {name}")))
            };
            changed.into_iter().filter_map(find).collect()
        }
        "endpointslices.discovery.k8s.io" => {
            let service = object.labels().get(SERVICE_NAME).unwrap_or_default();
            let changed = changed.into_iter().filter(|key| &*key.name == SERVICE_NAME);
            changed.map(|key| hold(key, format!("it would take the endpoints out of Service {service}"))).collect()
        }
        _ => Vec::new(),
    }
}

/// Lists the Pods that enter or leave a Service with this event.
pub fn affected_pods(event: &CacheEvent, objects: &dyn Objects) -> Vec<ObjectId> {
    let CacheEvent::Object { id, previous, current, listed, .. } = event else { return Vec::new() };
    let [old, new] = [previous, current].map(|service| service.as_deref().map(ServiceSelector::of).unwrap_or_default());
    // The end of the first list has an event of its own, which affects every Pod.
    if old == new || *listed && !objects.is_synced(&id.resource) {
        return Vec::new();
    }
    let pods = objects.in_namespace(&ResourceName::PODS.into(), &id.namespace);
    pods.iter().filter(|pod| old.selects(pod) || new.selects(pod)).map(|pod| pod.id.clone()).collect()
}
