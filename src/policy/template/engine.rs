//! Configures minijinja to print values as YAML spells them, and limits the time and memory that a template can
//! use.

use std::{collections::BTreeMap, sync::LazyLock, thread};

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value, filters,
    machinery::{self, Instruction, Instructions, Token},
    value::{Kwargs, ValueKind},
};

/// The fuel for one rendering. A unit pays for about one instruction or 64 bytes, and a loop over a Pod's
/// containers takes about 100.
const FUEL: u64 = 20_000;
const BYTES_PER_FUEL: usize = 64;
/// The nesting limit for the lists and maps that a template builds, because printing and comparing them recurses.
const MAX_VALUE_DEPTH: usize = 64;
/// The compiler's stack is large because it recurses once for each `-` of `---1`. Only the pages that it touches
/// use memory.
const COMPILER_STACK: usize = 64 << 20;
pub const NAME: &str = "template";
/// The names of two internal filters. They are not identifiers, so a template cannot call them.
const CONCAT: &str = "~";
const CHARGE_FUEL: &str = "#";
/// The name of a global whose value is 1. The compiler does not know that, so it cannot fold a product with it.
const ONE: &str = "_one";

static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.set_fuel(Some(FUEL));
    engine.remove_global("debug");
    engine.remove_global("namespace");
    engine.add_global(ONE, 1);
    engine.add_filter("string", print);
    engine.add_filter("join", join);
    engine.add_filter(CONCAT, |state: &State, left: &Value, right: &Value| {
        Ok::<_, Error>(format!("{}{}", print(state, left)?, print(state, right)?))
    });
    engine.add_filter(CHARGE_FUEL, |state: &State, value: &Value| charge_fuel(state, value, 0).map(|()| value.clone()));
    engine.set_formatter(|out, state, value| Ok(write!(out, "{}", print(state, value)?)?));
    engine
});

/// Compiles a template into an engine that holds only that template, under [`NAME`].
pub fn compile(source: &str) -> Result<Box<Environment<'static>>, Error> {
    let mut engine = Box::new(ENGINE.clone());
    let failed = |cause: String| Error::new(ErrorKind::InvalidOperation, cause);
    thread::scope(|scope| {
        let compiler = thread::Builder::new().stack_size(COMPILER_STACK);
        let compiling = compiler.spawn_scoped(scope, || engine.add_template_owned(NAME, prevent_folding(source)));
        let compiling = compiling.map_err(|error| failed(error.to_string()))?;
        compiling.join().map_err(|_| failed("the compiler failed".into()))?
    })?;
    Ok(engine)
}

/// Rewrites `a * b` as `a * _one * b`. The compiler has no fuel limit, and would otherwise evaluate a constant such
/// as `[0] * 10**8 ~ ''` itself.
fn prevent_folding(source: &str) -> String {
    let tokens = Vec::from_iter(machinery::tokenize(source, false, Default::default()).map_while(Result::ok));
    let mut source = source.to_owned();
    for pair in tokens.windows(2).rev() {
        // After `(` or `,`, a star spreads arguments and is not a multiplication.
        if let [(before, _), (Token::Mul, star)] = pair
            && !matches!(before, Token::ParenOpen | Token::Comma)
        {
            source.insert_str(star.end_offset as usize, &format!("{ONE}*"));
        }
    }
    source
}

/// Renders the engine's template within the fuel limit.
pub fn render(engine: &Environment, context: Value) -> Result<String, Error> {
    let template = engine.get_template(NAME)?;
    let code = instrument(&machinery::get_compiled_template(&template).instructions);
    let mut text = String::new();
    let mut output = machinery::make_string_output(&mut text);
    machinery::eval(engine, &code, context, &BTreeMap::new(), &mut output, AutoEscape::None)?;
    Ok(text)
}

/// Returns a copy of the bytecode that uses our `~`, and charges fuel for each value that may be a new list or map.
/// minijinja has no hook for either. The copy borrows from the engine, so it is made again for each rendering.
fn instrument<'a>(code: &Instructions<'a>) -> Instructions<'a> {
    use Instruction::*;
    // The last field is the slot in which minijinja caches the filter, and `!0` means that there is none.
    let filter = |name, arguments| ApplyFilter(name, Some(arguments), !0);
    let original = || (0..).map_while(|index| Some((code.get(index)?, code.get_line(index).unwrap_or(1))));
    let builds = |instruction: &Instruction| {
        matches!(
            instruction,
            Add | Mul | BuildList(_) | BuildTuple(_) | BuildMap(_) | ApplyFilter(..) | CallFunction(..)
        )
    };
    let mut moved_to = vec![0];
    for (index, (instruction, _)) in original().enumerate() {
        moved_to.push(moved_to[index] + 1 + u32::from(builds(instruction)));
    }
    let mut instrumented = Instructions::new(NAME, code.source());
    for (instruction, line) in original() {
        let mut copy = instruction.clone();
        match &mut copy {
            Jump(to) | JumpIfFalse(to) | JumpIfFalseOrPop(to) | JumpIfTrueOrPop(to) | Iterate(to) => {
                *to = moved_to[*to as usize];
            }
            StringConcat => copy = filter(CONCAT, 2),
            _ => {}
        }
        instrumented.add_with_line(copy, line as u16);
        if builds(instruction) {
            instrumented.add(filter(CHARGE_FUEL, 1));
        }
    }
    instrumented
}

/// Charges fuel for a value's size as if it were written out. minijinja charges almost nothing for `[0] * 10**8` or
/// `[a, a]`, and charges for turning one into text only after doing so.
fn charge_fuel(state: &State, value: &Value, depth: usize) -> Result<(), Error> {
    if !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable | ValueKind::Map) {
        return Ok(());
    } else if depth == MAX_VALUE_DEPTH {
        return Err(Error::new(ErrorKind::InvalidOperation, "a value is nested too deeply"));
    }
    for item in value.try_iter()? {
        let member = (value.kind() == ValueKind::Map).then(|| value.get_item(&item)).transpose()?;
        state.consume_fuel(1)?;
        for part in member.iter().chain([&item]) {
            state.consume_fuel((part.as_str().map_or(0, str::len) / BYTES_PER_FUEL) as u64)?;
            charge_fuel(state, part, depth + 1)?;
        }
    }
    Ok(())
}

/// Converts a value to text as YAML spells it, such as `true`. minijinja would follow Python and print `True`.
fn print(state: &State, value: &Value) -> Result<Value, Error> {
    match value.kind() {
        ValueKind::Bool => Ok(if value.is_true() { "true" } else { "false" }.into()),
        ValueKind::None => Err(Error::new(ErrorKind::InvalidOperation, "the result is none")),
        _ => filters::string(state, value),
    }
}

/// Replaces minijinja's `join` filter, which prints an undefined item as nothing and the others as Python would.
fn join(
    state: &mut State,
    items: &Value,
    joiner: Option<Value>,
    attribute: Option<Value>,
    named: Kwargs,
) -> Result<Value, Error> {
    let joiner = joiner.or(named.get("d")?).unwrap_or_else(|| "".into());
    let mut items = items.clone();
    if let Some(attribute) = attribute.or(named.get("attribute")?) {
        items = state.apply_filter("map", &[items, Kwargs::from_iter([("attribute", attribute)]).into()])?;
    }
    named.assert_all_used()?;
    let printed = state.apply_filter("map", &[items, "string".into()])?;
    Value::from_function(filters::join).call(state, &[printed, joiner])
}
