//! The value of one label, annotation or taint: a literal, or a template that is bounded and strict.

mod engine;
mod filters;
mod fuel;
mod reads;
mod regex;
mod text;
mod variables;

use std::{borrow::Cow, collections::BTreeMap};

use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, Value};

use self::reads::Reads;
pub use self::variables::Variables;
use super::target::Target;
use crate::k8s::{Needs, Paths, ResourceName};

/// This is half of what all of an object's annotations may take.
const LONGEST_OUTPUT: usize = 128 * 1024;
/// This limits how deep an expression can be, and with that the stack that compiling it takes.
const LONGEST_SOURCE: usize = 4096;
/// An error can quote a value of any size, and goes into statuses and warnings.
const LONGEST_DETAIL: usize = 256;

#[derive(Debug)]
pub enum Template {
    Literal(String),
    Program { engine: Box<Environment<'static>>, inputs: BTreeMap<String, Reads> },
}

impl Template {
    /// Compiles a source that may read these variables. The error is a message for the policy's author.
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, String> {
        let is_literal = !["{{", "{%", "{#"].iter().any(|opener| source.contains(opener));
        let longest = if is_literal { LONGEST_OUTPUT } else { LONGEST_SOURCE };
        if source.len() > longest {
            return Err(format!("it has {} bytes, and the limit is {longest}", source.len()));
        }
        if is_literal {
            return Ok(Self::Literal(source.into()));
        }
        let engine = engine::compile(source).map_err(describe)?;
        let template = engine.get_template(engine::NAME).map_err(describe)?;
        let inputs = reads::of(&engine, &template, variables)?;
        Ok(Self::Program { engine, inputs })
    }

    /// Compiles an expression. What is undefined in it counts as false, so that `a.x == 1 or a.y == 1` needs only one
    /// of the two fields.
    pub fn compile_condition(expression: &str, variables: &[&str]) -> Result<Self, String> {
        let mut template = Self::compile(&format!("{{% if ({expression}) %}}true{{% endif %}}"), variables)?;
        if let Self::Program { engine, .. } = &mut template {
            engine.set_undefined_behavior(UndefinedBehavior::Chainable);
        }
        Ok(template)
    }

    /// Adds what must be cached to render the template for objects of this resource.
    pub fn add_needs(&self, needs: &mut Needs, resource: &ResourceName) {
        if let Self::Program { inputs, .. } = self {
            inputs.iter().for_each(|(variable, reads)| Target::add_needs(needs, resource, variable, &reads.kept));
        }
    }

    /// Lists the filters that templates may use.
    #[cfg(test)]
    pub fn filters() -> Vec<&'static str> {
        filters::names()
    }

    /// Returns what a cache must keep of this variable, or `None` if the template does not read it.
    pub fn needs(&self, variable: &str) -> Option<&Paths> {
        match self {
            Self::Literal(_) => None,
            Self::Program { inputs, .. } => inputs.get(variable).map(|input| &input.kept),
        }
    }

    /// Returns `None` if a template's result is empty, which means that its author wants no value.
    pub fn render(&self, variables: &Variables) -> Result<Option<Cow<'_, str>>, NoValue> {
        match self {
            Self::Literal(text) => Ok(Some(text.into())),
            Self::Program { engine, inputs } => {
                Ok(Some(render(engine, inputs, variables)?).filter(|text| !text.is_empty()).map(Cow::from))
            }
        }
    }
}

/// Why a template gives no value.
#[derive(Debug)]
pub enum NoValue {
    /// The template fails, for this reason.
    Unresolved(String),
    /// The template reads something that is not known yet.
    Unknown,
}

fn render(engine: &Environment, inputs: &BTreeMap<String, Reads>, variables: &Variables) -> Result<String, NoValue> {
    let values = inputs.iter().map(|(name, reads)| Some((name.as_str(), variables.get(name, reads)?)));
    let context = Value::from_pairs(values.collect::<Option<Vec<_>>>().ok_or(NoValue::Unknown)?);
    let cause = match engine::render(engine, context.clone()) {
        Ok(text) if text.len() <= LONGEST_OUTPUT => return Ok(text),
        Ok(_) => format!("the result is longer than {LONGEST_OUTPUT} bytes"),
        Err(error) if error.kind() == ErrorKind::OutOfFuel => "the template does more work than is allowed".into(),
        Err(error) if error.kind() == ErrorKind::UndefinedError => {
            let mut undefined = Vec::new();
            for (name, reads) in inputs {
                list_undefined(name, &context.get_attr(name).unwrap_or_default(), &reads.paths, &mut undefined);
            }
            if undefined.is_empty() { describe(error) } else { format!("undefined: {}", undefined.join(", ")) }
        }
        Err(error) => describe(error),
    };
    Err(NoValue::Unresolved(cause))
}

/// Collects the paths that the template reads and that have no value, because minijinja's error does not name them.
fn list_undefined(path: &str, value: &Value, reads: &Paths, undefined: &mut Vec<String>) {
    match reads {
        Paths::Whole => undefined.extend(value.is_undefined().then(|| path.to_owned())),
        Paths::Within(children) => children.iter().for_each(|(name, below)| {
            list_undefined(&format!("{path}.{name}"), &value.get_attr(name).unwrap_or_default(), below, undefined);
        }),
    }
}

fn describe(error: Error) -> String {
    let detail = error.detail().map(|detail| format!(": {}", &detail[..detail.floor_char_boundary(LONGEST_DETAIL)]));
    let detail = detail.unwrap_or_default();
    format!("{}{detail} (line {})", error.kind(), error.line().unwrap_or(1))
}
