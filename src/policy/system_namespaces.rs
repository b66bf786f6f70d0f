//! The namespaces that policies leave alone by default, and for which the webhook is not called.

use std::sync::Arc;

use wildmatch::WildMatch;

#[derive(Clone, Debug, Default)]
pub struct SystemNamespaces {
    /// This is the namespace that Trimtab runs in.
    pub own: String,
    /// This is the name of Trimtab's Deployment in that namespace.
    pub own_deployment: String,
    names: Arc<[String]>,
    globs: Arc<[WildMatch]>,
}

impl SystemNamespaces {
    /// In the further patterns, `*` stands for any text.
    pub fn new<'a>(own: String, patterns: impl IntoIterator<Item = &'a String>) -> Self {
        let patterns =
            [&own, "kube-system", "kube-node-lease"].map(String::from).into_iter().chain(patterns.into_iter().cloned());
        let (globs, names): (Vec<_>, Vec<_>) = patterns.partition(|it| it.contains('*'));
        let globs = globs.iter().map(|it| WildMatch::new(it)).collect();
        Self { own, own_deployment: "trimtab".into(), names: names.into(), globs }
    }

    /// Returns Trimtab's namespace with those that every cluster has.
    pub fn around(own: &str) -> Self {
        Self::new(own.into(), [])
    }

    pub fn contains(&self, namespace: &str) -> bool {
        // A cluster-scoped object has an empty namespace, which `*` would match.
        !namespace.is_empty()
            && (self.names.iter().any(|name| name == namespace) || self.globs.iter().any(|it| it.matches(namespace)))
    }

    /// Lists those that are named in full.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn has_globs(&self) -> bool {
        !self.globs.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_a_whole_name() {
        let system = SystemNamespaces::new("own".into(), &["openshift", "openshift-*", "*-system"].map(String::from));
        for name in ["own", "kube-node-lease", "openshift", "openshift-dns", "flux-system"] {
            assert!(system.contains(name), "{name}");
        }
        for name in ["owner", "openshifty", "my-openshift-dns", "flux-system-2"] {
            assert!(!system.contains(name), "{name}");
        }
        assert!(!SystemNamespaces::new("own".into(), &["*".into()]).contains(""));
    }
}
