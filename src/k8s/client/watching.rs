//! Watches that survive errors, and a restore of etcd.

use std::{collections::BTreeSet, fmt::Debug, future::ready, time::Duration};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;

use super::{backoff::backoff, error::Error};

/// Watches are renewed this often, which needs no relist. A longer silence therefore means that the connection hangs.
pub const WATCH_SECONDS: u32 = 20;
/// The number of objects in one page of a list. It is small, because kube's watcher has a page in memory twice.
const PAGE: u32 = 100;
/// The longest wait before a failed watch is retried.
pub const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// Runs kube's watcher, and lists again when a watch could not reach the API server. If etcd was restored meanwhile, a
/// resumed watch would wait for a version that lies in the future, and would never deliver what comes before it.
fn list_and_watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Result<Event<K>, Error>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let start = move || watcher::watcher(api.clone(), config.clone()).boxed();
    stream::unfold((start(), start), |(mut events, start)| async move {
        let event = events.next().await?;
        if let Err(watcher::Error::WatchStartFailed(error)) = &event
            && !matches!(error, kube::Error::Api(status) if status.code < 500)
        {
            events = start();
        }
        Some((event.map_err(Error::from), (events, start)))
    })
}

/// Watches one object. The stream yields each version, or `None` when the object is absent, and never ends. It backs
/// off by itself after an error.
pub fn watch_one<K>(api: Api<K>, name: &str) -> BoxStream<'static, Result<Option<K>, Error>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    watch_one_renewing(api, name, WATCH_SECONDS)
}

/// Watches one object as [`watch_one`] does, and renews the watch after this many seconds.
pub fn watch_one_renewing<K>(api: Api<K>, name: &str, seconds: u32) -> BoxStream<'static, Result<Option<K>, Error>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = watcher::Config::default().fields(&format!("metadata.name={name}")).timeout(seconds);
    let mut listed = None;
    backing_off(list_and_watch(api, config).filter_map(move |event| {
        let version = event.map(|event| match event {
            Event::Init => {
                listed = None;
                None
            }
            Event::InitApply(object) => {
                listed = Some(object);
                None
            }
            Event::InitDone => Some(listed.take()),
            Event::Apply(object) => Some(Some(object)),
            Event::Delete(_) => Some(None),
        });
        ready(version.transpose())
    }))
}

/// Watches which objects exist, of those whose names pass the filter. The stream yields the names whenever they change,
/// and never ends. Like [`watch_one`], it backs off by itself.
pub fn watch_names<K>(
    api: Api<K>,
    filter: impl Fn(&str) -> bool + Send + 'static,
) -> BoxStream<'static, Result<BTreeSet<String>, Error>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (mut names, mut listed) = (BTreeSet::new(), BTreeSet::new());
    let config = watcher::Config::default().page_size(PAGE).timeout(WATCH_SECONDS);
    let changes = list_and_watch(api, config).filter_map(move |event| {
        let has_changed = event.map(|event| match event {
            Event::InitApply(it) | Event::Apply(it) if !filter(&it.name_any()) => false,
            Event::Apply(object) => names.insert(object.name_any()),
            Event::Delete(object) => names.remove(&object.name_any()),
            Event::Init => {
                listed.clear();
                false
            }
            Event::InitApply(object) => {
                listed.insert(object.name_any());
                false
            }
            Event::InitDone => {
                names = std::mem::take(&mut listed);
                true
            }
        });
        ready(has_changed.map(|it| it.then(|| names.clone())).transpose())
    });
    backing_off(changes)
}

/// Waits before it polls the stream again after an error.
fn backing_off<T: Send + 'static>(
    items: impl Stream<Item = Result<T, Error>> + Send + 'static,
) -> BoxStream<'static, Result<T, Error>> {
    let paced = stream::unfold((items.boxed(), 0u32), |(mut items, failures)| async move {
        if failures > 0 {
            tokio::time::sleep(backoff(failures, LONGEST_RETRY)).await;
        }
        let item = items.next().await?;
        let failures = if item.is_ok() { 0 } else { failures.saturating_add(1) };
        Some((item, (items, failures)))
    });
    paced.boxed()
}
