//! Translates the Go and Sprig template functions that have an exact equivalent in minijinja.

use anyhow::{Context, Result, bail, ensure};

use super::expression::{
    GoType::{self, Bool, Index, List, Number, Parts, Root, Source, Text, TextOrBool},
    JinjaExpr,
    Precedence::{Atom, Comparison, Filter, Lowest},
};

/// Translates one call. The arguments are in Go's order, where the piped value comes last.
pub fn call(name: &str, arguments: &[JinjaExpr]) -> Result<JinjaExpr> {
    let kinds = Vec::from_iter(arguments.iter().map(|argument| argument.kind));
    let all_are = |wanted: &[GoType]| kinds.iter().all(|kind| wanted.contains(kind));
    let are_literals = |exprs: &[JinjaExpr]| exprs.iter().all(|expr| expr.literal.is_some());
    let required = |index: usize| arguments[index].required().code_at(Filter);
    let operand = |index: usize| arguments[index].code_at(Filter);
    let target = |filter: &str, kind| arguments[arguments.len() - 1].filter(filter, kind);
    let test = |code| JinjaExpr::new(Bool, Comparison, code);
    Ok(match (name, &kinds[..]) {
        ("index", [Root | Source, _, ..]) if are_literals(&arguments[1..]) => index(&arguments[0], &arguments[1..])?,
        ("index", [List, Number]) => arguments[0].item(arguments[1].code.parse()?),
        ("eq" | "ne", [Text, Text] | [Bool, Bool] | [Index, Number]) => {
            let operator = if name == "eq" { "==" } else { "!=" };
            test(format!("{} {operator} {}", operand(0), operand(1)))
        }
        ("eq", [Text, _, _, ..]) if are_literals(&arguments[1..]) => {
            test(format!("{} in [{}]", operand(0), joined(&arguments[1..], ", ", |it| it.code.clone())))
        }
        ("and" | "or", [first, _, ..]) if all_are(&[Text, Bool, TextOrBool]) => {
            let kind = if all_are(&[*first]) { *first } else { TextOrBool };
            let (last, others) = arguments.split_last().context("no argument")?;
            // `and` and `or` return their last operand without testing it, so a missing fact there needs its own
            // check.
            let all = [others, &[last.required()]].concat();
            JinjaExpr::new(kind, Lowest, joined(&all, &format!(" {name} "), |it| it.code_at(Comparison)))
        }
        ("not" | "empty", [Text | Bool | TextOrBool]) => JinjaExpr::new(Bool, Lowest, format!("not {}", operand(0))),
        ("printf", [Text, ..]) if all_are(&[Text]) => printf(&arguments[0], &arguments[1..])?,
        ("lower" | "upper" | "trim", [Text]) => target(name, Text),
        ("toString", [Text | Bool]) => target("string", Text),
        ("trimAll", [Text, Text]) => target(&format!("trim({})", required(0)), Text),
        ("replace", [Text, Text, Text]) => target(&format!("replace({}, {})", required(0), required(1)), Text),
        // On its own, `| default(…)` would also replace a missing fact, where Go fails.
        ("default", [Text, Text]) => arguments[1].required().filter(&format!("default({}, true)", required(0)), Text),
        ("contains", [Text, Text]) => test(format!("{} in {}", operand(0), operand(1))),
        ("hasPrefix", [Text, Text]) => test(format!("{} is startingwith({})", required(1), required(0))),
        ("hasSuffix", [Text, Text]) => test(format!("{} is endingwith({})", required(1), required(0))),
        ("trimPrefix" | "trimSuffix", [Text, Text]) => {
            let (affix, text) = (&arguments[0].code, arguments[1].code_at(Atom));
            let length = fixed_text(name, &arguments[0])?.chars().count();
            let code = match name {
                "trimPrefix" => format!("({text}[{length}:] if {} is startingwith({affix}) else {text})", required(1)),
                _ => format!("({text}[:-{length}] if {} is endingwith({affix}) else {text})", required(1)),
            };
            JinjaExpr::new(Text, Atom, code)
        }
        ("splitList" | "split", [Text, Text]) => {
            fixed_text(name, &arguments[0])?;
            target(&format!("split({})", arguments[0].code), if name == "split" { Parts } else { List })
        }
        ("first" | "last", [List]) => target(name, Text),
        ("join", [Text, List]) => target(&format!("join({})", required(0)), Text),
        ("regexMatch" | "mustRegexMatch", [Text, Text]) => {
            test(format!("{} is search({})", required(1), pattern(name, &arguments[0])?))
        }
        ("regexFind" | "mustRegexFind", [Text, Text]) => {
            target(&format!("regex_search({})", pattern(name, &arguments[0])?), Text)
        }
        ("regexReplaceAll" | "mustRegexReplaceAll", [Text, Text, Text]) => {
            arguments[1].filter(&format!("regex_replace({}, {})", pattern(name, &arguments[0])?, required(2)), Text)
        }
        ("regexReplaceAllLiteral" | "mustRegexReplaceAllLiteral", [Text, Text, Text]) => {
            let replacement = match &arguments[2].literal {
                Some(text) => JinjaExpr::text(&text.replace('$', "$$")),
                None => arguments[2].filter("replace('$', '$$')", Text),
            };
            arguments[1]
                .filter(&format!("regex_replace({}, {})", pattern(name, &arguments[0])?, replacement.code), Text)
        }
        ("trunc" | "substr" | "slice" | "len", _) => {
            bail!("`{name}` counts bytes, and minijinja characters; for ASCII, write `value[:n]` or `value | length`")
        }
        _ => bail!("`{name}` has no exact equivalent, or none for these arguments"),
    })
}

