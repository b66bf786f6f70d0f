//! Checks a default by itself, as Kubernetes would in any Pod. What depends on the Pod is in `decide`.

use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

use crate::k8s::{
    Quantity, Selector, items, text,
    validation::{check_key, is_dns_label, is_dns_subdomain, is_label_value},
};

type Checked = Result<(), String>;

const FIELD_PATHS: [&str; 9] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];
const NANOS_PER_MILLI: i128 = 1_000_000;

/// `value` is the field's value, or one item of it if the field is merged as a list. It has the schema's shape.
pub fn check(field: &str, value: &Value) -> Checked {
    match field {
        "priorityClassName" | "runtimeClassName" | "dnsConfig.searches" => name(value),
        "nodeSelector" => label_value(value),
        "tolerations" => toleration(value),
        "topologySpreadConstraints" => {
            let is_hard = value["whenUnsatisfiable"] == "DoNotSchedule";
            ensure(value["minDomains"].is_null() || is_hard, "minDomains needs whenUnsatisfiable: DoNotSchedule")?;
            items(&value["matchLabelKeys"]).try_for_each(|key| check_key(text(key)))?;
            pod_term(value)
        }
        "imagePullSecrets" => name(&value["name"]),
        "dnsConfig.nameservers" => {
            let is_canonical =
                text(value).parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().to_string() == text(value));
            expect(is_canonical, value, "an IP address")
        }
        "dnsConfig.options" => ensure(value["name"] != "", "an option needs a name"),
        "securityContext.seccompProfile" | "securityContext.appArmorProfile" => {
            let profile = &value["localhostProfile"];
            ensure(
                profile.is_string() == (value["type"] == "Localhost"),
                "localhostProfile goes with the type Localhost",
            )?;
            present(profile, relative_path)
        }
        "securityContext.privileged" => ensure(*value == false, "a policy cannot make a container privileged"),
        "volumes" => volume(value),
        "resources" => resources(value),
        "env" => variable(value),
        "envFrom" => {
            let sources = [&value["configMapRef"], &value["secretRef"]];
            ensure(sources[0].is_null() != sources[1].is_null(), "give either configMapRef or secretRef")?;
            present(&value["prefix"], variable_name)?;
            sources.into_iter().try_for_each(|source| present(&source["name"], name))
        }
        "volumeMounts" => {
            absolute_path(&value["mountPath"])?;
            present(&value["subPath"], relative_path)
        }
        _ if field.starts_with("affinity.nodeAffinity") => {
            let terms = items(&value["nodeSelectorTerms"]).chain([&value["preference"]]);
            terms.flat_map(|term| items(&term["matchExpressions"])).try_for_each(node_requirement)
        }
        _ if field.starts_with("affinity.") => items(value).chain(value.get("podAffinityTerm")).try_for_each(pod_term),
        _ => Ok(()),
    }
}

/// Returns a quantity in thousandths, which is as finely as Kubernetes keeps a Pod's resources.
pub fn millis(quantity: &Value) -> Option<i128> {
    let nanos = match quantity {
        Value::Number(number) => Quantity::parse(&number.as_i64()?.to_string()),
        other => Quantity::parse(other.as_str()?),
    };
    Some(nanos?.nanos()?.checked_add(NANOS_PER_MILLI - 1)? / NANOS_PER_MILLI)
}

