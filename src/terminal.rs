//! Builds styled text for a terminal. A [`Screen`] escapes control characters, so text from a cluster cannot move
//! the cursor.

use std::fmt::{Display, Write};

use anstyle::{AnsiColor, Style};

pub const PLAIN: Style = Style::new();
pub const HEADING: Style = Style::new().bold();
pub const ASIDE: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const NOTABLE: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Escapes control characters, and the Unicode characters that break or reorder a line.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Formats a count with its noun, such as "1 node" or "2 nodes".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Formats a list such as "a, b and 3 more". `total` also counts the items that are not in `names`.
pub fn listed(names: impl IntoIterator<Item = impl Display>, total: usize) -> String {
    let names = Vec::from_iter(names.into_iter().map(|name| name.to_string()));
    match total.saturating_sub(names.len()) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

/// Formats a list such as "a, b or c".
pub fn enumerated(words: impl Iterator<Item = String>, conjunction: &str) -> String {
    match Vec::from_iter(words).as_slice() {
        [others @ .., last] if !others.is_empty() => format!("{} {conjunction} {last}", others.join(", ")),
        words => words.concat(),
    }
}

/// Text with ANSI styles, built up line by line.
#[derive(Default)]
pub struct Screen(String);

impl Screen {
    pub fn put(&mut self, style: Style, text: impl Display) -> &mut Self {
        // Writing to a String cannot fail.
        let _ = write!(self.0, "{style}{}{style:#}", printable(&text.to_string()));
        self
    }

    pub fn line(&mut self, style: Style, text: impl Display) {
        self.put(style, text).0.push('\n');
    }

    /// Adds an empty line, unless the screen is still empty.
    pub fn gap(&mut self) -> &mut Self {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
        self
    }

    /// Adds an indented table with aligned columns. A row's style applies to its first cell, except that [`ASIDE`]
    /// dims the whole row.
    pub fn table(&mut self, header: &[impl Display], rows: impl IntoIterator<Item = (Style, Vec<String>)>) {
        let header = (ASIDE, Vec::from_iter(header.iter().map(ToString::to_string)));
        let rows = Vec::from_iter([header].into_iter().chain(rows).filter(|(_, cells)| !cells.is_empty()));
        let width = |column: usize| {
            rows.iter().filter_map(|(_, cells)| cells.get(column)).map(|cell| printable(cell).chars().count()).max()
        };
        let widths = Vec::from_iter((0..).map_while(width));
        for (style, cells) in &rows {
            let last = cells.iter().rposition(|cell| !cell.is_empty()).unwrap_or_default();
            for (column, (cell, width)) in cells.iter().zip(&widths).enumerate().take(last + 1) {
                let width = if column == last { 0 } else { *width };
                let style = if column == 0 || *style == ASIDE { *style } else { PLAIN };
                self.put(style, format_args!("  {:width$}", printable(cell)));
            }
            self.0.push('\n');
        }
    }

    pub fn into_text(self) -> String {
        self.0
    }
}

/// Returns the start of a user's text, for a message. `{text:.40?}` would ignore the precision.
pub fn excerpt(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_steer_the_terminal() {
        assert_eq!(printable("a\u{1b}[2J\n\u{9b}\u{202e}é"), "a\\u{1b}[2J\\n\\u{9b}\\u{202e}é");
    }

    #[test]
    fn a_table_is_aligned_and_has_no_trailing_space() {
        let mut screen = Screen::default();
        screen.table(&["A", "B"], [(PLAIN, vec!["long".into(), "1".into()]), (PLAIN, vec!["x".into(), "".into()])]);
        assert_eq!(anstream::adapter::strip_str(&screen.into_text()).to_string(), "  A     B\n  long  1\n  x\n");
    }
}