fn joined(exprs: &[JinjaExpr], separator: &str, code: impl Fn(&JinjaExpr) -> String) -> String {
    Vec::from_iter(exprs.iter().map(code)).join(separator)
}

fn fixed_text<'a>(function: &str, argument: &'a JinjaExpr) -> Result<&'a str> {
    let text = argument.literal.as_deref().filter(|text| !text.is_empty());
    text.with_context(|| format!("`{function}` is translated only where its first argument is fixed and not empty"))
}

/// Accepts a regular expression only if it means the same here as in Go.
fn pattern<'a>(function: &str, argument: &'a JinjaExpr) -> Result<&'a str> {
    let text = fixed_text(function, argument)?;
    regex_lite::Regex::new(text).with_context(|| format!("the regular expression {text:?} is not translated"))?;
    let differing = [r"\<", r"\>", r"\b{"].into_iter().find(|syntax| text.contains(syntax));
    differing.map_or(Ok(&argument.code), |syntax| bail!("`{syntax}` has another meaning in Go's regular expressions"))
}

/// Translates `index`. Unlike a field access, it gives an empty string for a missing fact, but the fact's source
/// must still exist.
fn index(map: &JinjaExpr, keys: &[JinjaExpr]) -> Result<JinjaExpr> {
    let keys = Vec::from_iter(keys.iter().filter_map(|key| key.literal.as_deref()));
    Ok(match (map.kind, &keys[..]) {
        (Root, [source, fact]) => map.member(source, Source).member(fact, Text).filter("default('')", Text),
        (Source, [fact]) => map.member(fact, Text).filter(&format!("default('' if {} is defined)", map.code), Text),
        _ => bail!("`index` is translated only where it leads to one fact"),
    })
}

fn printf(format: &JinjaExpr, values: &[JinjaExpr]) -> Result<JinjaExpr> {
    let texts = Vec::from_iter(fixed_text("printf", format)?.split("%s"));
    let is_plain = texts.len() == values.len() + 1 && !texts.concat().contains('%');
    ensure!(is_plain, "`printf` is translated only with one plain %s for each value");
    let mut parts = Vec::new();
    for (index, text) in texts.into_iter().enumerate() {
        parts.extend((!text.is_empty()).then(|| JinjaExpr::text(text)));
        parts.extend(values.get(index).cloned());
    }
    Ok(match &parts[..] {
        [only] => only.clone(),
        _ => JinjaExpr::new(Text, Lowest, joined(&parts, " ~ ", |part| part.code_at(Filter))),
    })
}
