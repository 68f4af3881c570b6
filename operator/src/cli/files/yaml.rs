//! From text to JSON values, with the line of every field.
//!
//! A manifest must mean here what it means to `kubectl apply`, so the parser's events are used directly. The library's
//! deserializer gives merge keys another precedence, and has no option for two forms that kubectl accepts: a bare `-`
//! in a flow sequence, and a comment with no space before it.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, StrInput};

use super::scalar;

const DEEPEST: usize = 100;
const MOST_REPAIRS: usize = 100;
/// How many bytes aliases may expand to. The API server takes 3 MiB for one object.
const ALIAS_BUDGET: usize = 16 << 20;

/// One document that is not empty.
#[derive(Debug, Default)]
pub struct Parsed {
    pub value: Value,
    pub lines: Lines,
    /// The paths of keys that are written twice.
    pub repeated: Vec<String>,
}

/// The line of each path, such as `spec.tasks[0].name`.
#[derive(Debug, Default)]
pub struct Lines(HashMap<String, usize>);

impl Lines {
    /// The line of a field or, if it is missing or came from an alias, of the nearest one around it.
    pub fn nearest(&self, mut path: &str) -> Option<usize> {
        while !path.is_empty() && !self.0.contains_key(path) {
            path = path.rsplit_once(['.', '[']).map_or("", |(parent, _)| parent);
        }
        self.0.get(path).copied()
    }
}

/// The path of a field within another.
pub fn join(parent: &str, field: &str) -> String {
    if parent.is_empty() || field.is_empty() { format!("{parent}{field}") } else { format!("{parent}.{field}") }
}

#[derive(Debug)]
pub struct Error {
    pub line: usize,
    pub message: String,
    repair: Option<Repair>,
}

/// A character's position, and the text to put before and after it, to make valid YAML 1.2 of something that only
/// kubectl accepts.
type Repair = (usize, &'static str, &'static str);

impl Error {
    fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), repair: None }
    }
}

pub fn parse(text: &str) -> Result<Vec<Parsed>, Error> {
    let as_yaml = parse_yaml(text).map_err(|error| with_likely_cause(error, text));
    if !text.trim_start().starts_with('{') {
        return as_yaml;
    }
    // JSON objects may follow each other with no `---` between them, as `jq` prints them.
    match serde_json::Deserializer::from_str(text).into_iter().collect::<Result<Vec<Value>, _>>() {
        Ok(mut values) => {
            values.iter_mut().for_each(scalar::tidy_numbers);
            let mut places = as_yaml.unwrap_or_default().into_iter();
            Ok(values.into_iter().map(|value| Parsed { value, ..places.next().unwrap_or_default() }).collect())
        }
        Err(error) => as_yaml.map_err(|_| Error::new(error.line(), format!("invalid JSON: {error}"))),
    }
}

fn parse_yaml(text: &str) -> Result<Vec<Parsed>, Error> {
    // kubectl reads each document as a file of its own, so files that were joined may keep their byte order marks.
    let mut text = text.replace("---\n\u{feff}", "---\n").replace("---\r\n\u{feff}", "---\r\n");
    for _ in 0..MOST_REPAIRS {
        let result = Reader::new(&text).documents();
        let Err(Error { repair: Some((position, before, after)), .. }) = result else { return result };
        let Some((at, character)) = text.char_indices().nth(position) else { return result };
        text.replace_range(at..at + character.len_utf8(), &format!("{before}{character}{after}"));
    }
    Reader::new(&text).documents()
}

