//! Lays a [`View`] out for a terminal, or as one HTML page that loads nothing and runs nothing.

use anstyle::Style;
use minijinja::{AutoEscape, Environment, value::Serde};

use super::view::{Tone, View};
use crate::terminal::{ASIDE, BAD, GOOD, HEADING, NOTABLE, PLAIN, Screen};

impl View {
    pub fn html(&self) -> anyhow::Result<String> {
        let mut engine = Environment::new();
        engine.set_auto_escape_callback(|_| AutoEscape::Html);
        Ok(engine.render_str(include_str!("page.html"), Serde(self))? + "\n")
    }

    pub fn text(&self) -> Screen {
        let mut screen = Screen::default();
        screen.line(style(self.headline.tone).bold(), &self.headline.text);
        screen.line(ASIDE, &self.byline);
        if !self.problems.is_empty() {
            screen.gap().line(HEADING, "Problems");
        }
        for problem in &self.problems {
            let bullet = if problem.tone == Tone::Bad { "  ! " } else { "  - " };
            screen.put(style(problem.tone), bullet).line(PLAIN, &problem.text);
        }
        for part in &self.parts {
            screen.gap().line(HEADING, part.title);
            let details = part.details.iter().map(|(name, value)| (PLAIN, vec![format!("{name}:"), value.clone()]));
            screen.table(&[""; 0], details);
            for table in &part.tables {
                screen.gap().table(&table.header, table.rows.iter().map(|(tone, cells)| (style(*tone), cells.clone())));
                if table.more > 0 {
                    screen.line(ASIDE, format_args!("  and {} more", table.more));
                }
            }
        }
        screen
    }
}

fn style(tone: Tone) -> Style {
    match tone {
        Tone::Bad => BAD,
        Tone::Notable => NOTABLE,
        Tone::Good => GOOD,
    }
}
