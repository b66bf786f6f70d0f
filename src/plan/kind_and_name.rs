//! Parses the KIND/NAME argument, which names one object as kubectl does, such as `deployment/web`.

use std::{fmt, str::FromStr};

use kube::api::ApiResource;

use crate::k8s::built_in;

#[derive(Clone, Debug)]
pub struct KindAndName {
    /// A kind, a plural or a short name, in lowercase.
    pub kind: String,
    group: Option<String>,
    pub name: String,
}

impl KindAndName {
    /// Whether the argument names this kind. Its group may start with a version, as in `deployments.v1.apps`.
    pub fn is_of(&self, api: &ApiResource) -> bool {
        let is_short = built_in(&self.kind).is_some_and(|(kind, _)| kind == api.kind);
        let is_group = |group: &String| *group == api.group || *group == format!("{}.{}", api.version, api.group);
        (is_short || self.kind == api.plural || self.kind.eq_ignore_ascii_case(&api.kind))
            && self.group.as_ref().is_none_or(is_group)
    }
}

impl FromStr for KindAndName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('/').filter(|(kind, name)| !kind.is_empty() && !name.is_empty());
        let (kind, name) = parts.ok_or("write KIND/NAME, such as deployment/web")?;
        let kind = kind.to_ascii_lowercase();
        let (kind, group) = kind.split_once('.').map_or((&*kind, None), |(kind, group)| (kind, Some(group.into())));
        Ok(Self { kind: kind.into(), group, name: name.into() })
    }
}

impl fmt::Display for KindAndName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}
