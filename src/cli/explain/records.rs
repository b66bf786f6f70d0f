//! Shows what Trimtab's records on an object, its Pods and their budgets say. That takes no right beyond the namespace.

use std::sync::Arc;

use anyhow::Context;
use kube::Client;
use serde_json::Value;

use crate::{
    features::{
        budget::defaulted_by,
        pod::{Outcome, Record},
    },
    k8s::{Error, Listing, Object, ObjectId, Objects, Paths, ResourceName, Snapshot, discover_kind, writer},
    keys::owners,
    terminal::{ASIDE, GOOD, HEADING, NOTABLE, PLAIN, Screen, counted},
    workloads::Budget,
};

const RELATED: [(&str, &[&str]); 4] = [
    (ResourceName::REPLICA_SETS, &[]),
    (ResourceName::JOBS, &[]),
    (ResourceName::PODS, &["metadata.annotations"]),
    (ResourceName::BUDGETS, &["spec"]),
];

/// The object that is explained, with what belongs to it.
pub struct Subject {
    object: Arc<Object>,
    /// The ReplicaSets or Jobs between the object and its Pods.
    between: Vec<Arc<Object>>,
    /// The newest Pod is the last.
    pods: Vec<Arc<Object>>,
    budgets: Vec<Budget>,
    forbidden: Vec<&'static str>,
}

impl Subject {
    pub async fn read(client: &Client, id: &ObjectId) -> anyhow::Result<Self> {
        let (kind, keep) = (discover_kind(client, &id.resource).await?, Arc::new(Paths::of(&["metadata.annotations"])));
        let object =
            Arc::new(writer::fetch(client, &kind, id, &keep).await.with_context(|| format!("cannot read {id}"))?);
        let (mut objects, mut forbidden) = (Snapshot::default(), Vec::new());
        for (resource, paths) in RELATED.into_iter().filter(|_| !id.namespace.is_empty()) {
            let listing = Listing { namespace: Some(&id.namespace), ..Listing::of(resource, paths) };
            match listing.each(client, |object| drop(objects.insert(object.into()))).await {
                Err(Error::Forbidden(_)) => forbidden.push(resource),
                listed => drop(listed.with_context(|| format!("cannot list {resource}"))?),
            }
        }
        let below = |resource: &str, owner: &Object| objects.controlled_by(&resource.into(), &owner.uid);
        let between =
            [ResourceName::REPLICA_SETS, ResourceName::JOBS].map(|resource| below(resource, &object)).concat();
        let mut pods =
            Vec::from_iter(between.iter().chain([&object]).flat_map(|owner| below(ResourceName::PODS, owner)));
        pods.retain(|pod| !pod.deleting);
        pods.sort_by_key(|pod| pod.created);

        let own_pod = Some(&object).filter(|_| id.resource == ResourceName::PODS);
        let mut budgets = Vec::from_iter(objects.all(&ResourceName::BUDGETS.into()).into_iter().map(Budget::read));
        budgets.retain(|budget| {
            let selects = |pod: &Arc<Object>| budget.spec.selector.as_ref().is_some_and(|it| it.matches(pod.labels()));
            budget.object.id == *id || budget.workload() == Some(id) || pods.iter().chain(own_pod).any(selects)
        });
        Ok(Self { object, between, pods, budgets, forbidden })
    }

    /// Returns the object and its newest Pod, which stands for the others.
    pub fn shown(&self) -> Vec<ObjectId> {
        [&self.object].into_iter().chain(self.pods.last()).map(|it| it.id.clone()).collect()
    }

    pub fn related(&self) -> impl Iterator<Item = &ObjectId> {
        [&self.object].into_iter().chain(&self.between).chain(&self.pods).map(|it| &it.id)
    }

    pub fn show(&self, screen: &mut Screen) {
        let Object { kind, id, .. } = &*self.object;
        screen.line(HEADING, format!("{} {}/{}", kind.api.kind, id.namespace, id.name).replace(" /", " "));
        show_rows(screen, rows(&self.object).into_iter().chain(self.budgets.iter().map(budget_row)).collect());
        if let Some(pod) = self.pods.last() {
            screen
                .gap()
                .line(HEADING, format_args!("Pod {}, the newest of {}", pod.id.name, counted(self.pods.len(), "Pod")));
            show_rows(screen, rows(pod));
        }
        for resource in &self.forbidden {
            screen.line(ASIDE, format_args!("  You may not list {resource}, so this may be incomplete."));
        }
    }
}

type Row = (anstyle::Style, Vec<String>);

fn show_rows(screen: &mut Screen, rows: Vec<Row>) {
    match rows.is_empty() {
        true => screen.line(PLAIN, "  No policy has set anything on it."),
        false => screen.table(&["WHAT", "POLICY", ""], rows),
    }
}

fn rows(object: &Object) -> Vec<Row> {
    let keys = owners(object).into_iter().filter_map(|(key, policy)| {
        Some((
            GOOD,
            vec![key.to_string(), policy.to_string(), format!("{:.100}", Value::from(object.get(&key)?).to_string())],
        ))
    });
    let mut rows = Vec::from_iter(keys);
    for (name, Outcome { set, left_out, filled_by, .. }) in Record::of(object).into_iter().flat_map(|it| it.policies) {
        let row = |style, field: &str, remark: String| {
            (style, vec![format!("default {field}"), format!("PodPolicy/{name}"), remark])
        };
        rows.extend(set.iter().map(|field| row(GOOD, field, "is set".into())));
        rows.extend(left_out.iter().map(|(field, why)| row(NOTABLE, field, format!("is left out: {why}"))));
        rows.extend(filled_by.iter().map(|(field, by)| row(PLAIN, field, format!("comes from {by}"))));
    }
    rows
}

fn budget_row(budget: &Budget) -> Row {
    let limits = [("minAvailable", &budget.spec.min_available), ("maxUnavailable", &budget.spec.max_unavailable)];
    let limit =
        limits.into_iter().find_map(|(name, limit)| Some(format!("{name}: {}", serde_json::json!(limit.as_ref()?))));
    let limit = limit.unwrap_or_else(|| "no limit".into());
    let (policy, remark) = match (budget.policy(), defaulted_by(&budget.object)) {
        (Some(policy), _) => (policy.to_string(), limit),
        (None, Some(policy)) => (policy.to_string(), format!("is not Trimtab's, but got the default {limit}")),
        (None, None) => ("none".into(), limit),
    };
    (GOOD, vec![format!("budget {}", budget.name()), policy, remark])
}
