//! Walks a Go template's syntax tree, and writes a minijinja template that gives the same result.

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
    translator.nodes(&tree.nodes)?;
    let Translator { code, may_be_padded } = translator;
    Ok(Translation::Template(if may_be_padded { format!("{{% filter trim %}}{code}{{% endfilter %}}") } else { code }))
}

#[derive(Default)]
struct Translator {
    code: String,
    may_be_padded: bool,
}

impl Translator {
    fn nodes(&mut self, nodes: &[Node]) -> Result<()> {
        for node in nodes {
            match node {
                Node::Text(node) => self.text(&node.text),
                Node::List(list) => self.nodes(&list.nodes)?,
                Node::Action(action) => self.code += &format!("{{{{ {} }}}}", scalar(&action.pipe)?.code),
                Node::If(branch) => {
                    self.branch("if", branch)?;
                    self.code += "{% endif %}";
                }
                Node::With(_) => bail!("`with` is not translated; write it with `if`"),
                Node::Range(_) | Node::Break(_) | Node::Continue(_) => bail!("`range` is not translated"),
                Node::Template(_) | Node::Define(_) => bail!("`template` has no equivalent"),
            }
        }
        Ok(())
    }

    fn text(&mut self, text: &str) {
        self.may_be_padded |= text.trim() != text;
        if text.contains(['{', '\r']) {
            self.code += &format!("{{{{ {} }}}}", JinjaExpr::text(text).code);
        } else {
            self.code += text;
        }
    }

    fn branch(&mut self, keyword: &str, branch: &BranchNode) -> Result<()> {
        self.code += &format!("{{% {keyword} {} %}}", scalar(&branch.pipe)?.code);
        self.nodes(&branch.body.nodes)?;
        match branch.else_body.as_ref().map(|body| &body.nodes[..]) {
            None => Ok(()),
            Some([Node::If(next)]) => self.branch("elif", next),
            Some(nodes) => {
                self.code += "{% else %}";
                self.nodes(nodes)
            }
        }
    }
}

fn scalar(pipe: &PipeNode) -> Result<JinjaExpr> {
    let expr = pipeline(pipe)?;
    let is_scalar = matches!(expr.kind, GoType::Text | GoType::Bool | GoType::TextOrBool | GoType::Number);
    ensure!(is_scalar, "`{}` is a map or a list, which Go treats in its own way", expr.code);
    Ok(expr)
}

fn pipeline(pipe: &PipeNode) -> Result<JinjaExpr> {
    ensure!(pipe.decl.is_empty(), "variables are not translated");
    let mut piped = None;
    for command in &pipe.commands {
        let expr = match (&command.args[..], piped) {
            ([Expr::Identifier(_, name), arguments @ ..], piped) => {
                let arguments = arguments.iter().map(operand).chain(Option::map(piped, Ok));
                functions::call(name, &arguments.collect::<Result<Vec<_>>>()?)?
            }
            ([only], None) => operand(only)?,
            _ => bail!("only a function takes arguments"),
        };
        ensure!(expr.code.len() <= MAX_CODE_BYTES, "its translation is longer than {MAX_CODE_BYTES} bytes");
        piped = Some(expr);
    }
    piped.context("a pipeline is empty")
}

fn operand(expression: &Expr) -> Result<JinjaExpr> {
    let atom = |kind, code| JinjaExpr::new(kind, Precedence::Atom, code);
    let root = atom(GoType::Root, "facts".into());
    match expression {
        Expr::Dot(_) => Ok(root),
        Expr::Field(_, names) => names.iter().try_fold(root, field),
        Expr::Variable(_, name, names) if name == "$" => names.iter().try_fold(root, field),
        Expr::Chain(_, base, names) => names.iter().try_fold(operand(base)?, field),
        Expr::Pipe(_, pipe) => pipeline(pipe),
        Expr::Identifier(_, name) => functions::call(name, &[]),
        Expr::String(_, text) => Ok(JinjaExpr::text(text)),
        Expr::Bool(_, value) => Ok(atom(GoType::Bool, value.to_string())),
        Expr::Number(_, Number::Int(value @ 0..)) => Ok(atom(GoType::Number, value.to_string())),
        Expr::Number(..) | Expr::Nil(_) => bail!("nil, fractions and negative numbers are not translated"),
        Expr::Variable(..) => bail!("variables are not translated"),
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
