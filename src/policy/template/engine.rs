//! Configures minijinja, and rewrites a template's source and bytecode so that fuel pays for all that it does.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::LazyLock,
    thread,
};

use minijinja::{
    AutoEscape, Environment, Error, ErrorKind, State, UndefinedBehavior, Value,
    machinery::{self, Instruction, Instructions, Token},
    tests::{is_endingwith, is_startingwith},
};

use super::{
    filters,
    fuel::{self, FUEL, Size},
    text::{print, printable},
};

/// The compiler's stack is large because it recurses once for each `-` of `---1`. Only the pages that it touches
/// use memory.
const COMPILER_STACK: usize = 64 << 20;
pub const NAME: &str = "template";
/// The names of three internal filters. They are not identifiers, so a template cannot call them.
const CONCAT: &str = "~";
const CHARGE_FOR_OPERANDS: &str = "<";
const CHARGE_FOR_RESULT: &str = ">";
/// The name of a global whose value the compiler does not know, so it cannot fold an expression that has it.
const OPAQUE: &str = "_opaque";

static ENGINE: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut engine = Environment::new();
    engine.set_undefined_behavior(UndefinedBehavior::Strict);
    engine.set_fuel(Some(FUEL));
    engine.remove_global("debug");
    engine.remove_global("namespace");
    engine.add_global(OPAQUE, 1);
    filters::add_to(&mut engine);
    engine.add_filter(CONCAT, |state: &State, left: &Value, right: &Value| {
        Ok::<_, Error>(format!("{}{}", print(state, left)?, print(state, right)?))
    });
    engine.add_filter(CHARGE_FOR_OPERANDS, charge_for_operands);
    engine.add_filter(CHARGE_FOR_RESULT, fuel::charge_for_result);
    let (starts, ends) = (Value::from_function(is_startingwith), Value::from_function(is_endingwith));
    for (name, test) in [("startingwith", starts), ("endingwith", ends)] {
        engine.add_test(name, move |state: &mut State, text: &Value, part: &Value| {
            let arguments = [printable(state, text)?, printable(state, part)?];
            test.call(state, &arguments).map(|answer| answer.is_true())
        });
    }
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

/// Rewrites `a * b` as `a * _opaque * b`, and likewise for `~`. The compiler has no fuel limit, and would otherwise
/// evaluate a constant such as `[0] * 10**8 ~ ''` itself. [`instrument`] takes the insertions out again.
fn prevent_folding(source: &str) -> String {
    let tokens = Vec::from_iter(machinery::tokenize(source, false, Default::default()).map_while(Result::ok));
    let mut source = source.to_owned();
    for pair in tokens.windows(2).rev() {
        let (operator, span) = match pair {
            // After `(` or `,`, a star spreads arguments and is not a multiplication.
            [(Token::ParenOpen | Token::Comma, _), _] => continue,
            [_, (Token::Mul, span)] => ('*', span),
            [_, (Token::Tilde, span)] => ('~', span),
            _ => continue,
        };
        source.insert_str(span.end_offset as usize, &format!("{OPAQUE}{operator} "));
    }
    source
}

/// Renders the engine's template within the fuel limit.
pub fn render(engine: &Environment, context: Value) -> Result<String, Error> {
    let template = engine.get_template(NAME)?;
    let code = instrument(&machinery::get_compiled_template(&template).instructions);
    let mut text = String::new();
    let evaluate = || {
        let mut output = machinery::make_string_output(&mut text);
        machinery::eval(engine, &code, context, &BTreeMap::new(), &mut output, AutoEscape::None).map(drop)
    };
    // minijinja panics on some templates, such as `loop.cycle()`. A rendering changes nothing that outlives it.
    catch_unwind(AssertUnwindSafe(evaluate))
        .map_err(|_| Error::new(ErrorKind::InvalidOperation, "the template engine failed"))??;
    Ok(text)
}

/// Returns a copy of the bytecode with each instruction replaced as [`meter`] says, because minijinja has no hooks
/// for that. The copy borrows from the engine, so it is made again for each rendering.
fn instrument<'a>(code: &Instructions<'a>) -> Instructions<'a> {
    use Instruction::*;
    let is_inserted =
        |index| matches!((code.get(index), code.get(index + 1)), (Some(Lookup(OPAQUE)), Some(Mul | StringConcat)));
    let (mut copy, mut moved_to) = (Vec::new(), vec![0]);
    for (index, instruction) in (0..).map_while(|index| Some((index, code.get(index)?))) {
        if !(is_inserted(index) || index > 0 && is_inserted(index - 1)) {
            let line = code.get_line(index).unwrap_or(1) as u16;
            meter(instruction, |instruction| copy.push((instruction, line)));
        }
        moved_to.push(copy.len() as u32);
    }
    let mut instrumented = Instructions::new(NAME, code.source());
    for (mut instruction, line) in copy {
        if let Jump(to) | JumpIfFalse(to) | JumpIfFalseOrPop(to) | JumpIfTrueOrPop(to) | Iterate(to) = &mut instruction
        {
            *to = moved_to[*to as usize];
        }
        instrumented.add_with_line(instruction, line);
    }
    instrumented
}

/// Emits the instructions that do what this one does, and that charge for what it reads and builds.
fn meter<'a>(instruction: &Instruction<'a>, mut emit: impl FnMut(Instruction<'a>)) {
    use Instruction::*;
    // The last field is the slot in which minijinja caches the filter, and `!0` means that there is none.
    let filter = |name, arguments| ApplyFilter(name, Some(arguments), !0);
    let operands = match *instruction {
        PerformTest("defined" | "undefined", ..) => 0,
        PerformTest(_, Some(count), _) => count.into(),
        UnpackLists(count) | MergeKwargs(count) => count,
        Eq | Ne | Lt | Lte | Gt | Gte | In | CompareAndPreserve(_) => 2,
        Slice => 4,
        _ => 0,
    };
    if operands > 0 {
        emit(BuildTuple(Some(operands)));
        emit(filter(CHARGE_FOR_OPERANDS, 1));
        emit(UnpackList(operands));
    }
    match *instruction {
        StringConcat => emit(filter(CONCAT, 2)),
        ApplyFilter(name, count, slot) => emit(ApplyFilter(filters::metered(name).unwrap_or_default(), count, slot)),
        // A loop keeps these arguments, and would never be freed if it were among them. It gets their text instead.
        CallMethod("changed", Some(count)) => {
            emit(BuildList(Some(usize::from(count) - 1)));
            emit(filter("string", 1));
            emit(CallMethod("changed", Some(2)));
        }
        _ => emit(instruction.clone()),
    }
    let is_call = matches!(instruction, CallFunction(..) | CallMethod(..) | CallObject(_));
    if is_call || matches!(instruction, Add | Mul | Slice | BuildList(_) | BuildTuple(_) | BuildMap(_)) {
        emit(filter(CHARGE_FOR_RESULT, 1));
    }
}

/// Charges for reading a tuple of operands. It returns them reversed, because `UnpackList` reverses them again.
fn charge_for_operands(state: &State, operands: &Value) -> Result<Value, Error> {
    let mut operands = Vec::from_iter(operands.try_iter()?);
    fuel::charge_for_reading(state, Size::of(&operands)?.bytes)?;
    operands.reverse();
    Ok(operands.into())
}
