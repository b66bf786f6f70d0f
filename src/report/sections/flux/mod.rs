//! Builds `status.flux` of the report, which describes Flux's controllers and the state of the objects that they
//! reconcile.

mod read;
mod status;

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use self::{
    read::State,
    status::{Flux, KindCounts, RootState},
};
use crate::{
    k8s::{Listing, ResourceName},
    metrics::Gauges,
    report::{ReportContext, Section, SectionStatus, Table, Text, Tone, View},
};

const PART_OF_FLUX: Option<&str> = Some("app.kubernetes.io/part-of=flux");
const VERSION: &str = "app.kubernetes.io/version";
const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
const KUSTOMIZATIONS: &str = "kustomizations.kustomize.toolkit.fluxcd.io";
const PATHS: &[&str] = &["spec.suspend", "spec.type", "spec.url", "spec.path", "spec.sourceRef", "status"];

/// The `namespace/name` of the root Kustomization, which applies all the others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FluxRoot(Text);

impl FromStr for FluxRoot {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => Ok(Self(Text::of(text))),
            _ => Err("write NAMESPACE/NAME"),
        }
    }
}

pub struct FluxSection(pub FluxRoot);

impl Section for FluxSection {
    const NAME: &'static str = "flux";
    const DESCRIPTION: &'static str = "Flux, if the cluster has it.";
    type Found = Flux;

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<Flux>> {
        let (mut kinds, mut versions) = (Vec::new(), BTreeSet::new());
        let crds = Listing { labels: PART_OF_FLUX, ..Listing::of(CRDS, &["spec.names", "spec.versions"]) };
        let listed = context.each(crds, |crd| {
            versions.extend(crd.labels().get(VERSION).map(String::from));
            kinds.push(read::FluxKind::of(&crd));
        });
        listed.await?;

        let (mut controllers, mut first_error) = (Vec::new(), None);
        if !kinds.is_empty() {
            let listing =
                Listing { labels: PART_OF_FLUX, ..Listing::of(ResourceName::DEPLOYMENTS, &["spec", "status"]) };
            first_error =
                context.each(listing, |deployment| controllers.push(read::controller(&deployment))).await.err();
        }
        let (mut counts, mut root, mut urls) = (Vec::new(), None, BTreeMap::new());
        let (mut failing, mut waiting, mut suspended) = (Vec::new(), Vec::new(), Vec::new());
        for kind in &kinds {
            let mut count = KindCounts { kind: Text::of(&kind.name), ..KindCounts::default() };
            let listed = context.each(Listing::of(kind.resource.clone(), PATHS), |object| {
                let found = read::FluxObject::of(&object, kind);
                found.count_in(&mut count);
                failing.extend(found.named_if(State::Failing, &object));
                waiting.extend(found.named_if(State::Progressing, &object).filter(|_| found.waits_for_dependency()));
                suspended.extend(found.named_if(State::Suspended, &object));
                let source = || read::source_name(&kind.name, &object.id.namespace, &object.id.name);
                urls.extend(found.url().map(|url| (source(), url)));
                if kind.resource == KUSTOMIZATIONS && FluxRoot(Text::name_of(&object)) == self.0 {
                    root = Some(found.as_root(&object));
                }
            });
            match listed.await {
                Ok(()) => counts.push(count),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        let flux = Flux {
            installed: !kinds.is_empty(),
            // During an upgrade the CRDs can have different versions, and the report then lists them all.
            version: (!versions.is_empty()).then(|| Text::of(Vec::from_iter(versions).join(", "))),
            controllers: controllers.into_iter().collect(),
            kinds: counts.into_iter().collect(),
            failing: failing.into_iter().collect(),
            waiting: waiting.into_iter().collect(),
            suspended: suspended.into_iter().collect(),
            root: root.map(|root| RootState { url: urls.remove(&root.source).unwrap_or_default(), ..root }),
        };
        Ok(SectionStatus::new(flux, first_error.as_ref()))
    }

    fn gauges(it: &Flux) -> Vec<Gauges> {
        let mut objects = Gauges::new("report_flux_objects", "Flux's objects");
        let mut bytes = Gauges::new("report_flux_artifact_bytes", "The total size of Flux's artifacts");
        for KindCounts { kind, ready, failing, progressing, suspended, artifact_bytes, .. } in &it.kinds.items {
            for (state, count) in
                [("ready", ready), ("failing", failing), ("progressing", progressing), ("suspended", suspended)]
            {
                objects = objects.with([("kind", kind.to_string()), ("state", state.into())], *count);
            }
            bytes = bytes.with([("kind", kind.to_string())], *artifact_bytes as usize);
        }
        if it.installed { vec![objects, bytes] } else { Vec::new() }
    }

    fn show(it: &Flux, view: &mut View) {
        let mut details = Vec::from_iter(it.version.iter().map(|version| ("Version", version.to_string())));
        if let Some(root) = &it.root {
            details.extend([
                ("Root", format!("{}: {}. {}", root.name, root.state, root.message)),
                ("Source", format!("{} {}", root.source, root.url)),
                ("Path", root.path.to_string()),
                ("Revision", root.revision.to_string()),
            ]);
        }
        let tables = vec![
            Table::of(["FAILING", "KIND", "MESSAGE"], &it.failing, |it| (Tone::Bad, [&it.name, &it.kind, &it.message])),
            Table::of(["WAITING", "KIND", "MESSAGE"], &it.waiting, |it| {
                (Tone::Notable, [&it.name, &it.kind, &it.message])
            }),
            Table::of(["SUSPENDED", "KIND"], &it.suspended, |it| (Tone::Notable, [&it.name, &it.kind])),
            Table::of(["CONTROLLER", "READY", "IMAGE"], &it.controllers, |it| {
                (Tone::good_if(it.ready), [&it.name, &it.ready, &it.image])
            }),
            Table::of(["KIND", "READY", "FAILING", "PROGRESSING", "SUSPENDED", "ARTIFACT BYTES"], &it.kinds, |it| {
                let KindCounts { kind, ready, failing, progressing, suspended, artifact_bytes } = it;
                (Tone::good_if(*failing == 0), [kind, ready, failing, progressing, suspended, artifact_bytes])
            }),
        ];
        if it.installed {
            view.add_part("Flux", details, tables);
        }
        let unready = Vec::from_iter(it.controllers.items.iter().filter(|it| !it.ready).map(|it| &it.name));
        view.name_problems(Tone::Bad, "Flux controllers that are not ready", &unready, unready.len());
        let failing = it.failing.items.iter().map(|object| format!("{} {}", object.kind, object.name));
        view.name_problems(Tone::Bad, "Flux objects that are failing", failing, it.failing.total);
    }
}
