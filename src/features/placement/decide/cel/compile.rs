//! Parses a CEL expression, checks its names, and inserts the calls to the cost [`meter`].
//!
//! The `cel` crate has no cost limit of its own. It would also find a misspelt name only at run time, where an
//! error means that no cluster matches, which would empty the Placement.

use std::{mem::take, panic::catch_unwind};

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue},
    parser::PrattParser,
};

use super::{library, meter, types};

/// The stack size that a thread needs to compile and evaluate the deepest allowed expression in a debug build.
pub const STACK_BYTES: usize = 8 * 1024 * 1024;

const MAX_SOURCE_BYTES: usize = 4096;
/// The limit on the depth of the syntax tree after macros are expanded. Each macro takes up to four levels.
const MAX_DEPTH: u16 = 64;

pub struct Expression {
    pub(super) tree: IdedExpr,
    pub(super) nodes: u64,
    pub source: String,
    pub reads_scores: bool,
    pub parses_json: bool,
}

impl Expression {
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("an expression may have at most {MAX_SOURCE_BYTES} bytes"));
        }
        let parser = || PrattParser::new().enable_optional_syntax(true).max_recursion_depth(MAX_DEPTH);
        let parsed = catch_unwind(|| parser().parse(source)).map_err(|_| "cannot parse the expression")?;
        let mut tree = parsed.map_err(|errors| errors.to_string())?;
        let mut compiler = Compiler::default();
        compiler.visit(&mut tree, 0)?;
        let Compiler { nodes, reads_scores, parses_json, .. } = compiler;
        Ok(Self { tree, nodes, source: source.into(), reads_scores, parses_json })
    }
}

#[derive(Default)]
struct Compiler {
    /// The variables of the enclosing macros.
    scope: Vec<String>,
    nodes: u64,
    reads_scores: bool,
    parses_json: bool,
}

/// Whether a node belongs to the code that a macro generates to accumulate its result. Such nodes are not metered,
/// because the `cel` crate builds a list in linear time only if it recognises their shape.
type IsAccumulator = bool;

impl Compiler {
    fn visit(&mut self, node: &mut IdedExpr, depth: u16) -> Result<IsAccumulator, String> {
        if depth > MAX_DEPTH {
            return Err(format!("an expression may nest at most {MAX_DEPTH} deep"));
        }
        self.nodes += 1;
        let depth = depth + 1;
        let is_borrowed = self.is_within_cluster(node);
        match &mut node.expr {
            Expr::Ident(name) if name.starts_with('@') => return Ok(true),
            Expr::Ident(name) if name == library::VARIABLE || self.scope.contains(name) || library::is_type(name) => {}
            Expr::Ident(name) => return Err(format!("undeclared reference to '{name}'")),
            Expr::Literal(LiteralValue::String(_) | LiteralValue::Bytes(_)) => {}
            Expr::Literal(_) => return Ok(false),
            // The path is followed without copying, so only the value at its end is charged for.
            Expr::Select(_) if is_borrowed => {}
            Expr::Select(select) => drop(self.visit(&mut select.operand, depth)?),
            Expr::List(list) => {
                list.elements.iter_mut().try_for_each(|element| self.visit(element, depth).map(drop))?;
                return Ok(false);
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else { return Err("not a map entry".into()) };
                    self.visit(&mut entry.key, depth)?;
                    self.visit(&mut entry.value, depth)?;
                }
            }
            Expr::Call(call) => {
                if self.visit_call(call, depth)? {
                    return Ok(true);
                }
            }
            Expr::Comprehension(fold) => self.visit_comprehension(fold, depth)?,
            Expr::Struct(message) => return Err(format!("undeclared reference to '{}'", message.type_name)),
            Expr::Unspecified => return Err("the expression is incomplete".into()),
        }
        *node = call(meter::WEIGH, vec![take(node)]);
        Ok(false)
    }

    /// Whether the node is a path of plain fields from `managedCluster`, which is evaluated without copying.
    fn is_within_cluster(&self, mut node: &IdedExpr) -> bool {
        for _ in 0..MAX_DEPTH {
            match &node.expr {
                Expr::Select(select) => node = &select.operand,
                Expr::Ident(name) => return name == library::VARIABLE && !self.scope.contains(name),
                _ => break,
            }
        }
        false
    }

    fn visit_call(&mut self, call: &mut CallExpr, depth: u16) -> Result<IsAccumulator, String> {
        if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr) {
            let qualified = format!("{namespace}.{}", call.func_name);
            if library::is_declared(&qualified, false, call.args.len()) {
                (call.func_name, call.target) = (qualified, None);
            }
        }
        let name = call.func_name.as_str();
        let is_operator = name.contains(|c: char| !c.is_alphanumeric() && c != '_' && c != '.');
        if !is_operator && !library::is_declared(name, call.target.is_some(), call.args.len()) {
            return Err(format!("undeclared reference to '{name}' with these arguments"));
        }
        if let ("matches", Some(Expr::Literal(LiteralValue::String(pattern)))) =
            (name, call.args.last().map(|it| &it.expr))
        {
            library::regex(pattern.inner())?;
        }
        types::check_comparison(call)?;
        self.reads_scores |= name == "scores";
        self.parses_json |= name == "parseJSON";
        let mut is_accumulator = false;
        for operand in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
            is_accumulator |= self.visit(operand, depth)?;
        }
        if meter::MULTIPLYING.contains(&call.func_name.as_str()) {
            let method = literal(LiteralValue::String(take(&mut call.func_name).into()));
            call.func_name = meter::MULTIPLY.into();
            call.args.splice(..0, [method].into_iter().chain(call.target.take().map(|target| *target)));
        }
        Ok(is_accumulator)
    }

    fn visit_comprehension(&mut self, fold: &mut ComprehensionExpr, depth: u16) -> Result<(), String> {
        self.visit(&mut fold.iter_range, depth)?;
        self.visit(&mut fold.accu_init, depth)?;
        let (outer, nodes) = (self.scope.len(), self.nodes);
        self.scope.extend([fold.iter_var.clone(), fold.accu_var.clone()]);
        for part in [&mut fold.loop_cond, &mut fold.loop_step, &mut fold.result] {
            self.visit(part, depth)?;
        }
        self.scope.truncate(outer);
        let body = literal(LiteralValue::UInt((self.nodes - nodes).into()));
        fold.iter_range = call(meter::REPEAT, vec![take(&mut fold.iter_range), body]);
        Ok(())
    }
}

fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: function.into(), target: None, args }) }
}

fn literal(value: LiteralValue) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Literal(value) }
}
