//! Decides the scene's Placements in the scheduler's order, each seeing those before it.

use anyhow::bail;
use jiff::Timestamp;

use super::scene::Scene;
use crate::{
    cluster::Objects,
    placement::{
        api,
        decide::{self, Fleet, Trigger, explain::Explanation},
    },
};

pub fn explain(scene: &Scene, now: Timestamp) -> anyhow::Result<Vec<Explanation>> {
    let Some(setting) = scene.rulebook.policies.placement else { return Ok(Vec::new()) };
    let (mut fleet, mut explanations) = (Fleet::of(setting, scene.objects.iter().cloned())?, Vec::new());
    let mut placements = scene.objects.all(&api::PLACEMENTS.into());
    // An edit reaches a scheduler that has decided the others already.
    placements.sort_by_key(|placement| scene.edited.contains(&placement.id));
    for placement in placements {
        let trigger = if scene.edited.contains(&placement.id) { Trigger::Change } else { Trigger::FirstSight };
        let explanation = decide::explain::explain(&placement, &fleet, trigger, now);
        if let Some(flaw) = explanation.misconfigured.as_ref().filter(|_| trigger == Trigger::Change) {
            bail!("Placement {}/{} is misconfigured: {flaw}", explanation.namespace, explanation.name);
        }
        fleet.records.intend(&placement.id, Some(explanation.pages.clone()));
        explanations.extend(scene.focus.includes(&placement.id).then_some(explanation));
    }
    Ok(explanations)
}
