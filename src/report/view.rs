//! The report as people read it. The sections put their words and figures into a [`View`], and `render` lays those
//! out for a terminal or as an HTML page.

use std::fmt::Display;

use jiff::Timestamp;
use serde::Serialize;

use super::bounded::List;
use crate::terminal::listed;

/// A problem names at most this many objects.
const MAX_NAMES: usize = 3;

#[derive(Default, Serialize)]
pub struct View {
    #[serde(skip)]
    pub now: Timestamp,
    pub headline: Remark,
    /// The line under the headline, which says when the report was made.
    pub byline: String,
    pub problems: Vec<Remark>,
    pub parts: Vec<Panel>,
    /// The details of the last part, "Installation", which several sections add to.
    #[serde(skip)]
    pub installation: Vec<(&'static str, String)>,
    /// Only the HTML page shows this picture, which has one square for each node.
    pub squares: Vec<Remark>,
    pub squares_legend: Vec<Segment>,
    /// Only the HTML page shows these bar charts, each of which has a title.
    pub bars: Vec<(&'static str, Vec<Segment>)>,
}

/// How good or bad something is. This decides its colour, and problems are sorted by it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Bad,
    #[default]
    Notable,
    Good,
}

#[derive(Default, Serialize)]
pub struct Remark {
    pub tone: Tone,
    pub text: String,
}

/// A titled part of the report, with named values followed by tables.
#[derive(Serialize)]
pub struct Panel {
    pub title: &'static str,
    pub details: Vec<(&'static str, String)>,
    pub tables: Vec<Table>,
}

#[derive(Serialize)]
pub struct Table {
    pub header: Vec<&'static str>,
    pub rows: Vec<(Tone, Vec<String>)>,
    /// The report has no room for this many further rows.
    pub more: usize,
}

/// One segment of a chart, as its CSS class, its label and its count.
pub type Segment = (&'static str, &'static str, usize);

impl View {
    pub fn add_part(&mut self, title: &'static str, details: Vec<(&'static str, String)>, mut tables: Vec<Table>) {
        tables.retain(|table| !table.rows.is_empty());
        self.parts.push(Panel { title, details, tables });
    }

    pub fn add_problem(&mut self, tone: Tone, text: impl ToString) {
        self.problems.push(Remark { tone, text: text.to_string() });
    }

    /// Adds a problem that names the first few of `total` objects, unless there are none.
    pub fn name_problems(&mut self, tone: Tone, what: &str, names: impl IntoIterator<Item: Display>, total: usize) {
        if total > 0 {
            self.add_problem(tone, format_args!("{what}: {}", listed(names.into_iter().take(MAX_NAMES), total)));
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
