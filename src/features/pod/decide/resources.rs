//! Adds a container's request and limit for one resource, as far as the namespace's LimitRanges allow.

use serde_json::{Value, json};

use super::{
    super::validation::millis,
    draft::{Container, Draft, Skip},
};
use crate::k8s::text;

/// LimitRanger says in this annotation what it has filled in.
const LIMIT_RANGER: &str = "kubernetes.io/limit-ranger";
const KINDS: [&str; 2] = ["requests", "limits"];

/// A request and a limit, in thousandths.
#[derive(Clone, Copy, Default, PartialEq)]
struct Amounts {
    request: Option<i128>,
    limit: Option<i128>,
}

impl Amounts {
    fn or(self, other: Self) -> Self {
        Self { request: self.request.or(other.request), limit: self.limit.or(other.limit) }
    }
}

impl Draft<'_, '_> {
    /// Returns what has been set of `wanted`, which has `requests` and may have `limits`.
    pub fn add_resources(&mut self, container: Container, resource: &str, wanted: &Value) -> Result<Value, Skip> {
        let is_set_for_all =
            KINDS.iter().any(|kind| self.spec["resources"][kind].as_object().is_some_and(|it| !it.is_empty()));
        Skip::needless_if(is_set_for_all && resource != "ephemeral-storage")?;
        let before = self.amounts(container, resource);
        let missing = Amounts {
            request: millis(&wanted["requests"]).filter(|_| before.request.is_none()),
            limit: millis(&wanted["limits"]).filter(|_| before.limit.is_none()),
        };
        if missing == Amounts::default() {
            return Err(if self.is_from_a_limit_range(container, resource) {
                Skip::FilledBy("a LimitRange".into())
            } else {
                Skip::Needless
            });
        }
        Skip::left_out_if(self.limits.is_none(), "the namespace's LimitRanges are not known")?;
        // A Pod that requests something gets this toleration from the same admission plugin that has the whitelist.
        self.check_toleration(
            &json!({"key": "node.kubernetes.io/memory-pressure", "operator": "Exists", "effect": "NoSchedule"}),
        )?;

        let check = |added| self.check_amounts(container, resource, before.or(added));
        let only_request = Amounts { limit: None, ..missing };
        let added = match check(missing) {
            Ok(()) => missing,
            // A request can be of use without its limit, which then gets another try by itself.
            Err(_) if missing.request.is_some() && check(only_request).is_ok() => only_request,
            Err(why) => return Err(Skip::LeftOut(why)),
        };
        let mut set = json!({});
        for (kind, _) in KINDS.into_iter().zip([added.request, added.limit]).filter(|(_, amount)| amount.is_some()) {
            self.set(Some(container), &["resources", kind, resource], wanted[kind].clone());
            set[kind] = wanted[kind].clone();
        }
        self.has_more_to_try |= added != missing;
        Ok(set)
    }

    /// Returns what the container has, or is about to get from the API server. LimitRanger has yet to see a container
    /// that another webhook has just added.
    fn amounts(&self, container: Container, resource: &str) -> Amounts {
        let [request, limit] = KINDS.map(|kind| millis(&self.container(container)["resources"][kind][resource]));
        let default = |fields: &[&str]| {
            self.limits_for("Container")
                .find_map(|limits| fields.iter().find_map(|field| millis(&limits[field][resource])))
        };
        Amounts {
            request: request.or(limit).or_else(|| default(&["defaultRequest", "default", "max", "min"])),
            limit: limit.or_else(|| default(&["default", "max"])),
        }
    }

    fn is_from_a_limit_range(&self, container: Container, resource: &str) -> bool {
        let own = self.container(container);
        let place = format!(" container {}", text(&own["name"]));
        let mut noted = self.annotations.get(LIMIT_RANGER).into_iter().flat_map(|note| note.split("; "));
        KINDS.iter().all(|kind| own["resources"][kind][resource].is_null())
            || noted.any(|it| it.strip_suffix(&place).is_some_and(|what| what.contains(resource)))
    }

    fn limits_for(&self, type_: &'static str) -> impl Iterator<Item = &Value> {
        self.limits.iter().flatten().filter(move |limits| limits["type"] == type_)
    }

    /// Checks the Pod as it would be with these amounts in this container.
    fn check_amounts(&self, container: Container, resource: &str, amounts: Amounts) -> Result<(), String> {
        if matches!(amounts, Amounts { request: Some(request), limit: Some(limit) } if request > limit) {
            return Err("the request would be above the limit".into());
        }
        let violation = |amounts: Amounts| {
            let of_pod =
                self.limits_for("Pod").find_map(|it| violated(it, resource, self.totals(resource, container, amounts)));
            self.limits_for("Container").find_map(|limits| violated(limits, resource, amounts)).or(of_pod)
        };
        // If the Pod is refused as it is, the defaults may be what it lacks.
        match violation(amounts).filter(|_| violation(self.amounts(container, resource)).is_none()) {
            Some(bound) => Err(format!("a LimitRange's {bound} would refuse it")),
            None => Ok(()),
        }
    }

    /// Adds up the Pod's amounts as Kubernetes does, with `amounts` in place of those of the `changed` container.
    fn totals(&self, resource: &str, changed: Container, amounts: Amounts) -> Amounts {
        let sum = |a: Option<i128>, b: Option<i128>| a.into_iter().chain(b).reduce(i128::saturating_add);
        let total = |part: fn(Amounts) -> Option<i128>| {
            let (mut running, mut peak) = (None, None);
            for container in self.containers() {
                let own = part(if container == changed { amounts } else { self.amounts(container, resource) });
                peak = peak.max(sum(running, own));
                running = if self.keeps_running(container) { sum(running, own) } else { running };
            }
            peak
        };
        Amounts { request: total(|it| it.request), limit: total(|it| it.limit) }
    }
}

/// Returns the field of a LimitRange's entry that refuses these amounts, if one does.
fn violated(limits: &Value, resource: &str, Amounts { request, limit }: Amounts) -> Option<&'static str> {
    let refuses = |field: &&str| {
        millis(&limits[field][resource]).is_some_and(|bound| match (*field, request, limit) {
            ("min", ..) => request < Some(bound) || limit.is_some_and(|limit| limit < bound),
            ("max", ..) => limit.is_none_or(|limit| limit > bound) || request > Some(bound),
            // LimitRanger works this out in floats, which matters right at the bound.
            (_, Some(request @ 1..), Some(limit @ 1..)) => limit as f64 / request as f64 * 1000.0 > bound as f64,
            _ => true,
        })
    };
    ["min", "max", "maxLimitRequestRatio"].into_iter().find(refuses)
}
