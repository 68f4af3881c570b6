//! The state of a run's jobs so far, for when a time-out or Ctrl-C ends the wait.

use crate::cli::Exit;
use crate::cli::text::{Line, plain};

#[derive(Default)]
pub struct Outcomes {
    /// The UID of each job that is still running, with the commands that follow it again.
    pub under_way: Vec<(String, Vec<Line>)>,
    pub exits: Vec<Exit>,
}

impl Outcomes {
    pub fn close(&mut self, uid: &str, exit: Exit) {
        self.under_way.retain(|(other, _)| other != uid);
        self.exits.push(exit);
    }

    /// The exit code, and what to say, after a time-out or Ctrl-C.
    pub fn cut_short(mut self, cut: Exit) -> (Exit, Vec<Line>) {
        if self.under_way.is_empty() && !self.exits.is_empty() {
            let exit = if cut == Exit::TimedOut { Exit::worst(self.exits) } else { cut };
            let outcome = if exit == Exit::JobFailed { "A job has failed" } else { "Every job has ended" };
            return (exit, vec![Line::default(), plain(format_args!("{outcome}. The last logs were not waited for."))]);
        }
        self.exits.push(cut);
        let (exit, why) =
            if cut == Exit::TimedOut { (Exit::worst(self.exits), "Timed out") } else { (cut, "Detached") };
        let consequence = if self.under_way.is_empty() { " before a job was started" } else { "" };
        // The jobs of a sweep have the same commands.
        self.under_way.dedup_by(|(_, one), (_, other)| one == other);
        let left = self.under_way.into_iter().flat_map(|(_, lines)| lines);
        (exit, [Line::default(), plain(format_args!("{why}{consequence}."))].into_iter().chain(left).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_earlier_failure_outranks_a_time_out_but_not_ctrl_c() {
        for (earlier, cut, exit) in [
            (Exit::JobFailed, Exit::TimedOut, Exit::JobFailed),
            (Exit::Error, Exit::TimedOut, Exit::Error),
            (Exit::Success, Exit::TimedOut, Exit::TimedOut),
            (Exit::JobFailed, Exit::Interrupted, Exit::Interrupted),
        ] {
            let under_way = vec![("other".to_owned(), Vec::new())];
            assert_eq!(Outcomes { exits: vec![earlier], under_way }.cut_short(cut).0, exit);
        }
    }

    #[test]
    fn a_time_out_while_the_last_logs_come_leaves_the_outcome_as_it_is() {
        for outcome in [Exit::Success, Exit::JobFailed] {
            let mut outcomes = Outcomes { under_way: vec![("uid".to_owned(), Vec::new())], ..Outcomes::default() };
            outcomes.close("uid", outcome);
            assert_eq!(outcomes.cut_short(Exit::TimedOut).0, outcome);
        }
    }
}
