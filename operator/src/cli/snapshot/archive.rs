//! Packs a tree as a `.tar.gz`. The same files give the same bytes.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use super::tree::{Entry, Tree};
use crate::cli::text::bytes;

/// A snapshot is kept in etcd, which the whole cluster shares.
const MOST_BYTES: usize = 5 << 20;
/// Every file gets this time, in 2020. Python cannot build a wheel from files that are older than 1980.
const MODIFIED: u64 = 1_600_000_000;

pub fn pack(tree: &Tree) -> Result<Vec<u8>> {
    // Writing past the end of the buffer fails, so no more is read once the limit is reached.
    let mut buffer = vec![0; MOST_BYTES];
    let mut free = &mut buffer[..];
    let written = write(tree, &mut free);
    let length = MOST_BYTES - free.len();
    match written {
        Err(_) if length == MOST_BYTES => bail!(tree.too_large(&format!("{} compressed", bytes(MOST_BYTES as u64)))),
        written => written?,
    }
    buffer.truncate(length);
    Ok(buffer)
}

fn write(tree: &Tree, out: impl io::Write) -> Result<()> {
    let mut archive = Builder::new(GzEncoder::new(out, Compression::default()));
    for entry in &tree.entries {
        append(&mut archive, &tree.root, entry).with_context(|| format!("cannot read {}", entry.path.display()))?;
    }
    archive.into_inner()?.finish()?;
    Ok(())
}

fn append(archive: &mut Builder<impl io::Write>, root: &Path, entry: &Entry) -> Result<()> {
    let Entry { path, metadata } = entry;
    let mut header = Header::new_gnu();
    header.set_mode(metadata.permissions().mode() & 0o777);
    header.set_mtime(MODIFIED);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(entry.size());
    if metadata.is_symlink() {
        header.set_entry_type(EntryType::Symlink);
        archive.append_link(&mut header, path, root.join(path).read_link()?)?;
    } else if metadata.is_dir() {
        header.set_entry_type(EntryType::Directory);
        archive.append_data(&mut header, path, io::empty())?;
    } else {
        header.set_entry_type(EntryType::Regular);
        let mut content = File::open(root.join(path))?.take(entry.size());
        archive.append_data(&mut header, path, &mut content)?;
        ensure!(content.limit() == 0, "it shrank while it was read: try again");
    }
    Ok(())
}
