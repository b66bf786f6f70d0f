//! The words and figures of a report, in the shape that both the terminal and the HTML page show.

use std::fmt::Display;

use jiff::Timestamp;
use serde::Serialize;

use crate::{report::bounded::List, terminal::listed};

/// A problem names at most this many objects.
const NAMED: usize = 3;

#[derive(Serialize)]
pub struct View {
    #[serde(skip)]
    pub now: Timestamp,
    pub headline: Remark,
    pub byline: String,
    pub problems: Vec<Remark>,
    pub parts: Vec<Part>,
    /// These facts make up the last part, which several sections add to.
    #[serde(skip)]
    pub installation: Vec<(&'static str, String)>,
    /// Only the HTML page shows this picture, which has one square for each node.
    pub squares: Vec<Remark>,
    pub squares_legend: Vec<Segment>,
    /// Only the HTML page shows these bar charts, each of which has a title.
    pub bars: Vec<(&'static str, Vec<Segment>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Bad,
    Notable,
    Good,
}

#[derive(Serialize)]
pub struct Remark {
    pub tone: Tone,
    pub text: String,
}

#[derive(Serialize)]
pub struct Part {
    pub title: &'static str,
    pub facts: Vec<(&'static str, String)>,
    pub tables: Vec<Table>,
}

#[derive(Serialize)]
pub struct Table {
    pub(super) header: Vec<&'static str>,
    pub(super) rows: Vec<(Tone, Vec<String>)>,
    /// The report has no room for this many further rows.
    pub(super) more: usize,
}

/// One share of a chart has a CSS class, a label and a count.
pub type Segment = (&'static str, &'static str, usize);

impl View {
    pub fn add_part(&mut self, title: &'static str, facts: Vec<(&'static str, String)>, mut tables: Vec<Table>) {
        tables.retain(|table| !table.rows.is_empty());
        self.parts.push(Part { title, facts, tables });
    }

    pub fn add_problem(&mut self, tone: Tone, text: impl ToString) {
        self.problems.push(Remark { tone, text: text.to_string() });
    }

    /// Adds a problem that names the first few of `total` objects, unless there are none.
    pub fn name_problems(
        &mut self,
        tone: Tone,
        what: &str,
        names: impl IntoIterator<Item = impl Display>,
        total: usize,
    ) {
        if total > 0 {
            self.add_problem(tone, format_args!("{what}: {}", listed(names.into_iter().take(NAMED), total)));
        }
    }
}

impl Tone {
    pub fn good_if(is_good: bool) -> Self {
        if is_good { Self::Good } else { Self::Bad }
    }
}

impl Table {
    pub fn of<T, const N: usize>(
        header: [&'static str; N],
        list: &List<T>,
        row: impl Fn(&T) -> (Tone, [&dyn Display; N]),
    ) -> Self {
        let rows =
            list.items.iter().map(row).map(|(tone, cells)| (tone, cells.map(ToString::to_string).into())).collect();
        Self { header: header.into(), rows, more: list.total.saturating_sub(list.items.len()) }
    }
}
