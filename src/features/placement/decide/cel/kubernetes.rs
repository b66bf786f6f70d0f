//! Implements Kubernetes' CEL functions for semantic versions and quantities.

use std::{cmp::Ordering, sync::Arc};

use cel::{
    DeclarationError, Env, ExecutionError, Value,
    common::{
        functions::Function,
        types::{BOOL_TYPE, CelBool, CelInt, DYN_TYPE, Kind, STRING_TYPE},
        value::CowVal,
    },
    objects::Opaque,
};
use semver::{BuildMetadata, Version};

use super::value::{CallResult, failure, text, wrong_type};
use crate::k8s::Quantity;

const BILLION: i128 = 1_000_000_000;
/// The meter charges one unit for a version of any length, so that length must be limited.
const MAX_VERSION_BYTES: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
enum KubernetesValue {
    Version(Version),
    Nanos(i128),
}

impl Opaque for KubernetesValue {
    fn runtime_type_name(&self) -> &str {
        match self {
            Self::Version(_) => "kubernetes.Semver",
            Self::Nanos(_) => "kubernetes.Quantity",
        }
    }
}

pub fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    let of_versions: [(_, Function); 2] = [
        ("semver", |args| opaque(parse_version(&args))),
        ("isSemver", |args| plain(Some(parse_version(&args).is_some()))),
    ];
    for (name, function) in of_versions {
        env.add_overload(name, name, vec![STRING_TYPE], function)?;
        env.add_overload(name, &format!("{name}.normalized"), vec![STRING_TYPE, BOOL_TYPE], function)?;
    }
    env.add_overload("quantity", "quantity", vec![STRING_TYPE], |args| opaque(parse_quantity(&args)))?;
    env.add_overload("isQuantity", "isQuantity", vec![STRING_TYPE], |args| {
        plain(Some(parse_quantity(&args).is_some()))
    })?;
    let methods: [(_, _, Function); 12] = [
        ("major", 0, |args| plain(version(&args).and_then(|it| i64::try_from(it.major).ok()))),
        ("minor", 0, |args| plain(version(&args).and_then(|it| i64::try_from(it.minor).ok()))),
        ("patch", 0, |args| plain(version(&args).and_then(|it| i64::try_from(it.patch).ok()))),
        ("sign", 0, |args| plain(nanos(args.first()).map(|it| it.signum() as i64))),
        ("isInteger", 0, |args| plain(nanos(args.first()).map(|it| integer(it).is_some()))),
        ("asInteger", 0, |args| plain(nanos(args.first()).and_then(integer))),
        ("asApproximateFloat", 0, |args| plain(nanos(args.first()).map(|it| it as f64 / BILLION as f64))),
        ("add", 1, |args| opaque(combine(&args, i128::checked_add)?)),
        ("sub", 1, |args| opaque(combine(&args, i128::checked_sub)?)),
        ("compareTo", 1, |args| plain(Some(compare(&args)? as i64))),
        ("isLessThan", 1, |args| plain(Some(compare(&args)?.is_lt()))),
        ("isGreaterThan", 1, |args| plain(Some(compare(&args)?.is_gt()))),
    ];
    methods.into_iter().try_for_each(|(name, arguments, function)| {
        env.add_member_overload(name, name, DYN_TYPE, (0..arguments).map(|_| DYN_TYPE).collect(), function)
    })
}

/// Parses the arguments of `semver`. If the second is true, this first removes a `v` and leading zeros, and fills
/// in a missing minor or patch number.
fn parse_version(args: &[CowVal]) -> Option<KubernetesValue> {
    let mut text = text(args.first()).ok().filter(|text| text.len() <= MAX_VERSION_BYTES)?.to_owned();
    if args.get(1).and_then(|flag| flag.downcast_ref::<CelBool>()).is_some_and(|flag| *flag.inner()) {
        let bare = text.strip_prefix('v').unwrap_or(&text);
        let (numbers, suffix) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let numbers: Vec<u64> = numbers.split('.').map(|number| number.parse().ok()).collect::<Option<_>>()?;
        text = match (&numbers[..], suffix) {
            ([major], "") => format!("{major}.0.0"),
            ([major, minor], "") => format!("{major}.{minor}.0"),
            ([major, minor, patch], _) => format!("{major}.{minor}.{patch}{suffix}"),
            _ => return None,
        };
    }
    // Build metadata, which follows a `+`, must not affect comparisons.
    Some(KubernetesValue::Version(Version { build: BuildMetadata::EMPTY, ..Version::parse(&text).ok()? }))
}

fn parse_quantity(args: &[CowVal]) -> Option<KubernetesValue> {
    Quantity::parse(text(args.first()).ok()?)?.nanos().map(KubernetesValue::Nanos)
}

fn kubernetes_value(value: Option<&CowVal>) -> Option<KubernetesValue> {
    match Value::try_from(&**value.filter(|value| value.get_type().kind() == Kind::Opaque)?) {
        Ok(Value::Opaque(opaque)) => opaque.downcast_ref().cloned(),
        _ => None,
    }
}

fn version(args: &[CowVal]) -> Option<Version> {
    if let KubernetesValue::Version(version) = kubernetes_value(args.first())? { Some(version) } else { None }
}

fn nanos(value: Option<&CowVal>) -> Option<i128> {
    if let KubernetesValue::Nanos(nanos) = kubernetes_value(value)? { Some(nanos) } else { None }
}

fn integer(nanos: i128) -> Option<i64> {
    i64::try_from(nanos / BILLION).ok().filter(|_| nanos % BILLION == 0)
}

fn combine(
    args: &[CowVal],
    operation: fn(i128, i128) -> Option<i128>,
) -> Result<Option<KubernetesValue>, ExecutionError> {
    let whole =
        args.get(1).and_then(|it| it.downcast_ref::<CelInt>()).map(|whole| i128::from(*whole.inner()) * BILLION);
    let operands = nanos(args.first()).zip(whole.or_else(|| nanos(args.get(1))));
    let (left, right) = operands.ok_or_else(|| wrong_type("a quantity, and a quantity or an integer"))?;
    Ok(operation(left, right).map(KubernetesValue::Nanos))
}

fn compare(args: &[CowVal]) -> Result<Ordering, ExecutionError> {
    match (kubernetes_value(args.first()), kubernetes_value(args.get(1))) {
        (Some(KubernetesValue::Version(a)), Some(KubernetesValue::Version(b))) => Ok(a.cmp(&b)),
        (Some(KubernetesValue::Nanos(a)), Some(KubernetesValue::Nanos(b))) => Ok(a.cmp(&b)),
        _ => Err(wrong_type("two quantities or two versions")),
    }
}

fn opaque<'b, 'v>(value: Option<KubernetesValue>) -> CallResult<'b, 'v> {
    plain(value.map(|value| Value::Opaque(Arc::new(value))))
}

fn plain<'b, 'v>(value: Option<impl Into<Value>>) -> CallResult<'b, 'v> {
    Ok(CowVal::Owned(value.ok_or_else(|| failure("unsuitable operands"))?.into().try_into()?))
}
