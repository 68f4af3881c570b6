//! Which files of a folder go into a snapshot. No file's content is read here.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ignore::{DirEntry, WalkBuilder};

use crate::cli::files::Invalid;
use crate::cli::text::{bytes, counted};

/// These two limits bound the time that it takes to find out that a folder is too large.
const MOST_ENTRIES: usize = 50_000;
const MOST_BYTES: u64 = 200 << 20;
const IGNORE_FILE: &str = ".trainyardignore";
const LARGEST_NAMED: usize = 5;

pub struct Tree {
    pub root: PathBuf,
    /// In order of name, each folder before what it holds.
    pub entries: Vec<Entry>,
    pub warnings: Vec<String>,
}

pub struct Entry {
    /// From the root.
    pub path: PathBuf,
    pub metadata: Metadata,
}

pub fn read(folder: &Path) -> Result<Tree> {
    let root = folder.canonicalize().with_context(|| format!("--code: cannot read {}", folder.display()))?;
    ensure!(root.is_dir(), "--code: {} is not a folder: name the folder that holds it", folder.display());
    // Outside a repository, a `.gitignore` further up, such as one for the files of a home folder, is not about this code.
    let is_in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let mut walk = WalkBuilder::new(&root);
    walk.hidden(false).ignore(false).parents(is_in_repository).require_git(is_in_repository);
    walk.add_custom_ignore_filename(IGNORE_FILE).current_dir(&root).sort_by_file_name(Ord::cmp).filter_entry(is_code);

    let mut tree = Tree { root, entries: Vec::new(), warnings: Vec::new() };
    for entry in walk.build() {
        let unreadable = || format!("cannot read all of the code (list what is not needed in {IGNORE_FILE})");
        let entry = match entry {
            Ok(entry) if entry.depth() == 0 => continue,
            // Like git, the walk goes on without a line of an ignore file that is no pattern.
            Err(error) if error.io_error().is_none() => continue,
            entry => entry.with_context(unreadable)?,
        };
        let (path, metadata) = (entry.path().strip_prefix(&tree.root)?, entry.metadata().with_context(unreadable)?);
        if metadata.is_symlink() && leads_out(path, &entry.path().read_link().with_context(unreadable)?) {
            tree.warnings.push(format!("{} links to a place outside the code, which is not sent", path.display()));
        }
        if metadata.is_file() || metadata.is_dir() || metadata.is_symlink() {
            tree.entries.push(Entry { path: path.to_owned(), metadata });
        } else {
            tree.warnings.push(format!("{} is left out, since it is a pipe, a socket or a device", path.display()));
        }
        ensure!(tree.entries.len() <= MOST_ENTRIES, tree.too_large(&counted(MOST_ENTRIES, "file")));
    }
    tree.warn_of_what_is_left_out();
    let size = tree.entries.iter().map(Entry::size).fold(0, u64::saturating_add);
    ensure!(size <= MOST_BYTES, tree.too_large(&format!("{} before compression", bytes(MOST_BYTES))));
    Ok(tree)
}

fn is_code(entry: &DirEntry) -> bool {
    let is_environment = entry.file_type().is_some_and(|it| it.is_dir())
        && ["pyvenv.cfg", "conda-meta"].iter().any(|sign| entry.path().join(sign).exists());
    entry.file_name() != ".git" && !is_environment
}

/// Whether the target of the link at `path` is absolute, or climbs above the root.
fn leads_out(path: &Path, target: &Path) -> bool {
    let step = |depth: usize, component| match component {
        Component::Normal(_) => Some(depth + 1),
        Component::CurDir => Some(depth),
        Component::ParentDir => depth.checked_sub(1),
        Component::RootDir | Component::Prefix(_) => None,
    };
    path.parent().unwrap_or(path).join(target).components().try_fold(0, step).is_none()
}

impl Entry {
    pub fn size(&self) -> u64 {
        if self.metadata.is_file() { self.metadata.len() } else { 0 }
    }
}

impl Tree {
    pub fn files(&self) -> usize {
        self.entries.iter().filter(|entry| !entry.metadata.is_dir()).count()
    }

    /// An ignore rule further up can take far more than its author had in mind.
    fn warn_of_what_is_left_out(&mut self) {
        let has_code = || self.root.read_dir().is_ok_and(|all| all.flatten().any(|entry| entry.file_name() != ".git"));
        if self.entries.is_empty() && has_code() {
            let (root, fix) =
                (self.root.display(), "look at .gitignore here and above, or use --code DIR or --no-code");
            self.warnings.push(format!("everything in {root} is ignored, so the job gets no file: {fix}"));
        }
        let sent: HashSet<_> = self.entries.iter().map(|entry| entry.path.as_path()).chain([Path::new("")]).collect();
        for link in self.entries.iter().filter(|entry| entry.metadata.is_symlink()) {
            let Ok(target) = self.root.join(&link.path).canonicalize() else { continue };
            if let Ok(target) = target.strip_prefix(&self.root)
                && !sent.contains(target)
            {
                self.warnings.push(format!("{} links to {}, which is not sent", link.path.display(), target.display()));
            }
        }
    }

    /// The refusal of a tree that is over a limit. A dataset may be many small files, so folders are named too.
    pub fn too_large(&self, limit: &str) -> Invalid {
        let mut folders = BTreeMap::<_, (u64, usize)>::new();
        let mut largest = Vec::new();
        for entry in self.entries.iter().filter(|entry| !entry.metadata.is_dir()) {
            largest.push((entry.size(), entry.path.display().to_string()));
            if let Some(top) = entry.path.parent().and_then(|parent| parent.iter().next()) {
                let (size, files) = folders.entry(top).or_default();
                (*size, *files) = (size.saturating_add(entry.size()), *files + 1);
            }
        }
        for (name, (size, files)) in folders.into_iter().filter(|(_, (_, files))| *files > 1) {
            largest.push((size, format!("{}/ ({files} files)", name.display())));
        }
        largest.sort_by_key(|(size, _)| Reverse(*size));
        let named: Vec<_> =
            largest.iter().take(LARGEST_NAMED).map(|(size, name)| format!("{name} {}", bytes(*size))).collect();
        Invalid(vec![
            format!("the code in {} is over the limit of {limit}", self.root.display()),
            format!("the largest are {}", named.join(", ")),
            format!(
                "list what is not code in .gitignore or {IGNORE_FILE}, and keep data on a --volume; or use --code DIR or --no-code"
            ),
        ])
    }
}
