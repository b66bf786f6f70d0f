//! A minijinja expression, together with the type of the Go expression that it was translated from.

/// The type of a Go expression. Topomatik's data is a map (`Root`) of sources, each a map (`Source`) of strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GoType {
    Root,
    Source,
    Text,
    Bool,
    /// The result of `and` or `or` on a string and a boolean.
    TextOrBool,
    /// A number, which can only be a literal.
    Number,
    /// The position of an item in a `range`.
    Index,
    List,
    /// The result of Sprig's `split`, which is a map with the keys `_0`, `_1` and so on.
    Parts,
}

/// The precedence of an expression's outermost operator, from lowest to highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precedence {
    Lowest,
    Comparison,
    Filter,
    Atom,
}

#[derive(Clone, Debug)]
pub struct JinjaExpr {
    pub kind: GoType,
    pub code: String,
    precedence: Precedence,
    /// The value, if the expression is a string literal.
    pub literal: Option<String>,
}

impl JinjaExpr {
    pub fn new(kind: GoType, precedence: Precedence, code: String) -> Self {
        Self { kind, code, precedence, literal: None }
    }

    pub fn text(text: &str) -> Self {
        let escape = |c: char| match c {
            '\\' | '\'' => format!("\\{c}"),
            '\n' => r"\n".into(),
            _ if c.is_control() => format!(r"\u{:04x}", u32::from(c)),
            _ => c.into(),
        };
        let code = format!("'{}'", String::from_iter(text.chars().map(escape)));
        Self { literal: Some(text.into()), ..Self::new(GoType::Text, Precedence::Atom, code) }
    }

    /// Returns the code, in parentheses if its precedence is lower than the given one.
    pub fn code_at(&self, precedence: Precedence) -> String {
        if self.precedence >= precedence { self.code.clone() } else { format!("({})", self.code) }
    }

    pub fn member(&self, name: &str, kind: GoType) -> Self {
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let step = if is_plain { format!(".{name}") } else { format!("[{}]", Self::text(name).code) };
        Self::new(kind, Precedence::Atom, self.code_at(Precedence::Atom) + &step)
    }

    pub fn item(&self, index: usize) -> Self {
        Self::new(GoType::Text, Precedence::Atom, format!("{}[{index}]", self.code_at(Precedence::Atom)))
    }

    pub fn filter(&self, call: &str, kind: GoType) -> Self {
        Self::new(kind, Precedence::Filter, format!("{} | {call}", self.code_at(Precedence::Filter)))
    }

    /// Returns the expression in a form that fails on a missing fact, as Go does. It is for places where minijinja
    /// would treat that fact as empty.
    pub fn required(&self) -> Self {
        if self.kind == GoType::Text && self.literal.is_none() && self.precedence == Precedence::Atom {
            self.filter("string", self.kind)
        } else {
            self.clone()
        }
    }
}
