//! The regular expressions of templates, under the names that Ansible has for them.

use minijinja::{Environment, Error, ErrorKind, State};
use regex_lite::{Regex, RegexBuilder};

use super::fuel;

/// A pattern is compiled under each of these limits in turn, because nothing else tells how large it is.
const SIZES: [usize; 4] = [1 << 10, 1 << 12, 1 << 14, 1 << 16];
const STATE_BYTES: usize = 32;
const STEPS_PER_FUEL: usize = 64;

pub fn add_to(engine: &mut Environment<'static>) {
    engine.add_test("search", |state: &State, text: &str, pattern: &str| {
        Ok::<_, Error>(find(state, text, pattern)?.is_some())
    });
    engine.add_filter("regex_search", |state: &State, text: &str, pattern: &str| {
        Ok::<_, Error>(find(state, text, pattern)?.unwrap_or_default().to_owned())
    });
    engine.add_filter("regex_replace", replace);
}

fn find<'a>(state: &State, text: &'a str, pattern: &str) -> Result<Option<&'a str>, Error> {
    let (regex, fuel_per_search) = compile(state, pattern, text)?;
    state.consume_fuel(fuel_per_search)?;
    Ok(regex.find(text).map(|found| found.as_str()))
}

fn replace(state: &State, text: &str, pattern: &str, replacement: &str) -> Result<String, Error> {
    let (regex, fuel_per_search) = compile(state, pattern, text)?;
    let (mut result, mut copied) = (String::new(), 0);
    state.consume_fuel(fuel_per_search)?;
    for captures in regex.captures_iter(text) {
        let Some(found) = captures.get(0) else { continue };
        // The next search begins after this match.
        state.consume_fuel(1 + fuel_per_search * (text.len() - found.end()) as u64 / (text.len() as u64 + 1))?;
        fuel::charge_for_building(state, replacement.len().saturating_mul(found.len() + 1))?;
        result += &text[copied..found.start()];
        captures.expand(replacement, &mut result);
        copied = found.end();
    }
    Ok(result + &text[copied..])
}

/// Returns the pattern, and the fuel for one search of the text. At worst a search visits each state for each byte.
fn compile(state: &State, pattern: &str, text: &str) -> Result<(Regex, u64), Error> {
    let mut cause = String::new();
    for size in SIZES {
        state.consume_fuel((size / STATE_BYTES + pattern.len()) as u64)?;
        match RegexBuilder::new(pattern).size_limit(size).build() {
            Ok(regex) => {
                let steps = size / STATE_BYTES * regex.captures_len().div_ceil(8) * (text.len() + 1);
                return Ok((regex, (steps / STEPS_PER_FUEL) as u64));
            }
            Err(error) => cause = error.to_string(),
        }
    }
    Err(Error::new(ErrorKind::InvalidOperation, format!("the regular expression is not valid: {cause}")))
}

#[cfg(test)]
mod tests {
    use minijinja::{Value, context};

    use super::*;
    use crate::policy::template::engine;

    fn render(source: &str, text: &str) -> Result<String, ErrorKind> {
        let context = context! { text => Value::from(text) };
        engine::render(&engine::compile(source).unwrap(), context).map_err(|error| error.kind())
    }

    #[test]
    fn a_long_description_can_be_cleaned_and_a_costly_search_is_refused() {
        let description = "Cisco IOS Software, Version 15.2(4)E10, ".repeat(12);
        let cleaned = render("{{ text | regex_replace('[^a-z0-9]+', '') }}", &description);
        assert_eq!(cleaned.unwrap(), "iscooftwareersion152410".repeat(12));

        let long = "a".repeat(100_000);
        for source in ["{{ text is search('(a{1,20}){1,20}b') }}", "{{ text[:5000] | regex_replace('.*b|a', '') }}"] {
            assert_eq!(render(source, &long), Err(ErrorKind::OutOfFuel), "{source}");
        }
        assert_eq!(render("{{ text | regex_search('(') }}", ""), Err(ErrorKind::InvalidOperation));
    }
}
