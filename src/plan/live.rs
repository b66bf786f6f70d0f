//! Sets the scene from a cluster, with the given policies laid over the installed ones.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Discovery, discovery::Scope};

use super::{
    Target,
    files::{Given, Reader},
    progress::Progress,
    scene::{Focus, Question, Scene},
};
use crate::{
    cluster::{
        ClusterArgs, Error, Listing, Needs, ObjectId, Objects, Paths, ResourceName, Snapshot, namespace_uid, timed,
    },
    placement::{self, Setting},
    policy::{Seal, api::DeletionPolicy, ledger::Ledger},
    rulebook::{POLICY_RESOURCES, Policies, Rulebook, stored_ledger},
};

impl Question {
    pub async fn ask_cluster(self, policy_files: &[PathBuf], cluster: &ClusterArgs) -> anyhow::Result<Scene> {
        let mut reader = Reader::new(&self);
        let given = reader.read_policies(policy_files)?;
        let mut warnings = reader.take_warnings();
        let client = cluster.connect().await?;
        let focus = match (&self.target, &self.namespace) {
            (Some(target), _) => Focus::Object(self.identify(target, &client).await?),
            (None, Some(namespace)) => Focus::Namespace(namespace.clone()),
            (None, None) => Focus::Everything,
        };
        let rulebook = self.rulebook(&client, &given, &focus, &mut warnings).await?;
        let mut objects = read_objects(&client, &rulebook, &focus, &mut warnings).await?;
        let edited = given.lay_placements_over(&mut objects);
        if let Focus::Object(id) = &focus {
            ensure!(objects.get(id).is_some(), "the cluster has no {id}");
        }
        if let Focus::Namespace(name) = &focus
            && let Ok(None) = timed(Api::<Namespace>::all(client.clone()).get_metadata_opt(name)).await
        {
            bail!("the cluster has no namespace {name}");
        }
        Ok(Scene { rulebook, objects, edited, focus, own_namespace: self.own_namespace, warnings })
    }

    async fn identify(&self, target: &Target, client: &Client) -> anyhow::Result<ObjectId> {
        let served =
            timed(Discovery::new(client.clone()).run_aggregated()).await.context("cannot list the cluster's kinds")?;
        let mut kinds = served.groups_alphabetical().into_iter().flat_map(|group| group.resources_by_stability());
        let (api, can) = (kinds.find(|(api, _)| target.is_of(api)))
            .with_context(|| format!("the cluster has no kind called {}", target.kind))?;
        let namespace = self.namespace.as_deref().unwrap_or(client.default_namespace());
        let namespace = if can.scope == Scope::Namespaced { namespace } else { "" };
        Ok(ObjectId::new(ResourceName::new(&api.plural, &api.group), namespace, &target.name))
    }

    async fn rulebook(
        &self,
        client: &Client,
        given: &Given,
        focus: &Focus,
        warnings: &mut Vec<String>,
    ) -> anyhow::Result<Rulebook> {
        let is_about_placements = !given.placements.is_empty()
            || matches!(focus, Focus::Object(id) if id.resource == placement::api::PLACEMENTS);
        let placement = self.placement.or(is_about_placements.then_some(Setting::OcmHub));
        let mut policies = Policies { placement, ..Policies::default() };
        for resource in POLICY_RESOURCES.clone() {
            let take = |policy| _ = policies.lay_over(&policy, &self.own_namespace);
            let listed = Listing::of(resource.clone(), &["spec"]).each(client, take).await;
            listed.with_context(|| format!("cannot list {resource}"))?;
        }
        for policy in &given.policies {
            policies.lay_over(policy, &self.own_namespace);
        }

        // A tenant may read neither of these, and can still learn what their objects get.
        let ledger = stored_ledger::load(client, &self.own_namespace).await.unwrap_or_else(|error| {
            warnings.push(format!("keys that a policy no longer names are not shown as withdrawn: {error:#}"));
            Ledger::default()
        });
        let seal = namespace_uid(client, Seal::NAMESPACE).await.ok().map(|uid| Seal::new(&uid));
        let deleted = ledger.0.iter().filter(|(id, _)| policies.head(id).is_none());
        let withdrawn = deleted.filter(|(_, entry)| entry.deletion_policy == DeletionPolicy::Withdraw);
        let withdrawn = withdrawn.map(|(id, _)| id.clone()).collect();
        Ok(Rulebook::new(1, policies, ledger, &withdrawn).sealed(seal))
    }
}

async fn read_objects(
    client: &Client,
    rulebook: &Rulebook,
    focus: &Focus,
    warnings: &mut Vec<String>,
) -> anyhow::Result<Snapshot> {
    let mut needs: Needs = rulebook.coverage.needs.clone();
    let namespace = match focus {
        Focus::Everything => None,
        Focus::Namespace(namespace) => Some(&**namespace),
        Focus::Object(id) => {
            needs.add(id.resource.clone(), &Paths::default(), &[]);
            Some(&*id.namespace).filter(|namespace| !namespace.is_empty())
        }
    };
    let (mut objects, mut progress) = (Snapshot::default(), Progress::start());
    for (resource, need) in needs.0.into_iter().filter(|(resource, _)| bears_on(resource, focus, rulebook)) {
        // Balance counts every namespace's decisions.
        let namespace = namespace.filter(|_| resource.group() != placement::api::GROUP);
        let listing = Listing { resource: resource.clone(), keep: need.paths, namespace, labels: None };
        let take = |object| {
            objects.insert(Arc::new(object));
            progress.count_one(&resource);
        };
        let is_named = rulebook.policies.heads().any(|policy| policy.resources.contains(&resource));
        match listing.each(client, take).await {
            Ok(false) if is_named || resource.group() == placement::api::GROUP => {
                warnings.push(format!("the cluster has no {resource}"));
            }
            Ok(_) => {}
            Err(Error::Forbidden(why)) if namespace.is_some() && resource == ResourceName::NAMESPACES => {
                warnings.push(why)
            }
            Err(error) => return Err(error).with_context(|| format!("cannot list {resource}")),
        }
    }
    Ok(objects)
}

/// Whether objects of this resource can make a difference to those in focus.
fn bears_on(resource: &ResourceName, focus: &Focus, rulebook: &Rulebook) -> bool {
    let coverage = &rulebook.coverage;
    match focus {
        Focus::Everything => true,
        Focus::Namespace(_) => ![ResourceName::NODES, ResourceName::NODE_FACTS].contains(&resource.as_str()),
        Focus::Object(id) => {
            let own = &id.resource;
            let is_budgeted = *own != ResourceName::NAMESPACES && coverage.budgeted.contains(own);
            resource == own
                || coverage.reads(own, resource)
                || is_budgeted && coverage.budgeted.contains(resource)
                || *own == placement::api::PLACEMENTS && resource.group() == placement::api::GROUP
        }
    }
}
