//! Removes leftovers. Each write is conditional on the version that it was decided on.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, stream};
use kube::Client;

use super::{
    decide::{Leftover, MarkedObjects, decide, is_a_copy, is_definition, is_state},
    scan::Scanner,
};
use crate::{
    k8s::{Edits, Error, Object, ObjectId, ResourceName, dry_run, patch, writer},
    policy::Cause,
};

const CONCURRENT_WRITES: usize = 8;
/// An object that changes in the meantime is read and decided again, up to this many times in all.
const ATTEMPTS: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Records,
    RecordsAndValues,
}

/// Returns the number of objects that it has changed or deleted, and adds a message to `failures` for each that it
/// could not.
pub async fn clear(
    scanner: &Scanner,
    mut objects: MarkedObjects,
    extent: Extent,
    failures: &mut Vec<String>,
) -> anyhow::Result<usize> {
    let (client, mut cleared) = (&scanner.client, 0);
    for stage in [Stage::Budgets, Stage::Others, Stage::Copies, Stage::Own] {
        if stage == Stage::Own && !failures.is_empty() {
            break;
        }
        let mut pending = BTreeSet::from_iter(
            objects.values().filter(|it| Stage::of(it, &scanner.own_namespace) == stage).map(|it| it.id.clone()),
        );
        for _ in 0..ATTEMPTS {
            if pending.is_empty() {
                break;
            }
            let due =
                decide(&objects, &scanner.context().await?).into_iter().filter(|it| pending.contains(&it.object.id));
            let writes = due.map(async |leftover| (leftover.object.id.clone(), remove(client, leftover, extent).await));
            let outcomes: Vec<(ObjectId, _)> = stream::iter(writes).buffer_unordered(CONCURRENT_WRITES).collect().await;
            pending.clear();
            for (id, outcome) in outcomes {
                match outcome {
                    Ok(Outcome::Cleared) => cleared += 1,
                    Ok(Outcome::Untouched) | Err(Error::NotFound(_)) => {}
                    Ok(Outcome::Changed(object)) => {
                        objects.insert(id.clone(), object);
                        pending.insert(id);
                    }
                    Err(error) => failures.push(format!("cannot clear {id}: {error}")),
                }
            }
        }
        failures.extend(pending.iter().map(|id| format!("cannot clear {id}: it keeps changing")));
    }
    Ok(cleared)
}

/// The order in which objects are cleared.
#[derive(PartialEq)]
enum Stage {
    /// Budgets go before the labels that they select Pods by.
    Budgets,
    Others,
    /// Copies go after their originals, or they would be made again.
    Copies,
    /// Trimtab's own objects stay if anything has failed, because a new installation could finish the work with them.
    Own,
}

impl Stage {
    fn of(object: &Object, own_namespace: &str) -> Self {
        match &object.id {
            id if id.resource == ResourceName::BUDGETS => Self::Budgets,
            id if is_state(id, own_namespace) || is_definition(id) => Self::Own,
            _ if is_a_copy(object) => Self::Copies,
            _ => Self::Others,
        }
    }
}

enum Outcome {
    Cleared,
    Untouched,
    /// Someone else has changed the object, and this is its new version.
    Changed(Arc<Object>),
}

async fn remove(
    client: &Client,
    Leftover { object, mut records, values }: Leftover,
    extent: Extent,
) -> Result<Outcome, Error> {
    if extent == Extent::RecordsAndValues {
        records.deletes |= values.deletes;
        records.edits.extend(values.edits);
    }
    if records.is_empty() {
        return Ok(Outcome::Untouched);
    }
    let written = if records.deletes {
        writer::delete(client, &object).await
    } else {
        edit(client, &object, &records.edits).await
    };
    let Err(Error::Stale(_)) = written else { return written.map(|()| Outcome::Cleared) };
    let fresh = Arc::new(writer::fetch(client, &object.kind, &object.id, &object.kept).await?);
    // A copy changes when its original is cleared, and its new record no longer names what is to be removed.
    if is_a_copy(&object) && fresh.uid == object.uid {
        records.edits.retain(|key, _| fresh.get(key) == object.get(key));
        if edit(client, &fresh, &records.edits).await.is_ok() {
            return Ok(Outcome::Cleared);
        }
    }
    Ok(Outcome::Changed(fresh))
}

/// Writes as a repair does, so that Trimtab's webhook is not called and no field manager is left behind.
async fn edit(client: &Client, object: &Object, edits: &Edits) -> Result<(), Error> {
    let (operations, params) = (patch::guarded(object, edits), writer::repair_params());
    if dry_run::runs_pods(object) && dry_run::restarts_pods(client, object, operations.clone()).await? {
        return Err(Error::Refused(Cause::RESTARTS_PODS.into()));
    }
    let patched = writer::patch(client, object, operations, &params).await?;
    if let Some(release) = patch::drop_repair_entry(&patched) {
        writer::patch(client, &patched, release, &params).await?;
    }
    Ok(())
}
