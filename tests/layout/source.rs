//! Reads which names each module defines and which paths it mentions, leaving out the code that only tests use.

use std::collections::{BTreeMap, BTreeSet};

use syn::buffer::{Cursor, TokenBuffer};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

/// Gives the text of a file, by its path under `src/`.
pub type Read<'a> = &'a dyn Fn(&str) -> Option<String>;
/// The key is the module's path, such as `crate::k8s::cache`.
pub type Modules = BTreeMap<String, Module>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mention {
    Code,
    Use,
    Reexport,
}

#[derive(Default)]
pub struct Module {
    pub file: String,
    pub defined: BTreeSet<String>,
    /// The path behind each name that a `use` brings in. A `use` in a function counts for its whole module.
    pub aliases: BTreeMap<String, String>,
    pub globs: Vec<String>,
    pub mentions: BTreeSet<(String, Mention)>,
    /// The variables of the function being read, which hide items of the same name.
    variables: BTreeSet<String>,
}

pub fn load(read: Read) -> Modules {
    let mut modules = Modules::new();
    let mut pending = vec![("crate".to_owned(), parse(read, &["lib.rs".into()]))];
    while let Some((path, (file, items))) = pending.pop() {
        let mut module = Module { file, ..Module::default() };
        for item in items.into_iter().filter(|item| !is_for_tests(header(item).0)) {
            let Item::Mod(child) = item else {
                module.defined.extend(header(&item).1.map(ToString::to_string));
                module.visit_item(&item);
                continue;
            };
            let path = format!("{path}::{}", child.ident);
            let stem = path["crate::".len()..].replace("::", "/");
            pending.push(match child.content {
                Some((_, items)) => (path, (module.file.clone(), items)),
                None => (path, parse(read, &[format!("{stem}.rs"), format!("{stem}/mod.rs")])),
            });
        }
        modules.insert(path, module);
    }
    modules
}

fn parse(read: Read, candidates: &[String]) -> (String, Vec<Item>) {
    let found = candidates.iter().find_map(|file| Some((file, read(file)?)));
    let (file, text) = found.unwrap_or_else(|| panic!("src/ has no {}", candidates.join(" or ")));
    (file.clone(), syn::parse_file(&text).unwrap_or_else(|error| panic!("src/{file}: {error}")).items)
}

/// Gives an item's attributes and the name that it defines.
fn header(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(syn::ItemConst { attrs, ident, .. })
        | Item::Enum(syn::ItemEnum { attrs, ident, .. })
        | Item::Fn(syn::ItemFn { attrs, sig: syn::Signature { ident, .. }, .. })
        | Item::Mod(syn::ItemMod { attrs, ident, .. })
        | Item::Static(syn::ItemStatic { attrs, ident, .. })
        | Item::Struct(syn::ItemStruct { attrs, ident, .. })
        | Item::Trait(syn::ItemTrait { attrs, ident, .. })
        | Item::Type(syn::ItemType { attrs, ident, .. }) => (attrs, Some(ident)),
        Item::Macro(syn::ItemMacro { attrs, ident, .. }) => (attrs, ident.as_ref()),
        Item::Impl(syn::ItemImpl { attrs, .. }) | Item::Use(syn::ItemUse { attrs, .. }) => (attrs, None),
        _ => (&[], None),
    }
}

fn is_for_tests(attrs: &[Attribute]) -> bool {
    let mut conditions = attrs.iter().filter(|attr| attr.path().is_ident("cfg"));
    conditions.any(|cfg| cfg.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "test"))
}

impl Module {
    fn mention(&mut self, path: &str) {
        if !self.variables.contains(path) {
            self.mentions.insert((path.into(), Mention::Code));
        }
    }

    fn import(&mut self, prefix: &str, tree: &UseTree, how: Mention) {
        let (item, name) = match tree {
            UseTree::Path(path) => return self.import(&format!("{prefix}{}::", path.ident), &path.tree, how),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.import(prefix, tree, how)),
            UseTree::Glob(_) => ("self".into(), "*".into()),
            UseTree::Name(name) if name.ident == "self" => {
                ("self".into(), prefix.rsplit("::").nth(1).unwrap_or_default().into())
            }
            UseTree::Name(name) => (name.ident.to_string(), name.ident.to_string()),
            UseTree::Rename(rename) => (rename.ident.to_string(), rename.rename.to_string()),
        };
        let path = format!("{prefix}{item}");
        self.mentions.insert((path.clone(), how));
        match name.as_str() {
            "*" => self.globs.push(path),
            _ => _ = self.aliases.insert(name, path),
        }
    }

    /// Finds the paths among the arguments of a macro or an attribute, which need not be valid Rust.
    fn scan(&mut self, mut rest: Cursor) {
        let mut text = String::new();
        while let Some((token, next)) = rest.token_tree() {
            let token = token.to_string();
            if let Some((inside, ..)) = rest.any_group() {
                self.scan(inside);
                text += " ";
            } else if rest.punct().is_some() || (rest.ident().is_some() && text.ends_with("::")) {
                text += &token;
            } else if rest.ident().is_some() && text.ends_with('.') && !text.ends_with("..") {
                // A field or a method is no path.
                text += " ";
            } else if rest.ident().is_some() || (token.contains("::") && !token.contains(' ')) {
                // Serde takes a path as a string, as in `with = "crate::k8s::duration"`.
                text += &format!(" {token}");
            }
            rest = next;
        }
        let words = text.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
        words.for_each(|word| self.mention(word.trim_end_matches("::")));
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            _ if is_for_tests(header(item).0) => {}
            Item::Use(item) if matches!(item.vis, Visibility::Inherited) => self.import("", &item.tree, Mention::Use),
            Item::Use(item) => self.import("", &item.tree, Mention::Reexport),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mention(&path.segments.iter().map(|segment| segment.ident.to_string()).collect::<Vec<_>>().join("::"));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.scan(TokenBuffer::new2(call.tokens.clone()).begin());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.scan(TokenBuffer::new2(list.tokens.clone()).begin());
    }

    /// The path in `pub(in crate::a)` imports nothing.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_signature(&mut self, signature: &syn::Signature) {
        self.variables.clear();
        signature.asyncness.inspect(|_| self.mention("async"));
        visit::visit_signature(self, signature);
    }

    fn visit_expr(&mut self, expr: &syn::Expr) {
        if let syn::Expr::Async(_) | syn::Expr::Closure(syn::ExprClosure { asyncness: Some(_), .. }) = expr {
            self.mention("async");
        }
        visit::visit_expr(self, expr);
    }

    /// The value comes first, because `let plan = plan()` calls the function.
    fn visit_local(&mut self, local: &syn::Local) {
        local.init.iter().for_each(|init| self.visit_local_init(init));
        self.visit_pat(&local.pat);
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        match pattern.ident.to_string() {
            constant if constant.starts_with(char::is_uppercase) => self.mention(&constant),
            variable => _ = self.variables.insert(variable),
        }
        visit::visit_pat_ident(self, pattern);
    }
}
