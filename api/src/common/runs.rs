//! A number for each index, stored as ranges, so that it takes memory in proportion to its text.

use std::collections::BTreeMap;

/// Consecutive indexes that have the same number.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) struct Run {
    pub first: u32,
    pub last: u32,
    pub count: u32,
}

/// Runs by their first index. An index that is in no run has the number 0.
///
/// Runs never overlap, and adjacent runs have different numbers, so equal contents compare as equal.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub(super) struct Runs(BTreeMap<u32, Run>);

impl Runs {
    pub fn get(&self, index: u32) -> u32 {
        self.containing(index).map_or(0, |run| run.count)
    }

    pub fn set(&mut self, index: u32, count: u32) {
        if let Some(run) = self.containing(index) {
            if run.count == count {
                return;
            }
            self.0.remove(&run.first);
            if run.first < index {
                self.0.insert(run.first, Run { last: index - 1, ..run });
            }
            if index < run.last {
                self.0.insert(index + 1, Run { first: index + 1, ..run });
            }
        }
        self.add(Run { first: index, last: index, count });
    }

    /// Adds a run that overlaps no other, and joins it to the adjacent runs that have its number.
    pub fn add(&mut self, mut run: Run) {
        if run.count == 0 {
            return;
        }
        if let Some(before) = run.first.checked_sub(1).and_then(|index| self.containing(index))
            && before.count == run.count
        {
            run.first = before.first;
        }
        if let Some(after) = run.last.checked_add(1).and_then(|index| self.containing(index))
            && after.count == run.count
        {
            self.0.remove(&after.first);
            run.last = after.last;
        }
        self.0.insert(run.first, run);
    }

    /// Drops the indexes from `size` up.
    pub fn truncate(&mut self, size: u32) {
        self.set(size, 0);
        self.0.retain(|&first, _| first < size);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Run> {
        self.0.values().copied()
    }

    fn containing(&self, index: u32) -> Option<Run> {
        self.0.range(..=index).next_back().map(|(_, &run)| run).filter(|run| index <= run.last)
    }
}
