//! Measures how soon drift is repaired, and how long other clients wait, in a quiet cluster and during a sweep.

use std::time::Instant;

use k8s_openapi::api::{apps::v1::Deployment, policy::v1::PodDisruptionBudget};
use kube::{ResourceExt, api::WatchEvent};

use super::Bench;
use crate::{fixture::*, measure::*, objects::team_label};

/// This many are taken in the quiet cluster, or one for every fifth Deployment if that is fewer.
const SAMPLES: usize = 300;
const PROBES: [&str; 4] =
    ["a deleted budget is back", "a removed label is back", "a dry-run create", "one with no admission"];

impl Bench {
    pub fn repairs(&self) {
        let (trimtab, count) = (self.trimtab(&[]).await_ready(), self.size.deployments);
        self.cluster.create("MetadataPolicy/workloads", team_label("deployments.apps"));
        ["MetadataPolicy/workloads", "BudgetPolicy/all"]
            .iter()
            .for_each(|policy| self.await_settled(&trimtab, policy, count));
        let quiet = Vec::from_iter((0..SAMPLES.min(count / 5)).map(|number| self.probe(number)));

        let (began, backlog) = (Instant::now(), || trimtab.metric("trimtab_queue_depth") / count as f64);
        self.cluster.patch("MetadataPolicy/workloads", json!({"spec": {"labels": {"tier": "gold"}}}));
        until(backlog, |share| *share > 0.25);
        let busy = Vec::from_iter((quiet.len()..count).take_while(|_| backlog() > 0.1).map(|it| self.probe(it)));
        self.await_settled(&trimtab, "MetadataPolicy/workloads", count);
        let took = began.elapsed().as_secs_f64();
        row("a sweep: a new label on each Deployment and its budget", format_args!("{took:.1} s"));
        for (probe, what) in PROBES.into_iter().enumerate() {
            let [quiet, busy] = [&quiet, &busy].map(|all| Vec::from_iter(all.iter().map(|figures| figures[probe])));
            row(what, spread(&quiet));
            let ratio = percentile(busy.clone(), 99) / percentile(quiet, 99);
            row("  during the sweep", format_args!("{}; {ratio:.1} times the p99", spread(&busy)));
        }
    }

    /// Returns the milliseconds that each of [`PROBES`] takes.
    fn probe(&self, number: usize) -> [f64; 4] {
        [
            self.budget_returns(number),
            self.label_returns(self.size.deployments - 1 - number),
            milliseconds(|| assert_eq!(self.dry_run("team-0"), "team-0")),
            milliseconds(|| assert_eq!(self.dry_run("kube-system"), NULL)),
        ]
    }

    fn budget_returns(&self, number: usize) -> f64 {
        let (namespace, name) = (self.size.namespace_of(number), format!("app-{number}-trimtab"));
        let budgets = kube::Api::<PodDisruptionBudget>::namespaced(self.admin.clone(), &namespace);
        let delete = || self.cluster.within(&namespace).delete(&format!("PodDisruptionBudget/{name}"));
        self.time(budgets, Some(&name), 1, |event| matches!(event, WatchEvent::Added(_)), delete)
    }

    fn label_returns(&self, number: usize) -> f64 {
        let (namespace, name) = (self.size.namespace_of(number), format!("app-{number}"));
        let deployments = kube::Api::<Deployment>::namespaced(self.admin.clone(), &namespace);
        let remove = || {
            drop(
                self.cluster
                    .within(&namespace)
                    .patch_unseen(&format!("Deployment/{name}"), labelled(json!({"team": null}))),
            )
        };
        self.time(
            deployments,
            Some(&name),
            1,
            |event| matches!(event, WatchEvent::Modified(it) if it.labels().contains_key("team")),
            remove,
        )
    }
}