fn ensure(holds: bool, otherwise: &str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn expect(holds: bool, value: &Value, what: &str) -> Checked {
    if holds { Ok(()) } else { Err(format!("{:.100} is not {what}", value.to_string())) }
}

fn present(value: &Value, check: fn(&Value) -> Checked) -> Checked {
    if value.is_null() { Ok(()) } else { check(value) }
}

fn name(value: &Value) -> Checked {
    expect(is_dns_subdomain(text(value)), value, "a valid name")
}

fn label_value(value: &Value) -> Checked {
    expect(is_label_value(text(value)), value, "a valid label value")
}

fn quantity(value: &Value) -> Checked {
    let is_in_range = millis(value).is_some_and(|millis| (1..=i128::from(i64::MAX)).contains(&millis));
    expect(is_in_range, value, "a quantity above zero, such as 50m or 64Mi")
}

fn absolute_path(value: &Value) -> Checked {
    let is_valid = text(value).starts_with('/') && text(value).split('/').all(|step| step != "..");
    expect(is_valid, value, "an absolute path without `..`")
}

fn relative_path(value: &Value) -> Checked {
    let path = text(value);
    let is_valid =
        (1..4096).contains(&path.len()) && path.trim() == path && !path.starts_with('/') && !path.contains("..");
    expect(is_valid, value, "a relative path without `..`")
}

/// This is the rule for the keys of a ConfigMap or a Secret.
fn data_key(value: &Value) -> Checked {
    let key = text(value);
    let has_valid_characters = key.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    expect(
        (1..=253).contains(&key.len()) && has_valid_characters && key != "." && !key.starts_with(".."),
        value,
        "a valid key",
    )
}

fn variable_name(value: &Value) -> Checked {
    expect(
        data_key(value).is_ok() && !text(value).starts_with(|c: char| c.is_ascii_digit()),
        value,
        "a valid name for a variable",
    )
}

fn toleration(value: &Value) -> Checked {
    let exists = value["operator"] == "Exists";
    match text(&value["key"]) {
        "" => ensure(exists, "a toleration needs a key, or the operator Exists")?,
        key => check_key(key)?,
    }
    ensure(!exists || text(&value["value"]).is_empty(), "the operator Exists takes no value")?;
    ensure(
        value["tolerationSeconds"].is_null() || value["effect"] == "NoExecute",
        "tolerationSeconds needs the effect NoExecute",
    )?;
    label_value(&value["value"])
}

fn pod_term(term: &Value) -> Checked {
    check_key(text(&term["topologyKey"]))?;
    let selector = Option::<Selector>::deserialize(&term["labelSelector"]).map_err(|error| error.to_string())?;
    selector.iter().try_for_each(Selector::check)
}

fn node_requirement(requirement: &Value) -> Checked {
    check_key(text(&requirement["key"]))?;
    let values = Vec::from_iter(items(&requirement["values"]));
    match text(&requirement["operator"]) {
        "In" | "NotIn" => ensure(!values.is_empty(), "In and NotIn need values")?,
        "Gt" | "Lt" => {
            ensure(matches!(values[..], [one] if text(one).parse::<i64>().is_ok()), "Gt and Lt need one number")?
        }
        _ => ensure(values.is_empty(), "Exists and DoesNotExist take no values")?,
    }
    values.into_iter().try_for_each(label_value)
}

fn volume(value: &Value) -> Checked {
    expect(is_dns_label(text(&value["name"])), &value["name"], "a valid name for a volume")?;
    ensure(value.as_object().is_some_and(|it| it.len() == 2), "give one of emptyDir, configMap, secret and hostPath")?;
    present(&value["emptyDir"]["sizeLimit"], quantity)?;
    present(&value["hostPath"]["path"], absolute_path)?;
    present(&value["configMap"]["name"], name)?;
    present(&value["secret"]["secretName"], name)?;
    let mut files = items(&value["configMap"]["items"]).chain(items(&value["secret"]["items"]));
    files.try_for_each(|file| data_key(&file["key"]).and(relative_path(&file["path"])))
}

/// The value has the request and the limit for one resource.
fn resources(value: &Value) -> Checked {
    let (request, limit) = (&value["requests"], &value["limits"]);
    ensure(!request.is_null(), "a limit needs a request beside it, or Kubernetes would request the whole limit")?;
    quantity(request).and(present(limit, quantity))?;
    ensure(limit.is_null() || millis(request) <= millis(limit), "the request is above the limit")
}

fn variable(value: &Value) -> Checked {
    let source = &value["valueFrom"];
    variable_name(&value["name"])?;
    ensure(value["value"].is_null() || source.is_null(), "give either value or valueFrom")?;
    for reference in [&source["configMapKeyRef"], &source["secretKeyRef"]] {
        present(&reference["name"], name).and(present(&reference["key"], data_key))?;
    }
    present(&source["fieldRef"]["fieldPath"], |path| {
        let key = ["metadata.labels['", "metadata.annotations['"]
            .iter()
            .find_map(|it| text(path).strip_prefix(it)?.strip_suffix("']"));
        key.map_or_else(
            || expect(FIELD_PATHS.contains(&text(path)), path, "a field that a variable can have"),
            check_key,
        )
    })?;
    let (resource, divisor) = (text(&source["resourceFieldRef"]["resource"]), &source["resourceFieldRef"]["divisor"]);
    let divisors: &[&str] =
        if resource.ends_with("cpu") { &["1", "1m"] } else { &["1", "1k", "1M", "1G", "1Ki", "1Mi", "1Gi"] };
    expect(
        divisor.is_null() || *divisor == 1 || divisors.contains(&text(divisor)),
        divisor,
        "a divisor for that resource",
    )
}
