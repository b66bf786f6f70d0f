//! Lists and watches objects as unparsed text, so that one that cannot be read does not fail a whole list.

use futures::{
    AsyncReadExt, StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Client, Resource,
    api::{DynamicObject, ListParams, WatchEvent, WatchParams},
    core::Request,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use super::{connect::timed, error::Error, list_body::ListBody, watching::WATCH_SECONDS};
use crate::k8s::object::{Kind, ObjectId, Paths, ResourceName};

/// The objects in one page of a list, as with kubectl. Smaller pages cost the API server and etcd much more.
const PAGE: u32 = 500;
/// A page is read in pieces of at least this many bytes.
const PIECE: usize = 256 * 1024;
const GONE: u16 = 410;

/// Some or all objects of one resource.
#[derive(Clone)]
pub struct Collection {
    pub client: Client,
    pub request: Request,
    pub metadata_only: bool,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

pub enum Change {
    Applied(Box<RawValue>),
    Deleted(Box<RawValue>),
}

type Events = BoxStream<'static, kube::Result<WatchEvent<Box<RawValue>>>>;

impl Collection {
    /// Asks for whole objects only if `keep` has paths outside the metadata.
    pub fn of(client: Client, kind: &Kind, namespace: Option<&str>, keep: &Paths) -> Self {
        let request = Request::new(DynamicObject::url_path(&kind.api, namespace));
        Self { client, request, metadata_only: keep.is_only_metadata(), labels: None, fields: None }
    }

    /// Passes the JSON of each object to `take`, and returns the resourceVersion of the list.
    pub async fn list(&self, mut take: impl FnMut(&str) -> serde_json::Result<()>) -> Result<String, Error> {
        let list = if self.metadata_only { Request::list_metadata } else { Request::list };
        let (label_selector, field_selector) = (self.labels.clone(), self.fields.clone());
        let mut params = ListParams { label_selector, field_selector, ..Default::default() }.limit(PAGE);
        loop {
            let request = list(&self.request, &params).map_err(kube::Error::BuildRequest)?;
            let (mut reader, mut body) =
                (Box::pin(timed(self.client.request_stream(request)).await?), ListBody::default());
            let mut has_more = true;
            while has_more {
                // The API server sends each object as a chunk of its own. A task gathers them beside the connection's
                // task, because waking the main thread for each would cost more than parsing them.
                let piece = tokio::spawn(async move {
                    let wanted = body.unread.len().max(PIECE);
                    let read = (&mut reader).take(wanted as u64).read_to_end(&mut body.unread).await;
                    read.map(|read| (reader, body, read == wanted))
                });
                (reader, body, has_more) =
                    AbortOnDropHandle::new(piece).await.map_err(unreadable)?.map_err(unreadable)?;
                body.read_items(&mut take).map_err(unreadable)?;
            }
            let metadata = body.finish().map_err(unreadable)?;
            params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// Yields the changes after this version, and renews the watch as it times out. The stream ends after an error that
    /// calls for a new list.
    pub fn watch(self, version: String) -> BoxStream<'static, Result<Change, Error>> {
        let watch = Watch { collection: self, version, events: None };
        stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch))).boxed()
    }

    async fn events_after(&self, version: &str) -> kube::Result<Events> {
        let watch = if self.metadata_only { Request::watch_metadata } else { Request::watch };
        let (label_selector, field_selector) = (self.labels.clone(), self.fields.clone());
        let params = WatchParams { label_selector, field_selector, ..Default::default() };
        let request =
            watch(&self.request, &params.timeout(WATCH_SECONDS), version).map_err(kube::Error::BuildRequest)?;
        Ok(self.client.request_events(request).await?.boxed())
    }
}

fn unreadable(error: impl std::error::Error) -> Error {
    Error::Unavailable(format!("cannot read the list: {error}"))
}

struct Watch {
    collection: Collection,
    /// This is empty if the watch cannot be resumed.
    version: String,
    events: Option<Events>,
}

impl Watch {
    async fn next(&mut self) -> Option<Result<Change, Error>> {
        while !self.version.is_empty() {
            let Some(events) = &mut self.events else {
                match self.collection.events_after(&self.version).await {
                    Ok(events) => self.events = Some(events),
                    Err(error) => {
                        // If the API server was away, etcd may have been restored. A resumed watch would then wait for
                        // a version that lies in the future, and would never deliver what comes before it.
                        if !matches!(&error, kube::Error::Api(status) if status.code < 500 && status.code != GONE) {
                            self.version.clear();
                        }
                        return Some(Err(error.into()));
                    }
                }
                continue;
            };
            match events.next().await {
                Some(Ok(WatchEvent::Added(json) | WatchEvent::Modified(json))) => {
                    return Some(self.advance_to(&json).map(|()| Change::Applied(json)));
                }
                Some(Ok(WatchEvent::Deleted(json))) => {
                    return Some(self.advance_to(&json).map(|()| Change::Deleted(json)));
                }
                Some(Ok(WatchEvent::Bookmark(bookmark))) => self.version = bookmark.metadata.resource_version,
                Some(Ok(WatchEvent::Error(status))) => {
                    if status.code == GONE {
                        self.version.clear();
                    }
                    return Some(Err(Error::from(&*status)));
                }
                Some(Err(error)) => return Some(Err(error.into())),
                None => self.events = None,
            }
        }
        None
    }

    fn advance_to(&mut self, object: &RawValue) -> Result<(), Error> {
        self.version = Identity::of(object.get()).resource_version;
        (!self.version.is_empty())
            .then_some(())
            .ok_or_else(|| Error::Unavailable("an event has no resourceVersion".into()))
    }
}

/// What can be read even of an object whose other metadata cannot.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    name: String,
    namespace: String,
    resource_version: String,
}

impl Identity {
    pub fn of(json: &str) -> Self {
        #[derive(Deserialize)]
        struct Document {
            metadata: Identity,
        }
        serde_json::from_str(json).map(|Document { metadata }| metadata).unwrap_or_default()
    }

    pub fn id(&self, resource: &ResourceName) -> ObjectId {
        ObjectId::new(resource.clone(), &self.namespace, &self.name)
    }
}
