//! What a feature implements to have a section in the report.

use futures::{FutureExt, future::LocalBoxFuture};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSONSchemaProps;
use kube::core::schema::{OptionalEnum, OptionalIntOrString, StructuralSchemaRewriter};
use schemars::{JsonSchema, generate::SchemaSettings, transform::AddNullable};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{api::Status, bounded::Text, context::ReportContext, view::View};
use crate::metrics::Gauges;

pub trait Section {
    /// The name of the section's field in the report's status.
    const NAME: &'static str;
    /// What `kubectl explain` shows for that field.
    const DESCRIPTION: &'static str;
    /// The section that gives the report its headline is shown before the others.
    const HAS_HEADLINE: bool = false;
    /// Whether the section is part of a local report, which is made with no running Trimtab.
    const WORKS_LOCALLY: bool = false;
    /// What the section stores in the status.
    type Found: Serialize + DeserializeOwned + JsonSchema;

    /// Adds what other sections need to know to the context, before any is collected.
    fn prepare(&self, _context: &mut ReportContext) {}

    async fn collect(&self, context: &ReportContext<'_>) -> anyhow::Result<SectionStatus<Self::Found>>;

    fn gauges(_found: &Self::Found) -> Vec<Gauges> {
        Vec::new()
    }

    /// Adds the section to the report that people read. It runs in `trimtab report`, on what was stored.
    fn show(found: &Self::Found, view: &mut View);
}

#[derive(Serialize, JsonSchema)]
pub struct SectionStatus<T> {
    /// Why this section is missing or incomplete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Text>,
    #[serde(flatten)]
    pub found: Option<T>,
}

impl<T> SectionStatus<T> {
    /// `error` says what could not be read, if the section is incomplete.
    pub fn new(found: T, error: Option<&anyhow::Error>) -> Self {
        Self { error: error.map(describe), found: Some(found) }
    }
}

fn describe(error: &anyhow::Error) -> Text {
    Text::of(format_args!("{error:#}"))
}

/// A [`Section`] with JSON in place of its own type, so that sections can be kept in a list.
pub trait AnySection {
    fn name(&self) -> &'static str;
    fn has_headline(&self) -> bool;
    fn works_locally(&self) -> bool;
    fn schema(&self) -> JSONSchemaProps;
    fn prepare(&self, context: &mut ReportContext);
    fn collect<'a>(&'a self, context: &'a ReportContext) -> LocalBoxFuture<'a, Value>;
    fn gauges(&self, status: &Status) -> Vec<Gauges>;
    fn show(&self, status: &Status, view: &mut View);
}

impl<S: Section> AnySection for S {
    fn name(&self) -> &'static str {
        S::NAME
    }

    fn has_headline(&self) -> bool {
        S::HAS_HEADLINE
    }

    fn works_locally(&self) -> bool {
        S::WORKS_LOCALLY
    }

    fn prepare(&self, context: &mut ReportContext) {
        Section::prepare(self, context);
    }

    fn schema(&self) -> JSONSchemaProps {
        // These are the settings with which kube derives the rest of the CRD.
        let settings = (SchemaSettings::openapi3().with(|it| (it.inline_subschemas, it.meta_schema) = (true, None)))
            .with_transform(AddNullable::default())
            .with_transform(StructuralSchemaRewriter)
            .with_transform(OptionalEnum)
            .with_transform(OptionalIntOrString);
        let schema = settings.into_generator().into_root_schema_for::<SectionStatus<S::Found>>();
        let schema = serde_json::from_value(schema.to_value()).unwrap_or_default();
        JSONSchemaProps { title: None, description: Some(S::DESCRIPTION.into()), ..schema }
    }

    fn collect<'a>(&'a self, context: &'a ReportContext) -> LocalBoxFuture<'a, Value> {
        let failed = |error| SectionStatus { error: Some(describe(&error)), found: None };
        Section::collect(self, context).map(move |section| json!(section.unwrap_or_else(failed))).boxed_local()
    }

    fn gauges(&self, status: &Status) -> Vec<Gauges> {
        found::<S>(status).iter().flat_map(S::gauges).collect()
    }

    fn show(&self, status: &Status, view: &mut View) {
        found::<S>(status).iter().for_each(|found| S::show(found, view));
    }
}

fn found<S: Section>(status: &Status) -> Option<S::Found> {
    S::Found::deserialize(status.sections.get(S::NAME)?).ok()
}
