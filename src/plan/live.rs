//! Reads the input of a plan from a cluster, with the policies from `--policy` in place of the installed ones.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Discovery, discovery::Scope};

use super::{
    files::{Overlay, Reader, open},
    input::{Focus, PlanInput},
    kind_and_name::KindAndName,
    progress::ProgressLine,
    request::PlanRequest,
};
use crate::{
    k8s::{
        Error, Kind, Listing, Needs, Object, ObjectId, Objects, Paths, ResourceName, Snapshot, cluster_uid, timed,
        writer,
    },
    ledger::StoredLedger,
    policy::{Watches, api::OWN_GROUP},
    policy_set::PolicySet,
};

impl PlanRequest {
    /// Reads the input from the cluster and from the paths that `--policy` names.
    pub async fn read_cluster(&mut self, policy_files: &[PathBuf], client: Client) -> anyhow::Result<PlanInput> {
        let mut reader = Reader::new(self);
        let overlay = reader.overlay(open(policy_files)?)?;
        let mut warnings = reader.warnings;
        let focus = match (&self.target, &self.namespace) {
            (Some(target), _) => Focus::Object(self.identify(target, &client).await?),
            (None, Some(namespace)) => Focus::Namespace(namespace.clone()),
            (None, None) => Focus::Everything,
        };
        let mut policy_set = self.policy_set(&client, &overlay, &mut warnings).await?;
        let mut named = Vec::from_iter(overlay.others.iter().map(|object| object.id.clone()));
        if let Focus::Object(id) = &focus {
            named.push(id.clone());
        }
        policy_set.watches.needs.extend(&self.prepare(&named));
        let mut skipped = Vec::new();
        let mut objects = read_objects(self, &client, &policy_set, &focus, &mut warnings, &mut skipped).await?;
        let (edited, previewed) = (overlay.insert_others(&mut objects), overlay.policy_ids(&self.no_policies));
        if let Focus::Object(id) = &focus {
            ensure!(objects.get(id).is_some(), "the cluster has no {id}");
        }
        if let Focus::Namespace(name) = &focus
            && let Ok(None) = timed(Api::<Namespace>::all(client.clone()).get_metadata_opt(name)).await
        {
            bail!("the cluster has no namespace {name}");
        }
        Ok(PlanInput {
            policy_set,
            objects,
            previewed,
            edited,
            hidden: [].into(),
            skipped,
            focus,
            namespaces: self.namespaces.clone(),
            warnings,
        })
    }

    /// Reads the Namespaces that a plan from files is to take from the cluster. Someone who may not list them gets the
    /// one that `--namespace` names.
    pub async fn borrow_namespaces(&mut self, client: &Client) -> anyhow::Result<()> {
        let listing = Listing { keep: Arc::new(Paths::Whole), ..Listing::of(ResourceName::NAMESPACES, &[]) };
        let listed = listing.each(client, |namespace| self.borrowed_namespaces.push(namespace.into())).await;
        match (listed, &self.namespace) {
            (Err(Error::Forbidden(_)), Some(name)) => {
                self.borrowed_namespaces.push(namespace(client, name).await?.into())
            }
            (listed, _) => drop(listed.context("cannot list the cluster's Namespaces")?),
        }
        Ok(())
    }

    /// Resolves the KIND/NAME argument to an id, through API discovery.
    pub async fn identify(&self, target: &KindAndName, client: &Client) -> anyhow::Result<ObjectId> {
        let served =
            timed(Discovery::new(client.clone()).run_aggregated()).await.context("cannot list the cluster's kinds")?;
        let mut kinds = served.groups_alphabetical().into_iter().flat_map(|group| group.resources_by_stability());
        let (api, capabilities) = (kinds.find(|(api, _)| target.is_of(api)))
            .with_context(|| format!("the cluster has no kind called {}", target.kind))?;
        let namespace = self.namespace.as_deref().unwrap_or(client.default_namespace());
        let namespace = if capabilities.scope == Scope::Namespaced { namespace } else { "" };
        Ok(ObjectId::new(ResourceName::new(&api.plural, &api.group), namespace, &target.name))
    }

