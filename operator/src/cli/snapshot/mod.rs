//! A folder of code as a compressed archive, and the Secrets that hold it.

mod archive;
#[cfg(test)]
mod tests;
mod tree;

use std::path::Path;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::job::Job;
use super::request::CODE_ANNOTATION;
use super::text::{bytes, counted};

/// The most that a Secret holds.
const PART_BYTES: usize = 1 << 20;

pub struct Snapshot {
    /// The start of its Secrets' names. Its end is random, so that no run relies on Secrets that another run's job is
    /// about to take with it.
    pub name: String,
    pub warnings: Vec<String>,
    /// The start of `name`, which is the same for the same files.
    stem: String,
    archive: Vec<u8>,
    files: usize,
}

impl Snapshot {
    pub fn take(folder: &Path) -> Result<Self> {
        let mut tree = tree::read(folder)?;
        let archive = archive::pack(&tree)?;
        let digest = Sha256::digest(&archive).iter().take(7).fold(0, |number, &byte| number << 8 | u64::from(byte));
        let stem = format!("trainyard-code-{digest:014x}-");
        let (name, warnings) = (stem.clone() + &random_suffix()?, std::mem::take(&mut tree.warnings));
        Ok(Self { name, warnings, stem, archive, files: tree.files() })
    }

    /// Takes the name of a job's snapshot, if that has the same files, so that the job's spec stays as it is.
    pub fn reuse_name_of(&mut self, job: &Job) {
        if let Some(name) = job.meta.annotations.get(CODE_ANNOTATION).filter(|name| name.starts_with(&self.stem)) {
            self.name.clone_from(name);
        }
    }

    pub fn summary(&self) -> String {
        format!("{}, {} compressed", counted(self.files, "file"), bytes(self.archive.len() as u64))
    }

    pub fn secret_names(&self) -> Vec<String> {
        (0..self.archive.len().div_ceil(PART_BYTES)).map(|part| format!("{}-{part}", self.name)).collect()
    }

    /// The Secrets, which stay until the last of their owners has gone.
    pub fn secrets(&self, owners: &[&Job]) -> Vec<Value> {
        // Some clusters let only an admin set `blockOwnerDeletion`.
        let reference = |job: &&Job| {
            let (resource, meta) = (job.kind.resource, &job.meta);
            json!({ "apiVersion": resource.api_version, "kind": resource.kind, "name": meta.name, "uid": meta.uid })
        };
        let owners: Vec<_> = owners.iter().map(reference).collect();
        let secret = |(part, (name, data)): (usize, (String, &[u8]))| {
            json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": { "name": name, "ownerReferences": owners },
                "type": CODE_ANNOTATION,
                "immutable": true,
                "data": { format!("part-{part}"): ByteString(data.to_vec()) },
            })
        };
        self.secret_names().into_iter().zip(self.archive.chunks(PART_BYTES)).enumerate().map(secret).collect()
    }
}

/// Five characters for the end of a name. Like the API server's, they have no vowel, and so spell no word.
pub fn random_suffix() -> Result<String> {
    const ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let mut random = [0; 5];
    getrandom::fill(&mut random).ok().context("the system gives no random numbers")?;
    Ok(random.iter().map(|&byte| char::from(ALPHABET[usize::from(byte) % ALPHABET.len()])).collect())
}
