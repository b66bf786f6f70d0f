//! Walks a Go template's syntax tree, and writes a minijinja template that gives the same result.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gotmpl::parse::{BranchNode, Expr, Node, Number, Parser, PipeNode, SmolStr};

use super::{
    expression::{GoType, JinjaExpr, Precedence},
    functions,
};

/// The length limit for a translated expression. Some functions repeat their argument, so the length can double
/// with each call, and a longer template would not compile anyway.
const MAX_CODE_BYTES: usize = 4096;
/// This is appended to the source to check that all of it was parsed. The parser accepts a missing `end`, and stops
/// silently at an extra one.
const SENTINEL: char = '\0';

/// A translated template. Its result is trimmed, because Topomatik trims results and templates may rely on that.
#[derive(Debug)]
pub enum Translation {
    Literal(String),
    Template(String),
}

pub fn translate(source: &str) -> Result<Translation> {
    let source = format!("{}{SENTINEL}", source.trim());
    let (mut tree, definitions) = Parser::new(&source, "{{", "}}")
        .and_then(Parser::parse)
        .map_err(|error| anyhow!("it is not a Go template: {}", error.to_string().replace(char::is_control, " ")))?;
    ensure!(definitions.is_empty(), "`define` and `block` have no equivalent");
    match tree.nodes.last_mut() {
        Some(Node::Text(last)) if last.text.ends_with(SENTINEL) => {
            last.text = last.text.trim_end_matches(SENTINEL).into();
        }
        _ => bail!("it is not a Go template: an `end` is missing, or there is one too many"),
    }
    let texts = tree.nodes.iter().map(|node| if let Node::Text(node) = node { Some(&*node.text) } else { None });
    if let Some(text) = texts.collect::<Option<String>>() {
        return Ok(Translation::Literal(text.trim().into()));
    }
    let mut translator = Translator::default();
    translator.nodes(&tree.nodes, Scope::root())?;
    let Translator { code, may_be_padded, .. } = translator;
    Ok(Translation::Template(if may_be_padded { format!("{{% filter trim %}}{code}{{% endfilter %}}") } else { code }))
}

/// What the dot and the variables stand for. Each block of a template has its own.
#[derive(Clone)]
struct Scope {
    dot: JinjaExpr,
    variables: BTreeMap<SmolStr, JinjaExpr>,
}

#[derive(Default)]
struct Translator {
    code: String,
    may_be_padded: bool,
    /// Every variable gets a number, because minijinja's blocks do not end a variable where Go's do.
    variables: usize,
}

impl Translator {
    fn nodes(&mut self, nodes: &[Node], mut scope: Scope) -> Result<()> {
        for node in nodes {
            match node {
                Node::Text(node) => self.text(&node.text),
                Node::List(list) => self.nodes(&list.nodes, scope.clone())?,
                Node::Action(action) if action.pipe.decl.is_empty() => {
                    self.code += &format!("{{{{ {} }}}}", scalar(scope.pipeline(&action.pipe)?)?.code);
                }
                Node::Action(action) => {
                    let value = scope.pipeline(&action.pipe)?;
                    ensure!(
                        !matches!(value.kind, GoType::Root | GoType::Source),
                        "a variable that holds a map is not translated"
                    );
                    let variable = self.set(&value.required());
                    scope.declare(&action.pipe, [variable])?;
                }
                Node::If(_) | Node::With(_) => {
                    self.branch("if", node, scope.clone())?;
                    self.code += "{% endif %}";
                }
                Node::Range(branch) => self.range(branch, scope.clone())?,
                Node::Break(_) | Node::Continue(_) => bail!("`break` and `continue` have no equivalent"),
                Node::Template(_) | Node::Define(_) => bail!("`template` has no equivalent"),
            }
        }
        Ok(())
    }

    fn variable(&mut self, name: &str, kind: GoType) -> JinjaExpr {
        self.variables += 1;
        JinjaExpr::new(kind, Precedence::Atom, format!("{name}{}", self.variables))
    }

    fn set(&mut self, value: &JinjaExpr) -> JinjaExpr {
        let variable = self.variable("value", value.kind);
        self.code += &format!("{{% set {} = {} %}}", variable.code, value.code);
        variable
    }

    fn text(&mut self, text: &str) {
        self.may_be_padded |= text.trim() != text;
        if text.contains(['{', '\r']) {
            self.code += &format!("{{{{ {} }}}}", JinjaExpr::text(text).code);
        } else {
            self.code += text;
        }
    }

    /// Translates `if` and `with`, which differ only in what the dot is in their body.
    fn branch(&mut self, keyword: &str, node: &Node, mut scope: Scope) -> Result<()> {
        let (Node::If(branch) | Node::With(branch)) = node else { bail!("it is not a branch") };
        let condition = scope.pipeline(&branch.pipe)?;
        self.code += &format!("{{% {keyword} {} %}}", condition.code);
        scope.declare(&branch.pipe, [condition.clone()])?;
        let dot = if matches!(node, Node::With(_)) { condition } else { scope.dot.clone() };
        self.nodes(&branch.body.nodes, Scope { dot, ..scope.clone() })?;
        match branch.else_body.as_ref().map(|body| &body.nodes[..]) {
            None => Ok(()),
            Some([next @ (Node::If(_) | Node::With(_))]) => self.branch("elif", next, scope),
            Some(nodes) => {
                self.code += "{% else %}";
                self.nodes(nodes, scope)
            }
        }
    }

