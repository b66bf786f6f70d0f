//! Lists and watches objects as unparsed text, so that one that cannot be read does not fail a whole list.

use std::borrow::Cow;

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, ObjectMeta},
    core::DynamicResourceScope,
    runtime::watcher::{self, Event},
};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{
    error::Error,
    watching::{PAGE, WATCH_SECONDS, list_and_watch},
};
use crate::k8s::object::{Kind, ObjectId, ResourceName};

/// Lists and then watches the objects of this kind that a field selector selects, or all. The stream does not end.
pub fn watch<const METADATA_ONLY: bool>(
    client: Client,
    kind: &Kind,
    fields: Option<&str>,
) -> BoxStream<'static, Result<Event<RawObject<METADATA_ONLY>>, Error>> {
    let config = watcher::Config::default().page_size(PAGE).timeout(WATCH_SECONDS);
    list_and_watch(
        Api::all_with(client, &kind.api),
        watcher::Config { field_selector: fields.map(Into::into), ..config },
    )
    .boxed()
}

/// An object's JSON text, with just enough parsed to identify it. `METADATA_ONLY` is part of the type because kube's
/// watcher asks the type whether to request only metadata from the API server.
#[derive(Clone, Debug)]
pub struct RawObject<const METADATA_ONLY: bool = false> {
    metadata: ObjectMeta,
    pub json: Box<RawValue>,
}

impl<const METADATA_ONLY: bool> RawObject<METADATA_ONLY> {
    pub fn version(&self) -> &str {
        self.metadata.resource_version.as_deref().unwrap_or_default()
    }

    pub fn id(&self, resource: &ResourceName) -> ObjectId {
        let ObjectMeta { namespace, name, .. } = &self.metadata;
        ObjectId::new(resource.clone(), namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
    }
}

impl<'de, const METADATA_ONLY: bool> Deserialize<'de> for RawObject<METADATA_ONLY> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Document {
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
        let Document { metadata: Identity { name, namespace, resource_version } } =
            serde_json::from_str(json.get()).map_err(serde::de::Error::custom)?;
        Ok(Self { metadata: ObjectMeta { name, namespace, resource_version, ..Default::default() }, json })
    }
}

impl<const METADATA_ONLY: bool> Resource for RawObject<METADATA_ONLY> {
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
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
