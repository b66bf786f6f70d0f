//! Measures values, and charges a rendering for building and reading them. minijinja's own fuel misses much of both:
//! it charges almost nothing for `[0] * 10**8` or `[a, a]`, and charges for text only after it has been allocated.

use minijinja::{Error, ErrorKind, State, Value, value::ValueKind};

/// The fuel for one rendering. A unit pays for about one instruction, and a loop over a Pod's containers takes
/// about 100.
pub const FUEL: u64 = 40_000;
/// An item of a list or a map counts as this many bytes, besides its text. Building that much takes one unit of fuel.
pub const ITEM_BYTES: usize = 64;
/// Reading takes time but no memory, so a unit of fuel pays for more of it.
const BYTES_READ_PER_FUEL: usize = 1024;
/// All the fuel would not pay for a larger value.
const LARGEST_VALUE: usize = FUEL as usize * ITEM_BYTES;
/// The limit on all the arguments of a filter. Escaping them can take twenty times as much memory for a moment.
const LARGEST_INPUT: usize = LARGEST_VALUE / 2;
/// The nesting limit for lists and maps, because printing and comparing them recurses.
const MAX_DEPTH: usize = 64;

/// How large some values are when they are written out, so a part that is shared counts each time it appears.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub bytes: usize,
    /// The sum of the depths of all items, which is how often an indentation would be repeated.
    pub indents: usize,
    pub has_boolean: bool,
}

impl Size {
    /// Measures the values. It fails early on ones that are too large, however large they are.
    pub fn of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Self, Error> {
        let mut size = Self::default();
        values.into_iter().try_for_each(|value| size.add(value, 0)).map(|()| size)
    }

    fn add(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        self.bytes += value.as_str().map_or(0, str::len);
        self.has_boolean |= value.kind() == ValueKind::Bool;
        if self.bytes > LARGEST_VALUE {
            return Err(ErrorKind::OutOfFuel.into());
        } else if depth > MAX_DEPTH {
            return Err(Error::new(ErrorKind::InvalidOperation, "a value is nested too deeply"));
        }
        let mut add_item = |parts: &[Value]| {
            self.bytes += ITEM_BYTES;
            self.indents += depth + 1;
            parts.iter().try_for_each(|part| self.add(part, depth + 1))
        };
        match value.kind() {
            ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.try_for_each(|item| add_item(&[item])),
            ValueKind::Map => pairs(value).try_for_each(|(key, member)| add_item(&[key, member])),
            _ => Ok(()),
        }
    }
}

/// Lists the entries of a map. Any other value has none.
pub fn pairs(map: &Value) -> impl Iterator<Item = (Value, Value)> {
    map.as_object().and_then(|map| map.try_iter_pairs()).into_iter().flatten()
}

pub fn charge_for_building(state: &State, bytes: usize) -> Result<(), Error> {
    state.consume_fuel((bytes / ITEM_BYTES) as u64)
}

pub fn charge_for_reading(state: &State, bytes: usize) -> Result<(), Error> {
    state.consume_fuel((bytes / BYTES_READ_PER_FUEL) as u64)
}

/// Charges for reading the arguments of a filter, and fails if they are too large for it.
pub fn charge_for_input(state: &State, arguments: &[Value]) -> Result<Size, Error> {
    match Size::of(arguments)? {
        size if size.bytes > LARGEST_INPUT => Err(ErrorKind::OutOfFuel.into()),
        size => charge_for_reading(state, size.bytes).map(|()| size),
    }
}

/// Charges for a value that may be a new list or map. minijinja charges for strings.
///
/// A lazy sequence is returned as a list, because its size says nothing of the work that each pass over it takes.
pub fn charge_for_result(state: &State, value: &Value) -> Result<Value, Error> {
    if value.as_object().is_some() {
        charge_for_building(state, Size::of([value])?.bytes)?;
    }
    if value.kind() == ValueKind::Iterable { to_list(value) } else { Ok(value.clone()) }
}

pub fn to_list(sequence: &Value) -> Result<Value, Error> {
    sequence.try_iter()?.checked().collect::<Result<Vec<_>, _>>().map(Value::from)
}