    fn range(&mut self, branch: &BranchNode, outer: Scope) -> Result<()> {
        let (all, item) = (outer.pipeline(&branch.pipe)?, self.variable("item", GoType::Text));
        let has_key = branch.pipe.decl.len() == 2;
        let key = if all.kind == GoType::List {
            self.code += &format!("{{% for {} in {} %}}", item.code, all.code_at(Precedence::Filter));
            has_key.then(|| self.set(&JinjaExpr::new(GoType::Index, Precedence::Atom, "loop.index0".into())))
        } else {
            // The other sources have more facts here than in Topomatik.
            ensure!(all.code == "facts.files", "`range` is translated only over a list or over `.files`");
            let key = self.variable("key", GoType::Text);
            self.code +=
                &format!("{{% for {}, {} in facts.files | dictsort(case_sensitive=true) %}}", key.code, item.code);
            has_key.then_some(key)
        };
        let mut inner = Scope { dot: item.clone(), ..outer.clone() };
        inner.declare(&branch.pipe, key.into_iter().chain([item]))?;
        self.nodes(&branch.body.nodes, inner)?;
        if let Some(body) = &branch.else_body {
            self.code += "{% else %}";
            self.nodes(&body.nodes, outer)?;
        }
        self.code += "{% endfor %}";
        Ok(())
    }
}

fn scalar(expr: JinjaExpr) -> Result<JinjaExpr> {
    let is_scalar =
        matches!(expr.kind, GoType::Text | GoType::Bool | GoType::TextOrBool | GoType::Number | GoType::Index);
    ensure!(is_scalar, "`{}` is a map or a list, which Go treats in its own way", expr.code);
    Ok(expr)
}

impl Scope {
    fn root() -> Self {
        let dot = JinjaExpr::new(GoType::Root, Precedence::Atom, "facts".into());
        Self { variables: [("$".into(), dot.clone())].into(), dot }
    }

    fn declare(&mut self, pipe: &PipeNode, values: impl IntoIterator<Item = JinjaExpr>) -> Result<()> {
        ensure!(!pipe.is_assign, "an assignment to a variable that exists is not translated");
        self.variables.extend(pipe.decl.iter().cloned().zip(values));
        Ok(())
    }

    fn pipeline(&self, pipe: &PipeNode) -> Result<JinjaExpr> {
        let mut piped = None;
        for command in &pipe.commands {
            let expr = match (&command.args[..], piped) {
                ([Expr::Identifier(_, name), arguments @ ..], piped) => {
                    let arguments = arguments.iter().map(|it| self.operand(it)).chain(Option::map(piped, Ok));
                    functions::call(name, &arguments.collect::<Result<Vec<_>>>()?)?
                }
                ([only], None) => self.operand(only)?,
                _ => bail!("only a function takes arguments"),
            };
            ensure!(expr.code.len() <= MAX_CODE_BYTES, "its translation is longer than {MAX_CODE_BYTES} bytes");
            piped = Some(expr);
        }
        piped.context("a pipeline is empty")
    }

    fn operand(&self, expression: &Expr) -> Result<JinjaExpr> {
        let atom = |kind, code| JinjaExpr::new(kind, Precedence::Atom, code);
        match expression {
            Expr::Dot(_) => Ok(self.dot.clone()),
            Expr::Field(_, names) => names.iter().try_fold(self.dot.clone(), field),
            Expr::Variable(_, name, names) => {
                let value = self.variables.get(name).with_context(|| format!("the variable {name} is not declared"))?;
                names.iter().try_fold(value.clone(), field)
            }
            Expr::Chain(_, base, names) => names.iter().try_fold(self.operand(base)?, field),
            Expr::Pipe(_, pipe) if pipe.decl.is_empty() => self.pipeline(pipe),
            Expr::Pipe(..) => bail!("a variable that is declared in parentheses is not translated"),
            Expr::Identifier(_, name) => functions::call(name, &[]),
            Expr::String(_, text) => Ok(JinjaExpr::text(text)),
            Expr::Bool(_, value) => Ok(atom(GoType::Bool, value.to_string())),
            Expr::Number(_, Number::Int(value @ 0..)) => Ok(atom(GoType::Number, value.to_string())),
            Expr::Number(..) | Expr::Nil(_) => bail!("nil, fractions and negative numbers are not translated"),
        }
    }
}

/// Translates a field access. A missing field is an error in Topomatik, as an undefined name is in Trimtab.
fn field(expr: JinjaExpr, name: &SmolStr) -> Result<JinjaExpr> {
    let index = name.strip_prefix('_').and_then(|digits| digits.parse().ok()).filter(|it| format!("_{it}") == *name);
    match (expr.kind, index) {
        (GoType::Root, _) => Ok(expr.member(name, GoType::Source)),
        (GoType::Source, _) => Ok(expr.member(name, GoType::Text)),
        (GoType::Parts, Some(index)) => Ok(expr.item(index)),
        _ => bail!("`{}` has no field {name:?}", expr.code),
    }
}
