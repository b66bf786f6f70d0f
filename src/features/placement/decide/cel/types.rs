//! Finds comparisons of values of different types before they are evaluated.
//!
//! The `cel` crate has no type checker. At run time, such an `==` is simply false, which would empty the Placement.

use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};

const COMPARISONS: [&str; 6] = [
    operators::EQUALS,
    operators::NOT_EQUALS,
    operators::LESS,
    operators::LESS_EQUALS,
    operators::GREATER,
    operators::GREATER_EQUALS,
];

pub fn check_comparison(call: &CallExpr) -> Result<(), String> {
    let (left, others) = match &call.args[..] {
        [left, right] if COMPARISONS.contains(&call.func_name.as_str()) => (left, std::slice::from_ref(right)),
        [left, right]
            if call.func_name == operators::IN
                && let Expr::List(list) = &right.expr =>
        {
            (left, &list.elements[..])
        }
        _ => return Ok(()),
    };
    let mut pairs = others.iter().filter_map(|right| type_of(&left.expr).zip(type_of(&right.expr)));
    let mismatch = pairs.find(|(left, right)| left != right);
    mismatch.map_or(Ok(()), |(left, right)| Err(format!("type error: a {left} is compared with a {right}")))
}

/// Returns the type of an expression whose form alone shows it.
fn type_of(expression: &Expr) -> Option<&'static str> {
    match expression {
        Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_)) => Some("number"),
        Expr::Literal(LiteralValue::String(_)) => Some("string"),
        Expr::Literal(LiteralValue::Boolean(_)) => Some("boolean"),
        Expr::Select(select) if !select.test && holds_strings(&select.operand.expr) => Some("string"),
        Expr::Call(call) => match call.func_name.as_str() {
            "int" | "uint" | "double" | "size" | "major" | "minor" | "patch" | "asInteger" => Some("number"),
            "string" => Some("string"),
            "semver" => Some("version"),
            "quantity" => Some("quantity"),
            operators::INDEX if call.args.first().is_some_and(|map| holds_strings(&map.expr)) => Some("string"),
            _ => None,
        },
        _ => None,
    }
}

/// Whether the expression is the cluster's labels or its annotations.
fn holds_strings(expression: &Expr) -> bool {
    let Expr::Select(map) = expression else { return false };
    let Expr::Select(metadata) = &map.operand.expr else { return false };
    let is_the_cluster = matches!(&metadata.operand.expr, Expr::Ident(name) if name == "managedCluster");
    is_the_cluster && metadata.field == "metadata" && ["labels", "annotations"].contains(&&*map.field)
}
