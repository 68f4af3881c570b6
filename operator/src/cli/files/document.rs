//! One object of a manifest, and messages that point to its lines.

use std::fmt;
use std::rc::Rc;

use anyhow::{Result, bail};
use serde_json::Value;
use trainyard_api::common::{Problem, names};
use trainyard_engine::kinds::Kind;

use super::yaml::{Lines, join};

/// One object, and where it was written.
#[derive(Clone, Debug)]
pub struct Document {
    pub object: Value,
    pub(super) file: String,
    /// The document's position among those in its file that are not empty, from 1.
    pub(super) number: usize,
    /// The object's path within the document, if it is an item of a list.
    pub(super) within: String,
    pub(super) lines: Rc<Lines>,
}

impl Document {
    /// An object that was made from flags, and so is in no file.
    pub fn composed(object: Value) -> Self {
        Self { object, file: String::new(), number: 1, within: String::new(), lines: Rc::default() }
    }

    /// The string at a JSON pointer, or an empty one.
    pub fn text(&self, pointer: &str) -> &str {
        self.object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn job_kind(&self) -> Option<&'static Kind> {
        Kind::find(self.text("/apiVersion"), self.text("/kind"))
    }

    /// The object's own namespace, or else the one that `-n` asked for. It is an error if the two differ.
    pub fn namespace<'a>(&'a self, asked: Option<&'a str>) -> Result<Option<&'a str>> {
        match (self.text("/metadata/namespace"), asked) {
            ("", _) => Ok(asked),
            (own, Some(asked)) if own != asked => {
                bail!(self.message("metadata.namespace", format!("is {own}, but -n says {asked}: drop one of them")))
            }
            (own, _) => match names::dns_label("metadata.namespace", own) {
                Some(problem) => bail!(self.message(&problem.field, &problem.message)),
                None => Ok(Some(own)),
            },
        }
    }

    /// A message about a field, led by the file, line and document. An empty `field` means the whole object.
    pub fn message(&self, field: &str, message: impl fmt::Display) -> String {
        let path = join(&self.within, field);
        let line = self.lines.nearest(&path).map(|line| format!(":{line}")).unwrap_or_default();
        let path = if path.is_empty() { path } else { path + ": " };
        if self.file.is_empty() {
            return format!("{path}{message}");
        }
        format!("{}{line}: document {}: {path}{message}", self.file, self.number)
    }

    /// A message for each problem, as [`Self::message`] writes it.
    pub fn messages(&self, problems: &[Problem]) -> Vec<String> {
        problems.iter().map(|problem| self.message(&problem.field, &problem.message)).collect()
    }
}
