//! All output. Results and logs go to standard output, and other messages to standard error. On a terminal, a live
//! panel is drawn below both.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use serde_json::{Value, json};
use terminal_size::{Height, Width, terminal_size_of};

use super::Exit;
use super::files::Invalid;
use super::text::{BAD, DIM, Line, PLAIN, UNLIMITED, WARY, counted, last_drawn, styled};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

#[expect(clippy::struct_excessive_bools, reason = "these are independent facts about the two streams")]
pub struct Screen {
    out_colour: bool,
    err_colour: bool,
    is_terminal: bool,
    /// Whether the panel is drawn. It is not if either stream is a pipe, since that pipe's output would break it up.
    is_live: bool,
    panel: RefCell<Panel>,
}

impl Screen {
    pub fn new() -> Self {
        let is_terminal = io::stdout().is_terminal();
        Self {
            out_colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
            err_colour: AutoStream::choice(&io::stderr()) != ColorChoice::Never,
            is_terminal,
            is_live: is_terminal
                && io::stderr().is_terminal()
                && std::env::var_os("TERM").is_some_and(|it| it != "dumb"),
            panel: RefCell::default(),
        }
    }

    pub fn is_live(&self) -> bool {
        self.is_live
    }

    pub fn width(&self) -> usize {
        if self.is_terminal { size().0 } else { UNLIMITED }
    }

    /// Prints results.
    pub fn print(&self, lines: impl IntoIterator<Item = Line>) {
        self.print_text(&paint(lines, self.out_colour));
    }

    /// Prints a line of a log. Control sequences are removed only for a terminal: a file gets what the process wrote.
    pub fn print_log(&self, prefix: Line, text: &str) {
        if self.is_terminal {
            self.print([prefix.and(PLAIN, last_drawn(text))]);
        } else {
            self.print_text(&format!("{}{text}\n", prefix.paint(self.out_colour)));
        }
    }

    /// Prints one object, which in YAML is a document of its own.
    pub fn print_object(&self, format: Format, object: &Value) -> anyhow::Result<()> {
        let text = match format {
            Format::Yaml => format!("---\n{}", serde_saphyr::to_string(object)?),
            // JSON does not escape the control characters above ASCII, and a terminal would act on them.
            Format::Json => format!("{object:#}\n").chars().fold(String::new(), |mut text, it| {
                let _ = match it {
                    '\x7f'..='\u{9f}' => write!(text, "\\u{:04x}", u32::from(it)),
                    _ => text.write_char(it),
                };
                text
            }),
        };
        self.print_text(&text);
        Ok(())
    }

    pub fn print_list<'a>(&self, format: Format, items: impl IntoIterator<Item = &'a Value>) -> anyhow::Result<()> {
        let items: Vec<_> = items.into_iter().collect();
        self.print_object(format, &json!({ "apiVersion": "v1", "kind": "List", "items": items }))
    }

    pub fn print_text(&self, text: &str) {
        self.erase();
        let mut out = io::stdout().lock();
        match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                std::process::exit(Exit::BrokenPipe.code().into())
            }
            Err(error) => {
                std::process::exit(self.fail(&anyhow::anyhow!("cannot write the output: {error}")).code().into())
            }
        }
    }

    /// Prints messages to standard error.
    pub fn say(&self, lines: impl IntoIterator<Item = Line>) {
        self.erase();
        remark(&paint(lines, self.err_colour));
    }

    pub fn warn(&self, text: &str) {
        self.say(styled(WARY.bold(), "warning: ").flow(PLAIN, text, self.width()));
    }

    /// Reports an error, and gives the exit code for it.
    pub fn fail(&self, error: &anyhow::Error) -> Exit {
        let lines = error.downcast_ref().map_or_else(|| vec![format!("{error:#}")], |Invalid(lines)| lines.clone());
        self.say(lines.iter().map(|line| styled(BAD.bold(), "error: ").and(PLAIN, line)));
        Exit::Error
    }

    /// Sets one job's part of the panel, and draws the whole panel. Printing anything erases it until the next call.
    pub fn show(&self, part: &str, lines: Vec<Line>) {
        if self.is_live {
            remark(&self.panel.borrow_mut().show(part, lines, size(), self.err_colour));
        }
    }

    fn erase(&self) {
        remark(&self.panel.borrow_mut().erase());
    }
}

/// The lines at the bottom of a terminal. Its methods return the text to write there.
#[derive(Default)]
struct Panel {
    parts: BTreeMap<String, Vec<Line>>,
    drawn: Vec<Line>,
}

impl Panel {
    fn show(&mut self, part: &str, lines: Vec<Line>, (width, height): (usize, usize), colour: bool) -> String {
        self.parts.insert(part.to_owned(), lines);
        // A line that wrapped or scrolled away could not be erased.
        let mut lines: Vec<Line> = self.parts.values().flatten().cloned().collect();
        if lines.len() > height / 2 {
            let hidden = lines.split_off((height / 2).saturating_sub(1));
            lines.push(styled(DIM, format_args!("… {}", counted(hidden.len(), "more line"))));
        }
        let lines: Vec<Line> = lines.into_iter().map(|line| line.clipped(width.saturating_sub(1))).collect();
        if lines == self.drawn {
            return String::new();
        }
        let erasure = self.erase();
        self.drawn.clone_from(&lines);
        erasure + &paint(lines, colour)
    }

    fn erase(&mut self) -> String {
        match std::mem::take(&mut self.drawn).len() {
            0 => String::new(),
            lines => format!("\r\x1b[{lines}A\x1b[J"),
        }
    }
}

fn size() -> (usize, usize) {
    terminal_size_of(io::stdout()).map_or((80, 24), |(Width(width), Height(height))| (width.into(), height.into()))
}

fn paint(lines: impl IntoIterator<Item = Line>, colour: bool) -> String {
    lines.into_iter().map(|line| line.paint(colour) + "\n").collect()
}

/// Errors are ignored, since there is nowhere to report that standard error is closed.
fn remark(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::text::plain;

    fn show(panel: &mut Panel, part: &str, text: &str) -> String {
        panel.show(part, text.lines().map(plain).collect(), (16, 8), false)
    }

    #[test]
    fn the_panel_erases_just_what_it_drew_and_draws_only_changes() {
        let panel = &mut Panel::default();
        assert_eq!(show(panel, "a", "1\n2"), "1\n2\n");
        assert_eq!(show(panel, "a", "1\n2"), "");
        assert_eq!(show(panel, "b", "3"), "\r\x1b[2A\x1b[J1\n2\n3\n");
        assert_eq!([panel.erase(), panel.erase()], ["\r\x1b[3A\x1b[J", ""]);
        assert_eq!(show(panel, "b", "3"), "1\n2\n3\n");
        assert_eq!(show(panel, "a", ""), "\r\x1b[3A\x1b[J3\n");
    }

    #[test]
    fn the_panel_neither_wraps_nor_scrolls_and_says_what_it_hides() {
        let drawn = show(&mut Panel::default(), "a", "sixteen columns!\n2\n3\n4\n5");
        assert_eq!(drawn, "sixteen column…\n2\n3\n… 2 more lines\n");
    }
}
