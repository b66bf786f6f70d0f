//! Finds which field paths a template reads, and checks that every name in it exists.
//!
//! It reads the bytecode, because minijinja's `undeclared_variables` misses sliced values (`a.b[:3]`) and stops at
//! `a['b']`. A missed path would not be cached, and the template would see it as absent.

use std::collections::BTreeMap;

use minijinja::{
    Environment, Template, context,
    machinery::{Instruction, get_compiled_template},
};

use super::filters;
use crate::k8s::Paths;

/// A path is cut at this depth, and everything below the cut counts as read. No real field is this deep, and the
/// limit keeps recursion over paths shallow.
const MAX_PATH_DEPTH: usize = 16;

/// What a template reads of one variable.
#[derive(Debug, Default)]
pub struct Reads {
    pub paths: Paths,
    /// A cache must keep these paths. They are `paths` without those that every cached object has.
    pub kept: Paths,
}

/// Returns the paths that the template reads under each of `variables`, or an error for an unknown name.
pub fn of(engine: &Environment, template: &Template, variables: &[&str]) -> Result<BTreeMap<String, Reads>, String> {
    let instructions = &get_compiled_template(template).instructions;
    let code: Vec<&Instruction> = (0..).map_while(|index| instructions.get(index)).collect();
    let is_defined = |name: &str| {
        name == "loop"
            || engine.globals().any(|(global, _)| global == name)
            || code.iter().any(|instruction| matches!(instruction, Instruction::StoreLocal(local) if *local == name))
    };
    let is_a_test = |name: &str| {
        let answer = engine.compile_expression("name is test").and_then(|test| test.eval(context! { name }));
        answer.is_ok_and(|answer| answer.is_true())
    };
    let mut reads = BTreeMap::<String, Reads>::new();
    for (index, instruction) in code.iter().enumerate() {
        match **instruction {
            Instruction::Lookup(name) if variables.contains(&name) => {
                reads.entry(name.into()).or_default().paths.insert(path_at(&code[index + 1..]));
            }
            Instruction::Lookup(name) if !is_defined(name) => {
                return Err(format!("unknown name `{name}`; templates see {}", variables.join(", ")));
            }
            Instruction::CallFunction(name, _) if !is_defined(name) => {
                return Err(format!("unknown function `{name}`"));
            }
            Instruction::ApplyFilter(name, ..) if filters::metered(name).is_none() => {
                return Err(format!("unknown filter `{name}`"));
            }
            Instruction::PerformTest(name, ..) if !is_a_test(name) => {
                return Err(format!("unknown test `{name}`"));
            }
            Instruction::CallMethod(name, _) if !matches!(name, "cycle" | "changed") => {
                return Err(format!("unknown method `{name}`; values have filters instead, as in `value | lower`"));
            }
            Instruction::CallMethod("changed", None) => return Err("write `loop.changed(list)` without the `*`".into()),
            _ => {}
        }
    }
    reads.values_mut().for_each(|reads| reads.kept = reads.paths.clone().beyond_basics());
    Ok(reads)
}

/// Returns the path formed by the constant attribute lookups at the start of `code`.
fn path_at<'a>(mut code: &[&'a Instruction<'a>]) -> Vec<&'a str> {
    let mut path = Vec::new();
    while path.len() < MAX_PATH_DEPTH {
        let (step, rest) = match code {
            [Instruction::GetAttr(name), rest @ ..] => (Some(*name), rest),
            [Instruction::LoadConst(key), Instruction::GetItem, rest @ ..] => (key.as_str(), rest),
            _ => break,
        };
        let Some(step) = step else { break };
        path.push(step);
        code = rest;
    }
    path
}
