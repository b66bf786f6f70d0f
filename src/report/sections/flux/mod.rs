//! `status.flux`: its controllers, and the state of what they reconcile.

mod read;

use std::{collections::BTreeMap, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Section, Survey, Text};
use crate::{
    cluster::{Listing, ResourceName},
    report::bounded::List,
};

const PART_OF_FLUX: Option<&str> = Some("app.kubernetes.io/part-of=flux");
const VERSION: &str = "app.kubernetes.io/version";
const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
const KUSTOMIZATIONS: &str = "kustomizations.kustomize.toolkit.fluxcd.io";
const PATHS: &[&str] = &["spec.suspend", "spec.type", "spec.url", "spec.path", "spec.sourceRef", "status"];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Flux {
    /// Whether the cluster has Flux's CRDs. If not, nothing is counted.
    pub installed: bool,
    /// Its release, as its CRDs are labelled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Text>,
    /// Its Deployments, with those that are not ready first.
    pub controllers: List<Controller>,
    /// Its objects, each counted once.
    pub kinds: List<KindCounts>,
    /// The objects that are failing.
    pub failing: List<Failure>,
    /// The Kustomization that --flux-root names, if it exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<RootState>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Controller {
    /// Whether it has replicas, and all of them are ready and up to date.
    pub ready: bool,
    /// Namespace/name.
    pub name: Text,
    /// The image of its first container.
    pub image: Text,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KindCounts {
    /// Such as Kustomization.
    pub kind: Text,
    /// Ready at their current spec, or of a type that is never reconciled.
    pub ready: usize,
    /// Not Ready, other than for a dependency.
    pub failing: usize,
    /// Being reconciled, or waiting for a dependency.
    pub progressing: usize,
    /// Suspended, whatever their conditions say.
    pub suspended: usize,
    /// The total size of their artifacts.
    pub artifact_bytes: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// Such as Kustomization.
    pub kind: Text,
    /// Namespace/name.
    pub name: Text,
    /// The message of its Ready condition.
    pub message: Text,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RootState {
    /// Namespace/name.
    pub name: Text,
    /// Ready, Failing, Progressing or Suspended.
    pub state: Text,
    /// The message of its Ready condition.
    pub message: Text,
    /// Kind/namespace/name.
    pub source: Text,
    /// That source's address, without credentials.
    pub url: Text,
    /// The path within the source.
    pub path: Text,
    /// What was last applied.
    pub revision: Text,
}

/// The Kustomization from which the others come.
#[derive(Clone, Debug)]
pub struct Root {
    namespace: String,
    name: String,
}

impl FromStr for Root {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                Ok(Self { namespace: namespace.into(), name: name.into() })
            }
            _ => Err("write NAMESPACE/NAME"),
        }
    }
}

pub async fn section(survey: &Survey<'_>) -> anyhow::Result<Section<Flux>> {
    let (mut kinds, mut versions) = (Vec::new(), Vec::new());
    let crds = Listing { labels: PART_OF_FLUX, ..Listing::of(CRDS, &["spec.names", "spec.versions"]) };
    let listed = survey.each(crds, |crd| {
        versions.extend(crd.labels().get(VERSION).map(String::from));
        kinds.push(read::FluxKind::of(&crd));
    });
    listed.await?;

    let (mut controllers, mut gap) = (Vec::new(), None);
    if !kinds.is_empty() {
        let listing = Listing { labels: PART_OF_FLUX, ..Listing::of(ResourceName::DEPLOYMENTS, &["spec", "status"]) };
        gap = survey.each(listing, |deployment| controllers.push(read::controller(&deployment))).await.err();
    }
    let (mut counts, mut failing, mut root, mut urls) = (Vec::new(), Vec::new(), None, BTreeMap::new());
    for kind in &kinds {
        let mut count = KindCounts { kind: Text::of(&kind.name), ..KindCounts::default() };
        let listed = survey.each(Listing::of(kind.resource.clone(), PATHS), |object| {
            let found = read::FluxObject::of(&object, kind);
            found.count_in(&mut count);
            failing.extend(found.failure(&object));
            urls.extend(
                found.url().map(|url| (read::source_name(&kind.name, &object.id.namespace, &object.id.name), url)),
            );
            let Root { namespace, name } = survey.flux_root;
            if kind.resource == KUSTOMIZATIONS && *object.id.namespace == **namespace && *object.id.name == **name {
                root = Some(found.as_root(&object));
            }
        });
        match listed.await {
            Ok(()) => counts.push(count),
            Err(error) => gap = gap.or(Some(error)),
        }
    }
    // An upgrade that is half done shows as two.
    versions.sort();
    versions.dedup();
    let flux = Flux {
        installed: !kinds.is_empty(),
        version: (!versions.is_empty()).then(|| Text::of(versions.join(", "))),
        controllers: controllers.into_iter().collect(),
        kinds: counts.into_iter().collect(),
        failing: failing.into_iter().collect(),
        root: root.map(|root| RootState { url: urls.remove(&root.source).unwrap_or_default(), ..root }),
    };
    Ok(Section::partial(flux, gap.as_ref()))
}
