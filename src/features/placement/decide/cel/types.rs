//! Finds comparisons of a number with a string before they are evaluated.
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
    match &call.args[..] {
        [left, right] if COMPARISONS.contains(&call.func_name.as_str()) => {
            match type_of(&left.expr).zip(type_of(&right.expr)).filter(|(left, right)| left != right) {
                Some((left, right)) => Err(format!("type error: a {left} is compared with a {right}")),
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}

/// Returns the type of an expression whose form alone shows it.
fn type_of(expression: &Expr) -> Option<&'static str> {
    match expression {
        Expr::Literal(LiteralValue::Int(_) | LiteralValue::UInt(_) | LiteralValue::Double(_)) => Some("number"),
        Expr::Literal(LiteralValue::String(_)) => Some("string"),
        Expr::Literal(LiteralValue::Boolean(_)) => Some("boolean"),
        Expr::Call(call) => match call.func_name.as_str() {
            "int" | "uint" | "double" | "size" | "major" | "minor" | "patch" | "asInteger" => Some("number"),
            "string" => Some("string"),
            _ => None,
        },
        _ => None,
    }
}
