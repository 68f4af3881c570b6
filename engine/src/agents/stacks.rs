//! The stacks of a job's ranks, grouped so that the odd one out shows.

use trainyard_agent::protocol::{Frame, Stack};

use crate::logs::{is_library, shortened};
use crate::text::one_line;

const MOST_RANKS_IN_A_POD: usize = 64;
const MOST_FRAMES: usize = 32;
const LONGEST_NAME: usize = 200;
/// How many groups, and how many ranks of one, a summary names.
const MOST_NAMED: usize = 3;

/// One process that trains.
#[derive(Clone, Copy, Debug)]
pub struct Rank<'a> {
    /// The name of its pod.
    pub pod: &'a str,
    /// Where it is.
    pub stack: &'a Stack,
}

/// Ranks that are in the same functions of the same files. It is never empty.
#[derive(Debug)]
pub struct Group<'a> {
    /// The stack of its first rank.
    pub stack: &'a Stack,
    /// Its ranks, in order.
    pub ranks: Vec<Rank<'a>>,
}

/// Cuts an agent's answer down to size, and takes the control characters out of it.
pub fn bounded(mut stacks: Vec<Stack>) -> Vec<Stack> {
    let clean = |text: &mut String| *text = one_line(&shortened(text, LONGEST_NAME));
    stacks.truncate(MOST_RANKS_IN_A_POD);
    for stack in &mut stacks {
        stack.frames.truncate(MOST_FRAMES);
        clean(&mut stack.state);
        for frame in &mut stack.frames {
            clean(&mut frame.function);
            clean(&mut frame.file);
        }
    }
    stacks
}

/// Groups ranks, with the largest group first.
pub fn group(mut ranks: Vec<Rank<'_>>) -> Vec<Group<'_>> {
    fn place(stack: &Stack) -> (Vec<(&str, &str)>, &str) {
        let calls = stack.frames.iter().map(|frame| (frame.function.as_str(), frame.file.as_str())).collect();
        (calls, if stack.frames.is_empty() { &stack.state } else { "" })
    }
    ranks.sort_by_cached_key(|rank| (place(rank.stack), rank.stack.rank, rank.pod));
    let alike = ranks.chunk_by(|one, other| place(one.stack) == place(other.stack));
    let mut groups: Vec<_> =
        alike.filter_map(|ranks| Some(Group { stack: ranks.first()?.stack, ranks: ranks.to_vec() })).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.ranks.len()));
    groups
}

/// The rank that holds the others up, if one stands alone beside a larger group.
pub fn odd_one_out<'a>(groups: &[Group<'a>]) -> Option<Rank<'a>> {
    match groups {
        [most, Group { ranks, .. }] if most.ranks.len() > 1 && ranks.len() == 1 => ranks.first().copied(),
        _ => None,
    }
}

/// One line, such as `3 ranks wait in all_reduce; rank 2 is in load_batch (data.py:41)`. On a tie it names nobody.
pub fn summary(groups: &[Group<'_>]) -> Option<String> {
    let (most, others) = groups.split_first()?;
    let count = |group: &Group<'_>| match group.ranks.len() {
        1 => "1 rank is".to_owned(),
        ranks => format!("{ranks} ranks are"),
    };
    let has_a_majority = others.first().is_some_and(|next| next.ranks.len() < most.ranks.len());
    let mut parts = vec![match most.stack.frames.first() {
        Some(frame) if has_a_majority => format!("{} ranks wait in {}", most.ranks.len(), frame.function),
        _ => format!("{} in {}", count(most), most.place()),
    }];
    for group in others.iter().take(MOST_NAMED) {
        let who = match group.ranks.len() {
            1 if has_a_majority => format!("{} is", group.names()),
            ..=MOST_NAMED if has_a_majority => format!("{} are", group.names()),
            _ => count(group),
        };
        parts.push(format!("{who} in {}", group.place()));
    }
    parts.extend((others.len() > MOST_NAMED).then(|| "others are elsewhere".to_owned()));
    Some(parts.join("; "))
}

impl Group<'_> {
    /// Its ranks by their numbers, or by their pods if those are not known.
    pub fn names(&self) -> String {
        let name = |it: &Rank<'_>| it.stack.rank.map_or_else(|| it.pod.to_owned(), |rank| format!("rank {rank}"));
        self.ranks.iter().map(name).collect::<Vec<_>>().join(", ")
    }

    /// The innermost place in the user's own code, or the process's state if its stack could not be read.
    fn place(&self) -> String {
        let frames = &self.stack.frames;
        match frames.iter().find(|frame| !is_library(&frame.file)).or(frames.first()) {
            Some(Frame { function, file, line }) => {
                format!("{function} ({}:{line})", file.rsplit('/').next().unwrap_or_default())
            }
            None => format!("the state {}", self.stack.state),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a rank: in a collective, loading data, or unreadable.
    fn summary_of(letters: &str) -> (String, Option<u32>) {
        let frame = |function: &str, file: &str, line| Frame { function: function.into(), file: file.into(), line };
        let stack = |(rank, letter)| {
            let frames = match letter {
                'c' => {
                    vec![frame("all_reduce", "/lib/site-packages/c10d.py", 7), frame("main", "/app/train.py", 9 + rank)]
                }
                'l' => vec![frame("load_batch", "/app/data.py", 41), frame("main", "/app/train.py", 8)],
                _ => Vec::new(),
            };
            Stack { pid: 7, rank: Some(rank), frames, state: "disk sleep".to_owned() }
        };
        let stacks: Vec<_> = (0..).zip(letters.chars()).map(stack).collect();
        let groups = group(stacks.iter().map(|stack| Rank { pod: "j-0", stack }).collect());
        (summary(&groups).unwrap_or_default(), odd_one_out(&groups).and_then(|odd| odd.stack.rank))
    }

    #[test]
    fn the_odd_one_out_is_named_and_nobody_on_a_tie() {
        for (ranks, expected, odd) in [
            ("cclc", "3 ranks wait in all_reduce; rank 2 is in load_batch (data.py:41)", Some(2)),
            ("c?c", "2 ranks wait in all_reduce; rank 1 is in the state disk sleep", Some(1)),
            ("lcccl", "3 ranks wait in all_reduce; rank 0, rank 4 are in load_batch (data.py:41)", None),
            ("cl", "1 rank is in main (train.py:9); 1 rank is in load_batch (data.py:41)", None),
            ("ccc", "3 ranks are in main (train.py:9)", None),
            ("", "", None),
        ] {
            assert_eq!(summary_of(ranks), (expected.to_owned(), odd));
        }
    }

    #[test]
    fn a_forged_answer_is_small_and_plain() {
        let frame = Frame { function: "\x1b[2Jé".repeat(500), ..Frame::default() };
        let stacks = bounded(vec![Stack { frames: vec![frame; 100], ..Stack::default() }; 100]);
        let function = &stacks[63].frames[31].function;
        assert!(
            stacks.len() == 64 && stacks[0].frames.len() == 32 && function.len() < 210 && !function.contains('\x1b')
        );
    }
}
