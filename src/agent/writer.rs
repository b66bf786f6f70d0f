//! Keeps what the sources have found in the node's NodeFacts.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{PartialObjectMeta, PostParams},
};
use tokio::{sync::watch, time::Instant};
use tracing::{info, warn};

use super::collected::{Collected, FIELD_MANAGER};
use crate::{
    features::node::NodeFacts,
    k8s::{Error, backoff, timed, watch_one_renewing},
};

/// The watch is renewed as rarely as kube allows, because every node has one. If its connection hangs, the agent only
/// takes longer to undo someone else's edit.
pub const WATCH_SECONDS: u32 = 290;
/// How long a write waits for more changes, so that sources that report together, as at startup, share one write.
const BATCH_DELAY: Duration = Duration::from_millis(100);
/// The limit of the backoff. It is long because every node retries, which adds load to an API server in trouble.
const MAX_BACKOFF: Duration = Duration::from_secs(30);

pub struct NodeFactsWriter {
    client: Client,
    node: String,
    events: BoxStream<'static, Result<Option<NodeFacts>, Error>>,
    live: Option<NodeFacts>,
    /// The Node's uid when it was last read. The Node may not have registered yet.
    node_uid: Option<String>,
    /// This is false if the CRD is too old to have a status.
    stores_status: bool,
}

impl NodeFactsWriter {
    /// Starts to watch the node's NodeFacts, and returns once it knows their current state.
    pub async fn connect(client: Client, node: &str) -> anyhow::Result<Self> {
        let mut events = watch_one_renewing(Api::<NodeFacts>::all(client.clone()), node, WATCH_SECONDS);
        let live = loop {
            match events.next().await.context("the watch ended")? {
                Ok(live) => break live,
                Err(Error::NotFound(_)) => bail!(
                    "the cluster has no CRD nodefacts.trimtab.dev: run `trimtab crds | kubectl apply --server-side -f -`"
                ),
                Err(Error::Forbidden(cause)) => bail!(
                    "{cause}: the agent needs to list, watch, create and update nodefacts.trimtab.dev, and to get nodes"
                ),
                Err(error) => warn!(cause = error.to_string(), "cannot read the published facts"),
            }
        };
        let mut writer = Self { client, node: node.into(), events, live, node_uid: None, stores_status: true };
        writer.node_uid = writer.read_node().await.ok().map(|owner| owner.uid);
        Ok(writer)
    }

    /// Returns the stored NodeFacts, unless they are about an earlier Node of the same name.
    pub fn published(&self) -> Option<&NodeFacts> {
        self.live
            .as_ref()
            .filter(|live| self.owner(live).is_none_or(|owner| Some(&owner.uid) == self.node_uid.as_ref()))
    }

    fn owner<'a>(&self, facts: &'a NodeFacts) -> Option<&'a OwnerReference> {
        facts.owner_references().iter().find(|owner| owner.kind == "Node" && owner.name == self.node)
    }

    /// Writes whenever the stored facts differ from the collected ones. It waits for `pause` between writes,
    /// whether the facts have changed or someone has edited the object.
    pub async fn run(mut self, mut collected: watch::Receiver<Collected>, pause: Duration) -> Infallible {
        let (mut next_write, mut failures) = (Instant::now(), 0u32);
        loop {
            while self.is_current(&collected.borrow_and_update()) {
                tokio::select! {
                    Ok(()) = collected.changed() => {}
                    Some(event) = self.events.next() => self.handle_event(event),
                }
            }
            self.watch_for(next_write.saturating_duration_since(Instant::now()) + BATCH_DELAY).await;
            let facts = collected.borrow_and_update().clone();
            if self.is_current(&facts) {
                continue;
            }
            match self.write(&facts).await {
                Ok(written) => {
                    info!(facts = serde_json::json!(written.spec.facts).to_string(), "published");
                    (self.live, next_write, failures) = (Some(written), Instant::now() + pause, 0);
                }
                Err(error) => {
                    warn!(cause = format!("{error:#}"), "cannot publish");
                    failures = failures.saturating_add(1);
                    self.watch_for(backoff(failures, MAX_BACKOFF)).await;
                }
            }
        }
    }

    /// Waits for this long, and keeps handling watch events meanwhile.
    async fn watch_for(&mut self, time: Duration) {
        let watch = async {
            while let Some(event) = self.events.next().await {
                self.handle_event(event);
            }
        };
        let _ = tokio::time::timeout(time, watch).await;
    }

    fn handle_event(&mut self, event: Result<Option<NodeFacts>, Error>) {
        match event {
            Ok(live) => self.live = live,
            Err(error) => warn!(cause = error.to_string(), "cannot watch the published facts"),
        }
    }

    fn is_current(&self, collected: &Collected) -> bool {
        let desired = self.desired(collected);
        match self.published() {
            Some(live) => {
                self.owner(live).is_some()
                    && live.spec == desired.spec
                    && (live.status == desired.status || !self.stores_status)
            }
            None => desired.spec.facts.is_empty() && (desired.status.is_none() || !self.stores_status),
        }
    }

    fn desired(&self, collected: &Collected) -> NodeFacts {
        let mut object = self.published().cloned().unwrap_or_else(|| NodeFacts::new(&self.node, Default::default()));
        collected.merge_into(&mut object);
        object
    }

    async fn read_node(&self) -> anyhow::Result<OwnerReference> {
        let nodes = Api::<PartialObjectMeta<Node>>::all(self.client.clone());
        let node = timed(nodes.get(&self.node)).await.context("cannot read the Node that --node-name names")?;
        node.owner_ref(&()).context("the Node has no uid")
    }

    /// Creates or replaces the NodeFacts. The Node is read each time, because a recreated Node has a new uid.
    async fn write(&mut self, collected: &Collected) -> anyhow::Result<NodeFacts> {
        let node = self.read_node().await?;
        self.node_uid = Some(node.uid.clone());
        let mut object = self.desired(collected);
        if self.owner(&object).is_none() {
            object.owner_references_mut().push(node);
        }
        // The version keeps this write from undoing another writer's.
        object.metadata.resource_version = self.live.as_ref().and_then(ResourceExt::resource_version);
        let api = Api::<NodeFacts>::all(self.client.clone());
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        let stored = match self.live {
            Some(_) => timed(api.replace(&self.node, &params, &object)).await?,
            None => timed(api.create(&params, &object)).await?,
        };
        ensure!(stored.spec == object.spec, "the facts were changed on the way: check the CRD and mutating webhooks");
        self.stores_status = stored.status == object.status;
        if !self.stores_status {
            warn!("the sources' health was not stored: run `trimtab crds | kubectl apply --server-side -f -`");
        }
        Ok(stored)
    }
}
