//! Styled text. All that the commands show is made of [`Line`]s, and a line cannot hold a control character, so nothing
//! that a pod or a server says can act on the terminal.

use std::fmt::{self, Write};

use clap::builder::styling::AnsiColor;
pub use clap::builder::styling::Style;
use unicode_width::UnicodeWidthChar;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const WARY: Style = AnsiColor::Yellow.on_default();
pub const BUSY: Style = AnsiColor::Cyan.on_default();

/// The width to assume when the output is not a terminal.
pub const UNLIMITED: usize = usize::MAX;
const GAP: usize = 2;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Line(Vec<(Style, String)>);

pub fn styled(style: Style, text: impl fmt::Display) -> Line {
    Line::default().and(style, text)
}

pub fn plain(text: impl fmt::Display) -> Line {
    styled(PLAIN, text)
}

impl Line {
    pub fn and(mut self, style: Style, text: impl fmt::Display) -> Self {
        self.0.push((style, harmless(&text.to_string())));
        self
    }

    pub fn then(mut self, rest: Self) -> Self {
        self.0.extend(rest.0);
        self
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| width_of(text)).sum()
    }

    pub fn padded(self, width: usize) -> Self {
        let missing = width.saturating_sub(self.width());
        self.and(PLAIN, " ".repeat(missing))
    }

    /// Cuts the line to a width, with an ellipsis if something is lost.
    pub fn clipped(self, width: usize) -> Self {
        if self.width() <= width {
            return self;
        }
        let mut room = width.saturating_sub(1);
        let mut clipped = Self::default();
        for (style, text) in &self.0 {
            let (start, rest) = split_at_width(text, room);
            if !rest.is_empty() {
                return clipped.and(*style, format_args!("{start}…"));
            }
            room = room.saturating_sub(width_of(start));
            clipped = clipped.and(*style, start);
        }
        clipped
    }

    /// Appends text and wraps it, between words where possible. Further lines are indented to where the text began.
    pub fn flow(self, style: Style, text: &str, width: usize) -> Vec<Self> {
        const NARROWEST: usize = 20;
        let (indent, text) = (self.width(), harmless(text));
        let room = width.saturating_sub(indent).max(NARROWEST);
        let (mut lines, mut lead, mut rest) = (Vec::new(), self, text.trim_end());
        loop {
            let (start, over) = split_at_width(rest, room);
            let between_words =
                start.rfind(' ').filter(|&space| space > 0 && !over.is_empty() && !over.starts_with(' '));
            let (start, over) = rest.split_at(between_words.unwrap_or(start.len()));
            lines.push(lead.and(style, start));
            (lead, rest) = (Self::default().padded(indent), over.trim_start());
            if rest.is_empty() {
                return lines;
            }
        }
    }

    /// Wraps text into a limited number of lines. What does not fit is cut from the middle, since the end of an error
    /// message usually says the most.
    pub fn flow_within(self, style: Style, text: &str, width: usize, most: usize) -> Vec<Self> {
        let indent = self.width();
        let mut lines = self.flow(style, text, width);
        if lines.len() > most {
            let (text, room) = (harmless(text), width.saturating_sub(indent + 2));
            let (_, end) = split_at_width(&text, width_of(&text).saturating_sub(room) + 1);
            let words = end.split_once(' ').map_or(end, |(_, words)| words);
            lines.truncate(most.saturating_sub(1));
            lines.push(Self::default().padded(indent).and(style, format_args!("… {words}")));
        }
        lines
    }

    pub fn paint(&self, colour: bool) -> String {
        let mut painted = String::new();
        for (style, text) in self.0.iter().filter(|(_, text)| !text.is_empty()) {
            let style = if colour { *style } else { PLAIN };
            let _ = write!(painted, "{style}{text}{style:#}");
        }
        painted
    }
}

/// The most columns that a character adds. The emoji selector widens the one before it.
fn cells(character: char) -> usize {
    if character == '\u{fe0f}' { 1 } else { character.width().unwrap_or(0) }
}