    /// Builds the policy set from the installed policies, the overlay and the ledger.
    async fn policy_set(
        &self,
        client: &Client,
        overlay: &Overlay,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<PolicySet> {
        let mut policies = self.no_policies.clone();
        for resource in self.no_policies.resources() {
            let take = |policy| _ = policies.replace(&policy, &self.namespaces);
            let listed = Listing::of(resource.clone(), &["spec"]).each(client, take).await;
            if matches!(listed, Err(Error::Forbidden(_))) {
                bail!("you may not list {resource}; an administrator can bind the ClusterRole trimtab-view to you");
            }
            listed.with_context(|| format!("cannot list {resource}"))?;
        }
        for policy in &overlay.policies {
            policies.replace(policy, &self.namespaces);
        }

        // A tenant may not be allowed to read the ledger or the cluster's uid, and must still get a plan.
        let StoredLedger { ledger, .. } =
            StoredLedger::load(client, &self.namespaces.own).await.unwrap_or_else(|error| {
                warnings.push(format!("keys that a policy no longer names are not shown as withdrawn: {error:#}"));
                StoredLedger::default()
            });
        let (cluster_uid, withdrawn) = (cluster_uid(client).await.ok(), ledger.to_withdraw(&policies));
        Ok(PolicySet { cluster_uid, ..PolicySet::new(1, policies, ledger, &withdrawn) })
    }
}

/// Lists the objects that the policies and planners need, as far as they can affect those in focus.
async fn read_objects(
    request: &PlanRequest,
    client: &Client,
    policy_set: &PolicySet,
    focus: &Focus,
    warnings: &mut Vec<String>,
    skipped: &mut Vec<String>,
) -> anyhow::Result<Snapshot> {
    let mut needs = policy_set.watches.needs.clone();
    let namespace = match focus {
        Focus::Everything => None,
        Focus::Namespace(namespace) => Some(&**namespace),
        Focus::Object(id) => {
            needs.add(id.resource.clone(), &Paths::default(), &[]);
            Some(&*id.namespace).filter(|namespace| !namespace.is_empty())
        }
    };
    let (mut objects, mut count, mut progress) = (Snapshot::default(), 0, ProgressLine::start());
    // A need with a field selector is for Events, which only the policies' statuses read, so a plan skips it.
    needs
        .0
        .retain(|resource, need| need.fields.is_none() && is_relevant(resource, focus, &policy_set.watches, request));
    let mut optional = Needs::default();
    request.planners.iter().for_each(|planner| optional.extend(&planner.optional_needs(policy_set)));
    optional.0.retain(|_, _| !matches!(focus, Focus::Object(id) if id.namespace.is_empty()));
    needs.extend(&optional);
    let is_required = |resource: &_| policy_set.policies.metas().any(|policy| policy.needs.0.contains_key(resource));
    for (resource, need) in needs.0 {
        // Objects of an extra kind's group affect each other across namespaces, so all of them are read.
        let is_extra = request.is_in_extra_group(&resource);
        let namespace = namespace.filter(|_| !is_extra);
        let listing = Listing { resource: resource.clone(), keep: need.paths, namespace, labels: None };
        let take = |object| {
            objects.insert(Arc::new(object));
            count += 1;
            progress.show(format_args!("reading {resource}: {count} objects so far"));
        };
        let is_named = policy_set.policies.metas().any(|policy| policy.resources.contains(&resource));
        match listing.each(client, take).await {
            Ok(false) if is_named || is_extra => warnings.push(format!("the cluster has no {resource}")),
            Ok(_) => {}
            // A role in a namespace can allow reading that one Namespace.
            Err(Error::Forbidden(why))
                if let Some(name) = namespace.filter(|_| resource == ResourceName::NAMESPACES) =>
            {
                match self::namespace(client, name).await {
                    Ok(own) => drop(objects.insert(own.into())),
                    Err(_) => warnings.push(why),
                }
            }
            Err(Error::Forbidden(why))
                if request.skips_forbidden
                    || namespace.is_some() && resource == ResourceName::NODES
                    || optional.0.contains_key(&resource) && !is_required(&resource) =>
            {
                skipped.push(format!("the plan takes no account of {resource}: {why}"))
            }
            Err(error) => return Err(error).with_context(|| format!("cannot list {resource}")),
        }
    }
    Ok(objects)
}

async fn namespace(client: &Client, name: &str) -> Result<Object, Error> {
    let kind = Arc::new(Kind::new(ResourceName::NAMESPACES.into(), "v1", "Namespace"));
    writer::fetch(client, &kind, &ObjectId::new(ResourceName::NAMESPACES, "", name), &Arc::new(Paths::Whole)).await
}

/// Whether objects of this resource can make a difference to those in focus.
fn is_relevant(resource: &ResourceName, focus: &Focus, watches: &Watches, request: &PlanRequest) -> bool {
    match focus {
        Focus::Everything => true,
        Focus::Namespace(_) if *resource == ResourceName::NODES => watches.reads(&ResourceName::PODS.into(), resource),
        Focus::Namespace(_) => resource.group() != OWN_GROUP,
        Focus::Object(id) => {
            let own = &id.resource;
            let are_indexed_together =
                watches.awaited_by_kind.values().any(|it| it.contains(own) && it.contains(resource));
            resource == own
                || watches.reads(own, resource)
                || are_indexed_together && *own != ResourceName::NAMESPACES
                || request.is_extra_kind(own) && resource.group() == own.group()
        }
    }
}
