//! Manifests, read as kubectl reads them.

mod check;
mod document;
mod pod_fields;
mod pod_values;
mod pods;
mod scalar;
#[cfg(test)]
mod tests;
mod walk;
mod yaml;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
pub use check::{Checked, check};
pub use document::Document;
use serde_json::Value;
use trainyard_engine::kinds::{KINDS, Kind};

use self::yaml::{Parsed, join};

#[derive(Debug, Default, clap::Args)]
pub struct Files {
    /// A manifest, a folder of them, or - for standard input; can be repeated
    #[arg(short = 'f', long = "filename", value_name = "FILE", value_delimiter = ',')]
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    pub paths: Vec<PathBuf>,
    /// Read the folders within a folder too
    #[arg(short = 'R', long)]
    recursive: bool,
}

/// What some files hold.
#[derive(Debug, Default)]
pub struct Manifests {
    pub documents: Vec<Document>,
    pub warnings: Vec<String>,
}

/// Every problem in some manifests, one in each line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.join("; "))]
pub struct Invalid(pub Vec<String>);

impl Files {
    /// Reads the files, which must hold at least one job.
    pub fn read(&self) -> Result<Manifests> {
        let mut manifests = Manifests::default();
        for path in &self.paths {
            self.read_path(path, &mut manifests)?;
        }
        if manifests.jobs().next().is_none() {
            let paths: Vec<_> = self.paths.iter().map(|path| name_of(path)).collect();
            let kinds: Vec<_> = KINDS.iter().map(|kind| kind.resource.kind).collect();
            bail!("no training job in {}: the kinds are {}", paths.join(", "), kinds.join(", "));
        }
        Ok(manifests)
    }

    fn read_path(&self, path: &Path, manifests: &mut Manifests) -> Result<()> {
        let name = name_of(path);
        let unreadable = || format!("cannot read {name}");
        if path == "-" {
            let mut bytes = Vec::new();
            std::io::Read::read_to_end(&mut std::io::stdin(), &mut bytes).with_context(unreadable)?;
            return manifests.add_file(&name, &bytes);
        }
        ensure!(!name.contains("://"), "cannot read {name}: download it, or pipe it to `-f -`");
        if !path.is_dir() {
            return manifests.add_file(&name, &std::fs::read(path).with_context(unreadable)?);
        }
        let mut entries = path.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>).with_context(unreadable)?;
        entries.sort_by_key(std::fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            // A link to a folder is not followed, since it may lead back here.
            let wanted = if entry.file_type().with_context(unreadable)?.is_dir() {
                self.recursive
            } else {
                !path.is_dir() && path.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
            };
            if wanted {
                self.read_path(&path, manifests)?;
            }
        }
        Ok(())
    }
}

fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

impl Manifests {
    pub fn jobs(&self) -> impl Iterator<Item = (&'static Kind, &Document)> {
        self.documents.iter().filter_map(|document| Some((document.job_kind()?, document)))
    }

    pub fn others(&self) -> impl Iterator<Item = &Document> {
        self.documents.iter().filter(|document| document.job_kind().is_none())
    }

    fn add_file(&mut self, file: &str, bytes: &[u8]) -> Result<()> {
        let text = decode(bytes).with_context(|| format!("cannot read {file}"))?;
        let documents = yaml::parse(&text).map_err(|error| anyhow!("{file}:{}: {}", error.line, error.message))?;
        for (number, Parsed { value, lines, repeated }) in (1..).zip(documents) {
            let document =
                Document { object: value, file: file.to_owned(), number, within: String::new(), lines: lines.into() };
            let warning = |field: &String| document.message(field, "is set twice, and the last value counts");
            self.warnings.extend(repeated.iter().map(warning));
            self.add(document)?;
        }
        Ok(())
    }

    fn add(&mut self, mut document: Document) -> Result<()> {
        ensure!(document.object.is_object(), document.message("", "is not an object with an apiVersion and a kind"));
        for field in ["apiVersion", "kind"] {
            let text = document.text(&format!("/{field}"));
            ensure!(!text.is_empty(), document.message(field, "is missing: every Kubernetes object has one"));
            ensure!(text.is_ascii(), document.message(field, format!("{text:?} is not ASCII: type it again")));
            ensure!(
                text == text.trim(),
                document.message(field, format!("{text:?} has spaces around it: remove them"))
            );
        }
        let (api_version, kind) = (document.text("/apiVersion").to_owned(), document.text("/kind").to_owned());
        let (Some(item_kind), Some(_)) = (kind.strip_suffix("List"), document.object.get("items")) else {
            if let Some(meant) = misspelt_job(&api_version, &kind) {
                let (field, right) = match meant.resource.kind {
                    same if same == kind => ("apiVersion", meant.resource.api_version),
                    other => ("kind", other),
                };
                bail!(document.message(field, format!("Trainyard serves no {kind} in {api_version}: use {right}")));
            }
            self.documents.push(document);
            return Ok(());
        };
        let items: Option<Vec<Value>> = serde_json::from_value(document.object["items"].take())
            .map_err(|_| anyhow!(document.message("items", "must be a list")))?;
        for (index, mut object) in items.into_iter().flatten().enumerate() {
            if let Some(fields) = object.as_object_mut() {
                fields.entry("apiVersion").or_insert(api_version.as_str().into());
                fields.entry("kind").or_insert(item_kind.into());
            }
            let within = join(&document.within, &format!("items[{index}]"));
            self.add(Document {
                object,
                within,
                file: document.file.clone(),
                lines: document.lines.clone(),
                ..document
            })?;
        }
        Ok(())
    }
}

/// The job kind of which an object's `apiVersion` or `kind` is probably a misspelling. Such an object would otherwise
/// be taken for one that is not a job.
fn misspelt_job(api_version: &str, kind: &str) -> Option<&'static Kind> {
    if Kind::find(api_version, kind).is_some() {
        return None;
    }
    let group = api_version.split('/').next().unwrap_or_default();
    let is_near = |known: &&Kind| match known.resource {
        it if it.kind == kind => it.api_version != api_version && strsim::osa_distance(it.group(), group) <= 2,
        it => it.api_version == api_version && strsim::osa_distance(&it.kind.to_lowercase(), &kind.to_lowercase()) <= 1,
    };
    KINDS.iter().copied().find(is_near)
}

/// UTF-8, or UTF-16 with a byte order mark, which is what PowerShell's `>` writes.
fn decode(bytes: &[u8]) -> Result<String> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = bytes.as_chunks();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        let invalid = "it is not valid UTF-16: save it as UTF-8";
        ensure!(odd.is_empty(), invalid);
        String::from_utf16(&units).ok().context(invalid)
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.to_vec()).map_err(|error| {
            let line =
                rest.get(..error.utf8_error().valid_up_to()).unwrap_or_default().split(|&it| it == b'\n').count();
            anyhow!("line {line} is not UTF-8: save the file as UTF-8")
        })?,
    };
    ensure!(!text.contains('\0'), "it has NUL bytes: save it as UTF-8");
    Ok(text)
}
