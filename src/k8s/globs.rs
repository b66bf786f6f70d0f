//! Lists of patterns for names, in which `*` stands for any text and `?` for one character.

use wildmatch::WildMatch;

/// A pattern that starts with `!` excludes. A list that has only such patterns starts from every name.
#[derive(Debug, Default)]
pub struct Globs {
    included: Vec<WildMatch>,
    excluded: Vec<WildMatch>,
}

impl Globs {
    pub fn new(patterns: &[impl AsRef<str>]) -> Self {
        let (excluded, mut included): (Vec<_>, Vec<_>) =
            patterns.iter().map(AsRef::as_ref).partition(|it| it.starts_with('!'));
        included.extend((included.is_empty() && !excluded.is_empty()).then_some("*"));
        let excluded = excluded.into_iter().filter_map(|pattern| pattern.strip_prefix('!'));
        Self {
            included: included.into_iter().map(WildMatch::new).collect(),
            excluded: excluded.map(WildMatch::new).collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.included.is_empty()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.matches_any(&[name])
    }

    /// Matches something that goes by several names. It is excluded if any of them is.
    pub fn matches_any(&self, names: &[impl AsRef<str>]) -> bool {
        let has = |globs: &[WildMatch]| globs.iter().any(|glob| names.iter().any(|name| glob.matches(name.as_ref())));
        has(&self.included) && !has(&self.excluded)
    }

    pub fn included(&self) -> impl Iterator<Item = String> {
        self.included.iter().map(WildMatch::pattern)
    }
}

/// No valid key or name has these characters, so a pattern can be kept among names.
pub fn is_glob(name: &str) -> bool {
    name.contains(['*', '?'])
}

/// Whether `pattern` is this name, or is a glob that matches it.
pub fn stands_for(pattern: &str, name: &str) -> bool {
    pattern == name || is_glob(pattern) && WildMatch::new(pattern).matches(name)
}
