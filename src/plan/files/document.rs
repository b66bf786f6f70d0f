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
use serde_json::Value;
use serde_saphyr::NonFiniteFloatPolicy;
use walkdir::{DirEntry, WalkDir};

use super::{
    outline::Outline,
    yaml::{self, MAX_FILE_BYTES, Mistake},
};
use crate::{plan::with_progress, policy::api::Invalid};

/// The name and the text of one input file.
pub struct SourceFile {
    pub name: String,
    pub text: String,
}

/// Where an object was read from.
#[derive(Clone)]
pub struct Location {
    pub file: Rc<SourceFile>,
    /// The byte range of the file's text that holds the document.
    span: Range<usize>,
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
    /// valid YAML. Each document is passed to `take`.
    pub fn documents(self: Rc<Self>, mut take: impl FnMut(Location, Value)) -> anyhow::Result<()> {
        let location = |span| Location { file: self.clone(), span, path: String::new() };
        let (mut values, mut start) = (serde_json::Deserializer::from_str(&self.text).into_iter::<Value>(), 0);
        let as_json = std::iter::from_fn(|| {
            let value = values.next()?;
            let span = std::mem::replace(&mut start, values.byte_offset())..start;
            Some(value.map(|value| (location(span), value)))
        });
        if let Ok(documents) = as_json.collect::<Result<Vec<_>, _>>() {
            documents.into_iter().for_each(|(location, document)| take(location, document));
            return Ok(());
        }
        let error = |start: usize, Mistake { line, cause }| {
            anyhow!("{}:{}: {cause}", self.name, line + self.text[..start].matches('\n').count() as u64)
        };
        for span in with_progress("reading", yaml::split(&self.text).map_err(|mistake| error(0, mistake))?) {
            let document = yaml::parse(&self.text[span.clone()]).map_err(|mistake| error(span.start, mistake))?;
            take(location(span), document);
        }
        Ok(())
    }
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
        let documents = yaml::documents::<Outline>(text, NonFiniteFloatPolicy::AsString).unwrap_or_default();
        let line = documents.first().map_or(1, |it| Outline::line_of(it, &format!("{}.{field}", self.path)));
        let (line, separator) = (line + before.matches('\n').count() as u64, if field.is_empty() { "" } else { ": " });
        anyhow!("{}:{line}: {field}{separator}{cause}", self.file.name)
    }
}
