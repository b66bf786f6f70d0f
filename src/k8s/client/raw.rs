//! Lists and watches objects as unparsed text, so that one that cannot be read does not fail a whole list.

use std::borrow::Cow;

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, ListParams, ObjectMeta},
    core::DynamicResourceScope,
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{connect::WATCH_SECONDS, error::Error};
use crate::k8s::object::{Kind, ObjectId, Paths, ResourceName};

type Events = BoxStream<'static, Result<Event<RawObject>, Error>>;

/// Objects in one page of a list. A page is in memory twice while it is read.
pub const PAGE: u32 = 100;

/// One page, and the token for the next.
pub async fn list(
    client: &Client,
    kind: &Kind,
    keep: &Paths,
    namespace: Option<&str>,
    params: &ListParams,
) -> Result<(Vec<RawObject>, Option<String>), Error> {
    match keep.is_only_metadata() {
        true => page::<true>(client, kind, namespace, params).await,
        false => page::<false>(client, kind, namespace, params).await,
    }
}

async fn page<const METADATA_ONLY: bool>(
    client: &Client,
    kind: &Kind,
    namespace: Option<&str>,
    params: &ListParams,
) -> Result<(Vec<RawObject>, Option<String>), Error> {
    let api: Api<Listed<METADATA_ONLY>> = match namespace {
        Some(namespace) => Api::namespaced_with(client.clone(), namespace, &kind.api),
        None => Api::all_with(client.clone(), &kind.api),
    };
    let page = super::timed(api.list(params)).await?;
    Ok((page.items.into_iter().map(|Listed(raw)| raw).collect(), page.metadata.continue_))
}

/// Where `keep` allows, the API server sends only metadata.
pub fn watch(client: &Client, kind: &Kind, keep: &Paths) -> Events {
    if keep.is_only_metadata() { events::<true>(client, kind) } else { events::<false>(client, kind) }
}

fn events<const METADATA_ONLY: bool>(client: &Client, kind: &Kind) -> Events {
    let api = Api::<Listed<METADATA_ONLY>>::all_with(client.clone(), &kind.api);
    let events =
        watcher::watcher(api, watcher::Config::default().page_size(PAGE).timeout(WATCH_SECONDS)).map(|event| {
            Ok(match event? {
                Event::Init => Event::Init,
                Event::InitApply(Listed(raw)) => Event::InitApply(raw),
                Event::InitDone => Event::InitDone,
                Event::Apply(Listed(raw)) => Event::Apply(raw),
                Event::Delete(Listed(raw)) => Event::Delete(raw),
            })
        });
    events.boxed()
}

#[derive(Clone, Debug)]
pub struct RawObject {
    metadata: ObjectMeta,
    pub json: Box<RawValue>,
}

impl RawObject {
    pub fn version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }

    pub fn id(&self, resource: &ResourceName) -> ObjectId {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        ObjectId::new(resource.clone(), namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
    }
}

/// kube asks the type whether to fetch only metadata.
#[derive(Clone, Debug)]
struct Listed<const METADATA_ONLY: bool>(RawObject);

impl<'de, const METADATA_ONLY: bool> Deserialize<'de> for Listed<METADATA_ONLY> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            name: Option<String>,
            namespace: Option<String>,
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata: Identity { name, namespace, resource_version } } =
            serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        Ok(Self(RawObject { metadata: ObjectMeta { name, namespace, resource_version, ..Default::default() }, json }))
    }
}

impl<const METADATA_ONLY: bool> Resource for Listed<METADATA_ONLY> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(api: &ApiResource) -> Cow<'_, str> {
        Cow::from(&api.kind)
    }

    fn group(api: &ApiResource) -> Cow<'_, str> {
        Cow::from(&api.group)
    }

    fn version(api: &ApiResource) -> Cow<'_, str> {
        Cow::from(&api.version)
    }

    fn plural(api: &ApiResource) -> Cow<'_, str> {
        Cow::from(&api.plural)
    }

    fn metadata_api() -> bool {
        METADATA_ONLY
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0.metadata
    }
}
