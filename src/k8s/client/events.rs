//! Records Kubernetes Events.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, Client};
use tracing::warn;

use super::{connect::timed, writer};
use crate::k8s::object::{Digest, Object};

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

#[derive(Debug)]
pub enum EventType {
    Normal,
    Warning,
}

/// The content of an Event that is yet to be recorded.
pub struct NewEvent {
    pub type_: EventType,
    pub reason: String,
    pub note: String,
}

/// Records an Event about the object. A failure is only logged, because the object's status has the same information.
pub async fn publish(client: &Client, about: &Object, content: &NewEvent) {
    create(client, about, event(about, content)).await;
}

/// Records an Event about an action that was taken on `related` on behalf of `about`.
pub async fn publish_action(client: &Client, about: &Object, content: &NewEvent, action: &str, related: &Object) {
    let (action, related) = (Some(action.into()), Some(reference(related)));
    create(client, about, Event { action, related, ..event(about, content) }).await;
}

/// Records an Event unless the cluster still has one with the same note, so that a restart does not repeat it.
pub async fn publish_once(client: &Client, about: &Object, content: &NewEvent) {
    let name = format!("trimtab-{}-{}", about.uid, Digest::of(&content.note));
    if !matches!(timed(events(client, about).get_metadata_opt(&name)).await, Ok(Some(_))) {
        let metadata = ObjectMeta { name: Some(name), ..Default::default() };
        create(client, about, Event { metadata, ..event(about, content) }).await;
    }
}

/// Events about cluster-scoped objects belong in `default`, where kubectl looks for them.
fn events(client: &Client, about: &Object) -> Api<Event> {
    Api::namespaced(client.clone(), if about.id.namespace.is_empty() { "default" } else { &about.id.namespace })
}

fn reference(object: &Object) -> ObjectReference {
    ObjectReference {
        api_version: Some(object.kind.api.api_version.clone()),
        kind: Some(object.kind.api.kind.clone()),
        namespace: Some(object.id.namespace.to_string()).filter(|namespace| !namespace.is_empty()),
        name: Some(object.id.name.to_string()),
        uid: Some(object.uid.to_string()),
        ..Default::default()
    }
}

fn event(about: &Object, content: &NewEvent) -> Event {
    Event {
        metadata: ObjectMeta { generate_name: Some("trimtab-".into()), ..Default::default() },
        event_time: Some(MicroTime(jiff::Timestamp::now())),
        type_: Some(format!("{:?}", content.type_)),
        reason: Some(content.reason.clone()),
        action: Some("Reconcile".into()),
        note: Some(content.note[..content.note.floor_char_boundary(NOTE_BYTES)].into()),
        regarding: Some(reference(about)),
        reporting_controller: Some("trimtab.dev/trimtab".into()),
        reporting_instance: Some("trimtab".into()),
        ..Default::default()
    }
}

async fn create(client: &Client, about: &Object, event: Event) {
    if let Err(error) = writer::store(&events(client, about), &event).await {
        warn!(object = %about.id, error = error.to_string(), "cannot record an Event");
    }
}
