//! Reads YAML and JSON documents from files, directories and standard input, and finds the line of a field for
//! errors.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};
use walkdir::{DirEntry, WalkDir};

use super::outline::Outline;
use crate::policy::api::Invalid;

/// The size limit for a file, enough for `kubectl get -o yaml` of some 50,000 objects. A larger cluster is read
/// live.
const MAX_FILE_BYTES: usize = 256 * 1024 * 1024;
/// The nesting limit for a document. A CRD that contains a Pod template is about 30 levels deep.
const MAX_DEPTH: usize = 100;

/// The name and the text of one input file.
pub struct SourceFile {
    pub name: String,
    pub text: String,
}

/// Where an object was read from.
#[derive(Clone)]
pub struct Location {
    pub file: Rc<SourceFile>,
    /// The byte range of the file's text that holds the document: one JSON value, or the whole text for YAML.
    span: Range<usize>,
    /// The position of the document among those in `span`.
    index: usize,
    /// The path from the document's root to the object, such as `.items[3]`.
    path: String,
}

impl SourceFile {
    /// Returns the files that a path argument stands for. A directory stands for its manifests at any depth, and
    /// `-` for standard input.
    pub fn paths_under(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
        let seems_a_target = path.components().count() == 2
            && path.extension().is_none()
            && path.parent().is_some_and(|it| !it.exists());
        ensure!(!seems_a_target, "there is no file {}; if it is a KIND/NAME, put it before the flags", path.display());
        if path == "-" || !path.is_dir() {
            return Ok(vec![path.into()]);
        }
        let is_visible =
            |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
        let is_manifest = |entry: &DirEntry| {
            let has_extension =
                |wanted: &&str| entry.path().extension().is_some_and(|it| it.eq_ignore_ascii_case(wanted));
            entry.file_type().is_file()
                && ["yaml", "yml", "json"].iter().any(has_extension)
                && entry.path().file_stem().is_none_or(|stem| stem != "kustomization")
        };
        let entries = WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_visible);
        Ok(entries.collect::<Result<Vec<_>, _>>()?.into_iter().filter(is_manifest).map(DirEntry::into_path).collect())
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        let read = || {
            let input: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
            let mut bytes = Vec::new();
            input.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() <= MAX_FILE_BYTES, "it is larger than 256 MiB");
            let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
            let line = || text.split('\u{fffd}').next().unwrap_or_default().split('\n').count();
            ensure!(!is_malformed, "line {} is not valid {}", line(), encoding.name());
            Ok(text.into_owned())
        };
        Ok(Self { text: read().with_context(|| format!("cannot read {name}"))?, name })
    }

    /// Parses the file as a stream of JSON values, or else as YAML. kubectl accepts both, and such a stream is not
    /// valid YAML.
    pub fn documents(self: Rc<Self>) -> anyhow::Result<Vec<(Location, Value)>> {
        let location = |span, index| Location { file: self.clone(), span, index, path: String::new() };
        let (mut values, mut start) = (serde_json::Deserializer::from_str(&self.text).into_iter::<Value>(), 0);
        let as_json = std::iter::from_fn(|| {
            let value = values.next()?;
            let span = std::mem::replace(&mut start, values.byte_offset())..start;
            Some(value.map(|value| (location(span, 0), value)))
        });
        if let Ok(documents) = as_json.collect() {
            return Ok(documents);
        }
        let documents = yaml::<Value>(&self.text).map_err(|error| {
            let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
            anyhow!("{}{line}: {}", self.name, error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
        })?;
        Ok(documents.into_iter().zip(0..).map(|(it, index)| (location(0..self.text.len(), index), it.value)).collect())
    }
}

/// Parses YAML as kubectl does. The size limits are so high that only expanding aliases can reach them in a file
/// within [`MAX_FILE_BYTES`].
fn yaml<T: DeserializeOwned>(text: &str) -> Result<Vec<Spanned<T>>, serde_saphyr::Error> {
    let budget = serde_saphyr::budget! {
        max_depth: MAX_DEPTH,
        max_documents: usize::MAX,
        max_events: MAX_FILE_BYTES,
        max_nodes: MAX_FILE_BYTES,
        max_total_scalar_bytes: MAX_FILE_BYTES,
        enforce_alias_anchor_ratio: false,
    };
    let options = serde_saphyr::options! {
        budget: budget,
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        with_snippet: false,
        // A short commit hash such as 12e4567 must be read as a string, not as an infinite number.
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
    };
    serde_saphyr::from_multiple_with_options(text, options)
}

impl Location {
    /// Returns the location of an item of the List that is at this location.
    pub fn item(&self, index: usize) -> Self {
        Self { path: format!("{}.items[{index}]", self.path), ..self.clone() }
    }

    /// Turns an invalid field into an error that names its file and line. The text is parsed again to find the
    /// line, so that valid files need no memory for line numbers.
    pub fn error_at(&self, Invalid { field, cause }: Invalid) -> anyhow::Error {
        let (before, text) = (&self.file.text[..self.span.start], &self.file.text[self.span.clone()]);
        let documents = yaml::<Outline>(text).unwrap_or_default();
        let line = documents.get(self.index).map_or(1, |it| Outline::line_of(it, &format!("{}.{field}", self.path)));
        let (line, separator) = (line + before.matches('\n').count() as u64, if field.is_empty() { "" } else { ": " });
        anyhow!("{}:{line}: {field}{separator}{cause}", self.file.name)
    }
}
