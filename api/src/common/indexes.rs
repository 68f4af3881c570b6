//! Sets of replica indexes, and a number for each replica, in a text form that stays short for thousands of replicas.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::runs::{Run, Runs};

/// Indexes from here up are not read, which bounds the time that it takes to visit each index of a stored text.
const INDEX_LIMIT: u32 = 1 << 16;

/// Replica indexes, written as ranges: `0-3,7`.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(from = "String", into = "String")]
#[schemars(with = "String")]
pub struct IndexSet(Runs);

impl IndexSet {
    /// Whether the set has this index.
    pub fn contains(&self, index: u32) -> bool {
        self.0.get(index) > 0
    }

    /// Adds an index, and returns whether it is new.
    pub fn insert(&mut self, index: u32) -> bool {
        let is_new = !self.contains(index);
        self.0.set(index, 1);
        is_new
    }

    /// Removes an index, if the set has it.
    pub fn remove(&mut self, index: u32) {
        self.0.set(index, 0);
    }

    /// Keeps the indexes for which `keep` returns true.
    pub fn retain(&mut self, mut keep: impl FnMut(u32) -> bool) {
        let before = self.clone();
        for index in before.iter().filter(|&index| !keep(index)) {
            self.remove(index);
        }
    }

    /// Keeps the indexes below `size`. Unlike [`Self::retain`], it does not visit each index.
    pub fn truncate(&mut self, size: u32) {
        self.0.truncate(size);
    }

    /// The number of indexes in the set.
    pub fn len(&self) -> u32 {
        self.0.iter().map(|run| (run.last - run.first).saturating_add(1)).fold(0, u32::saturating_add)
    }

    /// Whether the set has no index.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The indexes in ascending order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = u32> {
        self.0.iter().flat_map(|run| run.first..=run.last)
    }
}

impl FromIterator<u32> for IndexSet {
    fn from_iter<I: IntoIterator<Item = u32>>(indexes: I) -> Self {
        let mut set = Self::default();
        for index in indexes {
            set.0.set(index, 1);
        }
        set
    }
}

impl From<String> for IndexSet {
    fn from(text: String) -> Self {
        let mut set = Self::default();
        for run in read_runs(&text) {
            set.0.add(Run { count: 1, ..run });
        }
        set
    }
}

impl From<IndexSet> for String {
    fn from(set: IndexSet) -> Self {
        set.to_string()
    }
}

impl fmt::Display for IndexSet {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_runs(out, &self.0, false)
    }
}

/// A number for each replica, written as ranges with their number: `0-3:1,7:2`. A replica left out has 0.
#[derive(Clone, Debug, Default, Deserialize, Eq, JsonSchema, PartialEq, Serialize)]
#[serde(from = "String", into = "String")]
#[schemars(with = "String")]
pub struct IndexCounts(Runs);

impl IndexCounts {
    /// The number of the replica with this index.
    pub fn get(&self, index: u32) -> u32 {
        self.0.get(index)
    }

    /// Sets the number of the replica with this index.
    pub fn set(&mut self, index: u32, count: u32) {
        self.0.set(index, count);
    }

    /// The highest index whose number is not 0.
    pub fn last_index(&self) -> Option<u32> {
        self.0.iter().next_back().map(|run| run.last)
    }

    /// Whether every replica has 0.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<String> for IndexCounts {
    fn from(text: String) -> Self {
        let mut counts = Self::default();
        for run in read_runs(&text) {
            counts.0.add(run);
        }
        counts
    }
}

impl From<IndexCounts> for String {
    fn from(counts: IndexCounts) -> Self {
        counts.to_string()
    }
}

impl fmt::Display for IndexCounts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_runs(out, &self.0, true)
    }
}

/// Skips a run that is malformed or out of order, so that the rest of a status edited by hand still counts.
fn read_runs(text: &str) -> impl Iterator<Item = Run> {
    let mut next = 0;
    text.split(',').filter_map(move |run| {
        let (range, count) = run.split_once(':').unwrap_or((run, "0"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let run = Run { first: first.parse().ok()?, last: last.parse().ok()?, count: count.parse().ok()? };
        if run.first < next || run.last < run.first || run.last >= INDEX_LIMIT {
            return None;
        }
        next = run.last + 1;
        Some(run)
    })
}

fn write_runs(out: &mut fmt::Formatter<'_>, runs: &Runs, with_counts: bool) -> fmt::Result {
    let mut separator = "";
    for Run { first, last, count } in runs.iter() {
        write!(out, "{separator}{first}")?;
        if last > first {
            write!(out, "-{last}")?;
        }
        if with_counts {
            write!(out, ":{count}")?;
        }
        separator = ",";
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn neighbours_become_ranges() {
        assert_eq!(IndexSet::from_iter([7, 0, 1, 2, 3]).to_string(), "0-3,7");
        let mut counts = IndexCounts::default();
        for (index, count) in [(0, 1), (1, 1), (2, 2), (3, 0), (7, 2)] {
            counts.set(index, count);
        }
        assert_eq!(counts.to_string(), "0-1:1,2:2,7:2");
    }

    #[test]
    fn malformed_and_huge_runs_are_skipped() {
        assert_eq!(IndexSet::from("1,x,5-3,0,4-4000000000,6-7,".to_owned()).to_string(), "1,6-7");
    }

    proptest! {
        #[test]
        fn edits_agree_with_an_array_and_read_back(
            edits in prop::collection::vec((0..20u32, 0..3u32), 0..80),
            size in 0..22u32,
        ) {
            let (mut array, mut counts, mut set) = ([0; 20], IndexCounts::default(), IndexSet::default());
            for (index, count) in edits {
                if count == 0 {
                    set.remove(index);
                } else {
                    prop_assert_eq!(set.insert(index), array[index as usize] == 0);
                }
                counts.set(index, count);
                array[index as usize] = count;
            }
            let members: Vec<u32> = (0..20).filter(|&index| array[index as usize] > 0).collect();
            prop_assert!((0..20).map(|index| counts.get(index)).eq(array));
            prop_assert_eq!(counts.last_index(), members.last().copied());
            prop_assert_eq!((set.len() as usize, set.iter().collect()), (members.len(), members));
            prop_assert_eq!(IndexCounts::from(counts.to_string()), counts);
            prop_assert_eq!(&IndexSet::from(set.to_string()), &set);

            let mut retained = set.clone();
            retained.retain(|index| index < size);
            set.truncate(size);
            prop_assert_eq!(set, retained);
        }
    }
}