fn width_of(text: &str) -> usize {
    text.chars().map(cells).sum()
}

fn split_at_width(text: &str, width: usize) -> (&str, &str) {
    let mut used = 0;
    let over = text.char_indices().find(|(_, it)| {
        used += cells(*it);
        used > width
    });
    text.split_at(over.map_or(text.len(), |(at, _)| at))
}

/// Drops escape sequences and the marks that reorder text, and replaces other control characters with spaces.
fn harmless(text: &str) -> String {
    let reorders = |it: &char| matches!(it, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let visible = anstream::adapter::strip_str(text).flat_map(str::chars).filter(|it| !reorders(it));
    visible.map(|it| if it.is_control() { ' ' } else { it }).collect()
}

/// What is left of a line of a log once a progress bar has drawn over itself.
pub fn last_drawn(line: &str) -> String {
    line.rsplit('\r').find(|part| !part.trim().is_empty()).unwrap_or_default().replace('\t', "    ")
}

/// The widths of a table's columns, which only ever grow.
#[derive(Debug, Default)]
pub struct Columns(Vec<usize>);

impl Columns {
    pub fn fit(&mut self, row: &[Line]) {
        self.0.resize(self.0.len().max(row.len()), 0);
        for (width, cell) in self.0.iter_mut().zip(row) {
            *width = cell.width().max(*width);
        }
    }

    /// Aligns the cells of a row, with no spaces after the last cell that has text.
    pub fn lay(&self, mut row: Vec<Line>) -> Line {
        while row.pop_if(|cell| cell.width() == 0).is_some() {}
        let last = row.pop().unwrap_or_default();
        let padded = row.into_iter().zip(&self.0).map(|(cell, width)| cell.padded(width + GAP));
        padded.fold(Line::default(), Line::then).then(last)
    }
}

pub fn table(rows: Vec<Vec<Line>>) -> Vec<Line> {
    let mut columns = Columns::default();
    for row in &rows {
        columns.fit(row);
    }
    rows.into_iter().map(|row| columns.lay(row)).collect()
}

/// A number of seconds in its two largest units.
pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        it @ ..60 => format!("{it}s"),
        it @ ..3600 => format!("{}m{:02}s", it / 60, it % 60),
        it @ ..86_400 => format!("{}h{:02}m", it / 3600, it % 3600 / 60),
        it => format!("{}d{:02}h", it / 86_400, it % 86_400 / 3600),
    }
}

/// A size in its largest unit, rounded up.
pub fn bytes(size: u64) -> String {
    let units = [("GiB", 1_u64 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    let Some((name, unit)) = units.into_iter().find(|(_, unit)| size >= *unit) else { return format!("{size} B") };
    match size.saturating_mul(10).div_ceil(unit) {
        tenths if tenths % 10 == 0 => format!("{} {name}", tenths / 10),
        tenths => format!("{}.{} {name}", tenths / 10, tenths % 10),
    }
}

/// A number with its noun.
pub fn counted(number: impl fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escape_sequences_go_whole_and_their_text_stays() {
        let hostile = "\x1b[2J\x1b]0;title\x07a\x1b[31mb\u{202e}c\rd";
        assert_eq!(plain(hostile).paint(true), "abc d");
    }

    #[test]
    fn wide_characters_count_twice() {
        assert_eq!(plain("学習に失敗").clipped(6).paint(false), "学習…");
        assert_eq!(plain("⚠\u{fe0f}".repeat(4)).clipped(5).paint(false), "⚠\u{fe0f}⚠\u{fe0f}…");
    }

    proptest! {
        #[test]
        fn any_text_is_harmless_and_fits(text in r"[a-c 学\x00-\x1f\x7f-\x9f\[\];]{0,200}", width in 24..100_usize) {
            for line in plain("  ").flow(PLAIN, &text, width).into_iter().chain([plain(&text).clipped(width)]) {
                prop_assert!(!line.paint(false).contains(char::is_control));
                prop_assert!(line.width() <= width);
            }
        }
    }
}
