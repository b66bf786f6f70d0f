//! Follows each path that a module mentions to the file that defines the item.

use std::fmt;

use crate::source::{self, Mention, Modules, Read};

pub struct Import {
    pub from: String,
    /// The file that defines the item. Whatever comes from outside the crate has none.
    pub to: Option<String>,
    /// The item's path within that file, or else its whole path. It is empty if the item is a module.
    pub item: String,
    pub how: Mention,
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.to {
            Some(to) if self.item.is_empty() => write!(f, "{} uses {to}", self.from),
            Some(to) => write!(f, "{} uses {} of {to}", self.from, self.item),
            None => write!(f, "{} uses {}", self.from, self.item),
        }
    }
}

pub fn imports(read: Read) -> Vec<Import> {
    let modules = source::load(read);
    let mut imports = Vec::new();
    for (scope, module) in &modules {
        for (path, how) in &module.mentions {
            let (to, item) = resolve(&modules, scope, path, &[]).unwrap_or((None, path.clone()));
            let to = to.map(|to| modules[&to].file.clone());
            // Code cannot use a module as a value, so such a word only shares its name with one.
            if to.as_ref() != Some(&module.file) && !(item.is_empty() && *how == Mention::Code) {
                imports.push(Import { from: module.file.clone(), to, item, how: *how });
            }
        }
    }
    imports
}

/// Gives the module that defines what `path` means in `scope`, and the rest of the path from there.
/// `seen` holds the names being looked up, because globs and `use anyhow::anyhow` lead back to themselves.
fn resolve(modules: &Modules, scope: &str, path: &str, seen: &[(&str, &str)]) -> Option<(Option<String>, String)> {
    let (first, rest) = path.split_once("::").unwrap_or((path, ""));
    let (module, child) = (modules.get(scope)?, format!("{scope}::{first}"));
    let deeper = &[seen, &[(scope, first)]].concat();
    // An item that cannot be found in the module it is asked of was made there by a macro.
    let enter = |inner: &str| match rest {
        "" => Some((Some(inner.into()), String::new())),
        _ => resolve(modules, inner, rest, seen).or(Some((Some(inner.into()), rest.into()))),
    };
    match first {
        "crate" => enter("crate"),
        "self" => enter(scope),
        "super" => enter(scope.rsplit_once("::")?.0),
        // A module and a function can share a name, and only the module can have a path go on through it.
        _ if modules.contains_key(&child) && !rest.is_empty() => enter(&child),
        _ if module.defined.contains(first) => Some((Some(scope.into()), path.into())),
        _ if seen.contains(&(scope, first)) => None,
        _ if let Some(alias) = module.aliases.get(first) => {
            let path = path.replacen(first, alias, 1);
            resolve(modules, scope, &path, deeper).or(Some((None, path)))
        }
        _ if modules.contains_key(&child) => enter(&child),
        _ => module.globs.iter().find_map(|glob| match resolve(modules, scope, glob, deeper)? {
            (Some(source), item) if item.is_empty() => resolve(modules, &source, path, deeper),
            _ => None,
        }),
    }
}
