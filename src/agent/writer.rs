//! Keeps the node's NodeFacts equal to what the sources have found.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, bail, ensure};
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{PartialObjectMeta, PostParams},
};
use tokio::{sync::watch, time::Instant};
use tracing::{info, warn};

use super::Facts;
use crate::{
    features::node::NodeFacts,
    k8s::{Error, backoff, timed, watch_one},
};

const FIELD_MANAGER: &str = "trimtab-agent";
/// How long a write waits for more changes, so that sources that report together, as at startup, share one write.
const BATCH_DELAY: Duration = Duration::from_millis(100);
/// The limit of the backoff. It is long because every node retries, which adds load to an API server in trouble.
const MAX_BACKOFF: Duration = Duration::from_secs(30);

pub struct NodeFactsWriter {
    client: Client,
    node: String,
    events: BoxStream<'static, Result<Option<NodeFacts>, Error>>,
    live: Option<NodeFacts>,
}

impl NodeFactsWriter {
    /// Starts to watch the node's NodeFacts, and returns once it knows their current state.
    pub async fn connect(client: Client, node: &str) -> anyhow::Result<Self> {
        let mut events = watch_one(Api::<NodeFacts>::all(client.clone()), node).boxed();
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
        Ok(Self { client, node: node.into(), events, live })
    }

    pub fn published(&self) -> Facts {
        self.live.as_ref().map(|live| live.spec.facts.clone()).unwrap_or_default()
    }

    /// Writes whenever the stored facts differ from the collected ones. It waits for `pause` between writes,
    /// whether the facts have changed or someone has edited the object.
    pub async fn run(mut self, mut collected: watch::Receiver<Facts>, pause: Duration) -> Infallible {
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
            match self.write(facts).await {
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

    fn is_current(&self, facts: &Facts) -> bool {
        match &self.live {
            Some(live) => live.spec.facts == *facts && !live.owner_references().is_empty(),
            None => facts.is_empty(),
        }
    }

    /// Creates or replaces the NodeFacts. The Node is read each time for the owner reference, because a recreated
    /// Node has a new uid.
    async fn write(&self, facts: Facts) -> anyhow::Result<NodeFacts> {
        let nodes = Api::<PartialObjectMeta<Node>>::all(self.client.clone());
        let node = timed(nodes.get(&self.node)).await.context("cannot read the Node that --node-name names")?;
        let mut object = self.live.clone().unwrap_or_else(|| NodeFacts::new(&self.node, Default::default()));
        object.metadata.owner_references = Some(Vec::from_iter(node.owner_ref(&())));
        object.spec.facts = facts;
        let api = Api::<NodeFacts>::all(self.client.clone());
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        let stored = match self.live {
            Some(_) => timed(api.replace(&self.node, &params, &object)).await?,
            None => timed(api.create(&params, &object)).await?,
        };
        ensure!(stored.spec == object.spec, "the facts were changed on the way: check the CRD and mutating webhooks");
        Ok(stored)
    }
}