/// Adds a likely cause to a syntax error. Pasting from a web page or a chat leaves marks that are hard to see, and the
/// parser fails only a line or two later.
fn with_likely_cause(error: Error, text: &str) -> Error {
    let near = (1..).zip(text.lines()).take(error.line).skip(error.line.saturating_sub(3));
    let mut causes = near.filter_map(|(line, text)| {
        let cause = match text {
            _ if text.starts_with("```") => "this is a Markdown fence: remove it",
            _ if text.starts_with("//") => "neither JSON nor YAML has // comments: remove this line",
            _ if text.contains('\u{a0}') => "this line has a no-break space: use a plain one",
            _ => return None,
        };
        Some(Error::new(line, format!("{}; {cause}", error.message)))
    });
    causes.next().unwrap_or(error)
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    line: usize,
    anchors: HashMap<usize, Value>,
    expanded: usize,
    document: Parsed,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            parser: Parser::new_from_str(text),
            line: 1,
            anchors: HashMap::new(),
            expanded: 0,
            document: Parsed::default(),
        }
    }

    fn documents(mut self) -> Result<Vec<Parsed>, Error> {
        let mut documents = Vec::new();
        loop {
            match self.next()? {
                Event::StreamEnd => return Ok(documents),
                Event::DocumentStart(..) => {
                    let event = self.next()?;
                    self.document.lines.0.insert(String::new(), self.line);
                    self.document.value = self.node(event, "", 0)?;
                    documents.extend(Some(std::mem::take(&mut self.document)).filter(|it| !it.value.is_null()));
                }
                _ => {}
            }
        }
    }

    fn error(&self, message: impl Into<String>) -> Error {
        Error::new(self.line, message)
    }

    /// The next event that bears on the data.
    fn next(&mut self) -> Result<Event<'a>, Error> {
        loop {
            let (event, span) =
                self.parser.next().ok_or_else(|| self.error("the file ends too soon"))?.map_err(|error| {
                    let repair = match error.kind() {
                        // As in `command: [python, -]`.
                        ErrorKind::PlainScalarStartsWithDashFlowIndicator => Some((error.marker().index(), "'", "'")),
                        ErrorKind::CommentNotSeparated => Some((error.marker().index(), " ", "")),
                        _ => None,
                    };
                    Error { repair, ..Error::new(error.marker().line(), format!("invalid YAML: {}", error.info())) }
                })?;
            self.line = span.start.line();
            let is_boundary =
                matches!(event, Event::DocumentStart(..) | Event::StreamEnd | Event::SequenceEnd | Event::MappingEnd);
            if is_boundary || event.is_node() {
                return Ok(event);
            }
        }
    }

    fn node(&mut self, event: Event<'a>, path: &str, depth: usize) -> Result<Value, Error> {
        if depth > DEEPEST {
            return Err(self.error(format!("nested more than {DEEPEST} deep")));
        }
        let (value, anchor) = match event {
            Event::Scalar(text, style, anchor, tag) => {
                let tag = tag.as_ref().and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
                let value = scalar::resolve(&text, style == ScalarStyle::Plain, tag.as_deref());
                (value.map_err(|message| self.error(format!("{path}: {message}")))?, anchor)
            }
            Event::SequenceStart(_, anchor, _) => (self.sequence(path, depth)?.into(), anchor),
            Event::MappingStart(_, anchor, _) => (self.mapping(path, depth)?.into(), anchor),
            Event::Alias(anchor) => return self.alias(anchor, depth),
            _ => return Err(self.error("a value is missing")),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<Value, Error> {
        let value = self.anchors.get(&anchor).ok_or_else(|| self.error("an alias stands within its own anchor"))?;
        let (bytes, height) = measure(value);
        self.expanded += bytes;
        if self.expanded > ALIAS_BUDGET || depth + height > DEEPEST {
            return Err(self.error("the aliases expand to more than a cluster would take"));
        }
        Ok(value.clone())
    }

    fn sequence(&mut self, path: &str, depth: usize) -> Result<Vec<Value>, Error> {
        let mut items = Vec::new();
        loop {
            let event = self.next()?;
            if event == Event::SequenceEnd {
                return Ok(items);
            }
            let path = format!("{path}[{}]", items.len());
            self.document.lines.0.insert(path.clone(), self.line);
            items.push(self.node(event, &path, depth + 1)?);
        }
    }

    fn mapping(&mut self, path: &str, depth: usize) -> Result<Map<String, Value>, Error> {
        let (mut fields, mut written) = (Map::new(), HashSet::new());
        loop {
            let event = self.next()?;
            let merges = match &event {
                Event::MappingEnd => return Ok(fields),
                event => event.scalar() == Some(("<<", ScalarStyle::Plain)),
            };
            let key = match self.node(event, path, depth + 1)? {
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => return Err(self.error("a key must be text: is this a template that was not filled in?")),
            };
            let field = join(path, &key);
            self.document.lines.0.insert(field.clone(), self.line);
            let event = self.next()?;
            let value = self.node(event, &field, depth + 1)?;
            if merges {
                self.merge(value, &mut fields)?;
                continue;
            }
            if !written.insert(key.clone()) {
                self.document.repeated.push(field);
            }
            fields.insert(key, value);
        }
    }

    /// Applies a `<<` key. Among several sources, the first one takes precedence. As in kubectl, and unlike in the YAML
    /// specification, they also override the keys that are written above the `<<`.
    fn merge(&self, sources: Value, fields: &mut Map<String, Value>) -> Result<(), Error> {
        let sources = if let Value::Array(several) = sources { several } else { vec![sources] };
        for source in sources.into_iter().rev() {
            let Value::Object(source) = source else { return Err(self.error("<< takes a map or a list of maps")) };
            fields.extend(source);
        }
        Ok(())
    }
}

/// About how many bytes a value takes, and how deep it is.
fn measure(value: &Value) -> (usize, usize) {
    let add = |(bytes, height): (usize, usize), (key, child): (usize, &Value)| {
        let (child_bytes, child_height) = measure(child);
        (bytes + key + child_bytes, height.max(child_height + 1))
    };
    let own = (size_of::<Value>(), 0);
    match value {
        Value::Array(items) => items.iter().map(|item| (0, item)).fold(own, add),
        Value::Object(fields) => fields.iter().map(|(key, child)| (key.len(), child)).fold(own, add),
        scalar => (own.0 + scalar.as_str().map_or(0, str::len), 0),
    }
}
