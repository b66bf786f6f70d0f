//! Puts all sections together into the report's CRD, its status, its metrics and its view. The submodules are the
//! sections that belong to no feature.

mod cluster;
mod flux;
mod policies;
mod webhook;

use std::{env::consts, sync::Arc, time::Duration};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{CustomResourceExt, api::DynamicObject};
use serde::Deserialize;

pub use self::flux::FluxRoot;
use self::{cluster::ClusterSection, flux::FluxSection, policies::PoliciesSection, webhook::WebhookSection};
use super::{AnySection, Remark, ReportContext, Schedule, Status, Text, Tone, TrimtabReport, View, api::OperatorInfo};
use crate::{k8s::ConditionValue, metrics::Gauges};

/// A report is overdue only after this long, which allows for a handover of the Lease and a slow refresh.
const GRACE: SignedDuration = SignedDuration::from_mins(5);

pub struct Sections(Vec<Arc<dyn AnySection>>);

impl Sections {
    pub fn new(of_features: impl Iterator<Item = Arc<dyn AnySection>>, flux_root: FluxRoot) -> Self {
        let mut sections: Vec<Arc<dyn AnySection>> =
            vec![Arc::new(ClusterSection), Arc::new(WebhookSection), Arc::new(PoliciesSection)];
        sections.extend(of_features);
        sections.push(Arc::new(FluxSection(flux_root)));
        Self(sections)
    }

    /// Returns the TrimtabReport CRD, without a spec and with each section's schema added to the status.
    /// No section is required, so that after a rollback a release that lacks one can still write the report.
    pub fn crd(&self) -> CustomResourceDefinition {
        let mut crd = TrimtabReport::crd();
        for schema in crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut()) {
            schema.required = None;
            let properties = schema.properties.get_or_insert_default();
            properties.remove("spec");
            let status = properties.entry("status".into()).or_default();
            status.properties.get_or_insert_default().extend(self.0.iter().map(|it| (it.name().into(), it.schema())));
        }
        crd
    }

    /// Makes the status that follows the one in `previous`. The next is due after `interval`.
    pub async fn collect(
        &self,
        mut context: ReportContext<'_>,
        previous: &DynamicObject,
        leader: &str,
        interval: Duration,
    ) -> Status {
        let (schedule, now) = (Schedule::of(previous), context.now);
        let mut status = Status {
            conditions: Vec::deserialize(&previous.data["status"]["conditions"]).unwrap_or_default(),
            refreshed_at: Time(now),
            next_refresh_at: Time(now.saturating_add(interval).unwrap_or(now)),
            last_handled_reconcile_at: schedule.request.as_ref().map(Text::of),
            operator: OperatorInfo {
                version: Text::of(env!("CARGO_PKG_VERSION")),
                platform: Text::of(format_args!("{}/{}", consts::OS, consts::ARCH)),
                leader: Text::of(leader),
            },
            sections: serde_json::Map::new(),
        };
        let sections = Vec::from_iter(self.0.iter().filter(|section| !context.is_local || section.works_locally()));
        sections.iter().for_each(|section| section.prepare(&mut context));
        for section in sections {
            status.sections.insert(section.name().into(), section.collect(&context).await);
        }
        let errors = self.errors(&status);
        let ready = match (&errors[..], &schedule.interval) {
            ([(_, first), ..], _) => {
                let names = Vec::from_iter(errors.iter().map(|(name, _)| *name)).join(", ");
                ConditionValue::new(false, "SectionFailed", format!("Incomplete: {names}. {first}"))
            }
            ([], Some(Err(advice))) => ConditionValue::new(false, "InvalidAnnotation", advice),
            ([], _) => ConditionValue::new(true, "Refreshed", "Every section is complete"),
        };
        status.conditions.retain(|condition| condition.type_ == "Ready");
        ready.set("Ready", &mut status.conditions, None, Timestamp::now());
        status
    }

    /// Lists the sections that are missing or incomplete, each with the reason.
    fn errors<'a>(&self, status: &'a Status) -> Vec<(&'static str, &'a str)> {
        self.0.iter().filter_map(|it| Some((it.name(), status.sections.get(it.name())?["error"].as_str()?))).collect()
    }

    /// A section that failed has no gauges, so that nobody takes an old count for a new one.
    pub fn gauges(&self, status: &Status) -> Vec<Gauges> {
        let errors = self.errors(status);
        let failed = self.0.iter().map(|it| (it.name(), errors.iter().filter(|(name, _)| *name == it.name()).count()));
        let refreshed = status.refreshed_at.0.as_second().unsigned_abs() as usize;
        let own = [
            Gauges::new("report_refreshed_timestamp_seconds", "When the report was last made").with([], refreshed),
            Gauges::new("report_section_failed", "1 for a section that is missing or incomplete").by("section", failed),
        ];
        own.into_iter().chain(self.0.iter().flat_map(|section| section.gauges(status))).collect()
    }

    pub fn view(&self, status: &Status, schedule: &Schedule, now: Timestamp) -> View {
        let (OperatorInfo { version, platform, leader }, refreshed) = (&status.operator, status.refreshed_at.0);
        let age = SignedDuration::from_secs(now.duration_since(refreshed).as_secs().max(0));
        let notable = |text: &str| Remark { tone: Tone::Notable, text: text.into() };
        let mut view = View {
            now,
            headline: notable("It is not known whether the nodes can be drained"),
            byline: format!("Refreshed at {refreshed}, {age:#} ago, by Trimtab {version}"),
            installation: vec![("Trimtab", format!("{version} on {platform}")), ("Leader", leader.to_string())],
            ..View::default()
        };

        if *leader == Text::default() {
            view.byline = format!("Read from the cluster at {refreshed}, by Trimtab {version}");
            view.installation.clear();
        }

        let is_stale = now.duration_since(status.next_refresh_at.0) > GRACE;
        if schedule.is_paused {
            view.add_problem(Tone::Notable, "This report is paused, by the annotation trimtab.dev/reconcile");
        } else if is_stale {
            view.add_problem(Tone::Bad, "The report is overdue: check that Trimtab is running, and its log");
        }
        if let Some(Err(advice)) = &schedule.interval {
            view.add_problem(Tone::Notable, advice);
        }
        for (section, error) in self.errors(status) {
            view.add_problem(Tone::Bad, format_args!("The {section} section is incomplete: {error}"));
        }
        let mut sections = Vec::from_iter(&self.0);
        sections.sort_by_key(|section| !section.has_headline());
        sections.iter().for_each(|section| section.show(status, &mut view));
        let installation = std::mem::take(&mut view.installation);
        view.add_part("Installation", installation, Vec::new());
        view.problems.sort_by_key(|problem| problem.tone);
        View { headline: if is_stale { notable("This report is out of date") } else { view.headline }, ..view }
    }
}
