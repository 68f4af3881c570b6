//! What has been logged so far, in order of time.

use futures::{StreamExt, TryFutureExt, stream};
use k8s_openapi::jiff::Timestamp;

use super::source::Source;
use crate::cli::api::{Error, LogLine, LogQuery};
use crate::cli::job::Container;
use crate::cli::session::Session;
use crate::cli::text::{DIM, counted, styled};

const AT_ONCE: usize = 16;
/// The most bytes of logs that are kept in memory for sorting.
const MOST_BYTES: usize = 256 << 20;
const PANEL: &str = "backlog";

/// Prints the last `tail` lines of each source, or all of them, and leaves its cursor at the end. For a container that
/// `previous` selects, it prints the run before the latest. It is an error only if no log can be read.
pub async fn print(
    session: &Session<'_>,
    sources: &mut [Source],
    tail: Option<i64>,
    previous: impl Fn(&Container) -> bool,
) -> Result<(), Error> {
    let (screen, total) = (session.screen, sources.len());
    let ask = |source: &mut Source| {
        source.runs_read = source.container.runs.saturating_sub(1);
        // At least one line is read, since its time tells where following must begin.
        LogQuery { tail: tail.map(|lines| lines.max(1)), previous: previous(&source.container), ..source.resume() }
    };
    let queries: Vec<_> = sources.iter_mut().map(ask).collect();
    let read = |(id, query)| {
        let lines = session.api.log(query).try_flatten_stream();
        lines.map(Some).chain(stream::iter([None])).map(move |line| (id, line)).boxed_local()
    };
    let mut lines = stream::iter(queries).enumerate().flat_map_unordered(AT_ONCE, read);
    let flush = |sorter: &mut Sorter, sources: &[Source]| {
        for (id, line) in sorter.drain() {
            screen.print_log(sources[id].prefix(line.time), &line.text);
        }
    };
    let (mut sorter, mut failures, mut done, mut has_warned) = (Sorter::new(total), Vec::new(), 0, false);
    while let Some((id, line)) = lines.next().await {
        match line {
            Some(Ok(line)) if sources[id].cursor.advance(line.time) && tail != Some(0) => sorter.push(id, line),
            Some(Ok(_)) => {}
            Some(Err(error)) => failures.push((id, error)),
            None => {
                done += 1;
                let progress = (done < total).then(|| styled(DIM, format_args!("read {done} of {total} logs")));
                screen.show(PANEL, Vec::from_iter(progress));
            }
        }
        if sorter.bytes > MOST_BYTES {
            if total > 1 && !std::mem::replace(&mut has_warned, true) {
                screen.warn("the logs are too long to sort as one, so they come in parts: use --tail or --since");
            }
            flush(&mut sorter, sources);
        }
    }
    flush(&mut sorter, sources);
    let failed = failures.len();
    match failures.into_iter().min_by_key(|(id, _)| *id) {
        Some((_, error)) if failed == total => return Err(error),
        Some((id, error)) => {
            screen.warn(&format!("cannot read {failed} of {}; {}: {error}", counted(total, "log"), sources[id].pod()));
        }
        None => {}
    }
    Ok(())
}

/// Puts the lines of several logs in order of time. A line keeps its place in its own log, even where the times step
/// back.
struct Sorter {
    held: Vec<Held>,
    bytes: usize,
    /// The latest time of each log.
    latest: Vec<Timestamp>,
}

/// A line, with the time to sort it by and its log's position.
type Held = (Timestamp, usize, LogLine);

impl Sorter {
    fn new(logs: usize) -> Self {
        Self { held: Vec::new(), bytes: 0, latest: vec![Timestamp::MIN; logs] }
    }

    fn push(&mut self, id: usize, line: LogLine) {
        self.bytes += size_of::<Held>() + line.text.len();
        self.latest[id] = self.latest[id].max(line.time);
        self.held.push((self.latest[id], id, line));
    }

    fn drain(&mut self) -> impl Iterator<Item = (usize, LogLine)> {
        self.bytes = 0;
        self.held.sort_by_key(|&(time, id, _)| (time, id));
        self.held.drain(..).map(|(_, id, line)| (id, line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_merge_by_time_and_each_keeps_its_own_order() {
        let mut sorter = Sorter::new(2);
        for (id, second, text) in [(1, 2, "c"), (0, 2, "b"), (1, 5, "e"), (1, 1, "f"), (0, 4, "d")] {
            sorter.push(id, LogLine { time: Timestamp::from_second(second).unwrap(), text: text.to_owned() });
        }
        assert_eq!(sorter.drain().map(|(_, line)| line.text).collect::<String>(), "bcdef");
        assert_eq!(sorter.bytes, 0);
    }
}
