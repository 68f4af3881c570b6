//! Removing what an attempt has left in `/dev/shm`, where it would hold memory and clash with the next attempt's files.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::{fs, io};

const DIR: &str = "/dev/shm";

/// The entries that were there before the first attempt, such as data that an init container has staged.
///
/// A folder among them is kept whole, since listing all of a data set would take too much memory.
pub struct SharedMemory(BTreeSet<OsString>);

impl SharedMemory {
    pub fn note() -> io::Result<Self> {
        fs::read_dir(DIR)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>().map(Self)
    }

    /// Removes every other entry that the agent may remove. It follows no link.
    pub fn clean(&self) {
        for entry in fs::read_dir(DIR).into_iter().flatten().flatten() {
            if !self.0.contains(&entry.file_name()) {
                let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
            }
        }
    }
}
