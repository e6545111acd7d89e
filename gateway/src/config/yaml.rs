//! YAML text as a tree that knows its lines, with aliases, merge keys and variables resolved.
//!
//! Every copy that an alias makes is charged to the same budget as the text itself, so the tree's size and depth are
//! bounded whatever the file says.
//!
//! Only the parser is a crate's. The tree is ours because a serde YAML crate quotes the lines around an error, and so
//! their passwords, and because a variable must be expanded inside one value, with the written form kept for the
//! bucket.

use std::collections::HashMap;

use indexmap::IndexMap;
use indexmap::map::Slice;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, StructureStyle};

use super::error::{ConfigError, Step, Under};
use super::secrecy::{Secrecy, SecrecyMark};
use super::variables::{self, Environment};

const MAX_DEPTH: usize = 32;
const MAX_VALUES: usize = 250_000;
const MAX_TEXT_BYTES: usize = 16 << 20;
const MAX_KEY_BYTES: usize = 16 << 10;
const MERGE_KEY: &str = "<<";

#[derive(Clone, Default)]
pub(super) struct Node {
    /// For the value of a key, the key's line.
    pub line: usize,
    pub value: Value,
}

#[derive(Clone, Default)]
pub(super) enum Value {
    #[default]
    Empty,
    Scalar(Scalar),
    List(Vec<Node>),
    Map(IndexMap<String, Node>),
}

#[derive(Clone)]
pub(super) struct Scalar {
    pub text: String,
    pub is_quoted: bool,
    /// As it was written, if that is not `text`.
    pub template: Option<String>,
    pub secrecy: SecrecyMark,
}

/// Values may be secret.
impl std::fmt::Debug for Node {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Node").finish_non_exhaustive()
    }
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Node> {
        if let Value::Map(entries) = &self.value { entries.get(key) } else { None }
    }

    /// None, unless it is a map.
    pub fn entries(&self) -> &Slice<String, Node> {
        if let Value::Map(entries) = &self.value { entries.as_slice() } else { Slice::new() }
    }

    /// Puts a URL that has no variables at `path`, making maps on the way.
    pub fn insert_url(&mut self, path: &[&str], url: &str) {
        let Some((key, rest)) = path.split_first() else {
            let template = url.contains("${").then(|| url.replace("${", "$${"));
            let scalar = Scalar { text: url.to_owned(), is_quoted: true, template, secrecy: SecrecyMark::default() };
            scalar.secrecy.raise_to(Secrecy::Url);
            self.value = Value::Scalar(scalar);
            return;
        };
        let mut entries = match std::mem::take(&mut self.value) {
            Value::Map(entries) => entries,
            _ => IndexMap::new(),
        };
        entries.entry((*key).to_owned()).or_default().insert_url(rest, url);
        self.value = Value::Map(entries);
    }

    pub fn text(&self) -> Option<&str> {
        let Value::Scalar(scalar) = &self.value else { return None };
        Some(&scalar.text)
    }

    /// Replaces the variables in a map's own keys.
    pub fn expand_keys(&mut self, environment: Environment<'_>) -> Result<(), ConfigError> {
        let Value::Map(entries) = &mut self.value else { return Ok(()) };
        for (key, node) in std::mem::take(entries) {
            let line = node.line;
            let refusal = |message: String| ConfigError::new(message).on_line(line);
            if entries
                .insert(variables::expand(&key, environment, None, MAX_KEY_BYTES).map_err(refusal)?, node)
                .is_some()
            {
                return Err(refusal("with its variables replaced, this key is given twice; keep one".to_owned()));
            }
        }
        Ok(())
    }

    /// Gives an error the line of its key, or of the nearest key above it that the file has.
    pub fn locate(&self, error: ConfigError) -> ConfigError {
        let mut node = self;
        for step in &error.path {
            let child = match (step, &node.value) {
                (Step::Key(key), _) => node.get(key),
                (Step::Index(index), Value::List(items)) => items.get(*index),
                (Step::Index(_), _) => None,
            };
            let Some(child) = child else { break };
            node = child;
        }
        error.on_line(node.line)
    }
}

/// `stand_in` takes the place of variables that are not set, which are otherwise errors.
pub(super) fn parse(text: &str, environment: Environment<'_>, stand_in: Option<&str>) -> Result<Node, ConfigError> {
    let parser = Parser::new_from_str(text);
    let mut reader = Reader { parser, environment, stand_in, anchors: HashMap::new(), budget: Budget::default() };
    let mut root = Node { line: 1, value: Value::Empty };
    while let Some((event, line)) = reader.next()? {
        let document = reader.node(event, line, 0)?;
        match (&root.value, &document.value) {
            (_, Value::Empty) => {}
            (Value::Empty, _) => root = document,
            _ => return Err(ConfigError::new("a second document starts here; remove the `---` above").on_line(line)),
        }
    }
    Ok(root)
}

#[derive(Default)]
struct Budget {
    values: usize,
    text_bytes: usize,
}

impl Budget {
    fn charge(&mut self, text: &str, depth: usize) -> Result<(), ConfigError> {
        self.values += 1;
        self.text_bytes += text.len();
        if depth > MAX_DEPTH {
            return Err(format!("the configuration is nested more than {MAX_DEPTH} deep").into());
        }
        if self.values > MAX_VALUES || self.text_bytes > MAX_TEXT_BYTES {
            let limit = format!("{MAX_VALUES} values or {} MiB", MAX_TEXT_BYTES >> 20);
            return Err(format!("with its aliases expanded, the configuration has more than {limit}").into());
        }
        Ok(())
    }

    fn charge_copy(&mut self, node: &Node, depth: usize) -> Result<(), ConfigError> {
        self.charge(node.text().unwrap_or_default(), depth)?;
        match &node.value {
            Value::Empty | Value::Scalar(_) => Ok(()),
            Value::List(items) => items.iter().try_for_each(|item| self.charge_copy(item, depth + 1)),
            Value::Map(entries) => entries.iter().try_for_each(|(key, value)| {
                self.text_bytes += key.len();
                self.charge_copy(value, depth + 1)
            }),
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    environment: Environment<'a>,
    stand_in: Option<&'a str>,
    anchors: HashMap<usize, Node>,
    budget: Budget,
}

impl<'a> Reader<'a> {
    /// The next event that starts a node, with its line; `None` at the end of a list, a map or the file.
    fn next(&mut self) -> Result<Option<(Event<'a>, usize)>, ConfigError> {
        while let Some(parsed) = self.parser.next_event() {
            let (event, span) = parsed.map_err(|error| {
                let advice = "indent with plain spaces, and put a value that has punctuation in 'single quotes'";
                ConfigError::new(format!("this is not valid YAML ({}); {advice}", error.info()))
                    .on_line(error.marker().line())
            })?;
            match event {
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ if event.is_node() => return Ok(Some((event, span.start.line()))),
                _ => {}
            }
        }
        Ok(None)
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node, ConfigError> {
        let on_line = |error: ConfigError| error.on_line(line);
        let node = Node { line, value: self.value(&event, depth).map_err(on_line)? };
        if let Some(anchor) = event.anchor_id() {
            self.budget.charge_copy(&node, depth).map_err(on_line)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    fn value(&mut self, event: &Event<'a>, depth: usize) -> Result<Value, ConfigError> {
        self.budget.charge("", depth)?;
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Err("YAML reads a leading `!` as a tag; put the value in 'single quotes'".into());
        }
        if let Some(anchor) = event.alias_id() {
            let node = self.anchors.get(&anchor).ok_or("an alias refers to the value that holds it")?;
            self.budget.charge_copy(node, depth)?;
            return Ok(node.value.clone());
        }
        match (event.scalar(), event) {
            (Some((text, style)), _) => self.scalar(text, !is_plain(style) || event.tag().is_some()),
            (None, Event::SequenceStart { .. }) => self.list(depth),
            (None, _) => self.map(matches!(event, Event::MappingStart { style: StructureStyle::Flow, .. }), depth),
        }
    }

    fn scalar(&mut self, template: &str, is_quoted: bool) -> Result<Value, ConfigError> {
        if !is_quoted && ["", "~", "null", "Null", "NULL"].contains(&template) {
            return Ok(Value::Empty);
        }
        if !is_quoted && template.contains(":\u{a0}") {
            return Err("a colon is followed by a no-break space, as in text from a web page; type a plain one".into());
        }
        let room = MAX_TEXT_BYTES.saturating_sub(self.budget.text_bytes);
        let text = variables::expand(template, self.environment, self.stand_in, room)?;
        self.budget.text_bytes += text.len();
        let template = (text != template).then(|| template.to_owned());
        Ok(Value::Scalar(Scalar { text, is_quoted, template, secrecy: SecrecyMark::default() }))
    }

    fn list(&mut self, depth: usize) -> Result<Value, ConfigError> {
        let mut items = Vec::new();
        while let Some((event, line)) = self.next()? {
            items.push(self.node(event, line, depth + 1).map_err(|error| error.in_item(items.len()))?);
        }
        Ok(Value::List(items))
    }

    fn map(&mut self, is_inline: bool, depth: usize) -> Result<Value, ConfigError> {
        let mut entries = IndexMap::new();
        let mut merged = Vec::new();
        while let Some((event, line)) = self.next()? {
            let Some((key, _)) = event.scalar() else {
                let message = "a key must be a word; put text that starts with `[`, `{` or `*` in 'single quotes'";
                return Err(ConfigError::new(message).on_line(line));
            };
            let Some((event, value_line)) = self.next()? else { break };
            if is_inline && event.scalar().is_some_and(|(text, style)| is_plain(style) && ["", "~"].contains(&text)) {
                // Most likely the rest of a value that had a comma in it, so it is not quoted.
                let message = "an entry within `{ }` has no value; put text that has `{` or `,` in 'single quotes'";
                return Err(ConfigError::new(message).on_line(line));
            }
            let value = self.node(event, value_line, depth + 1).under(key)?.value;
            if key == MERGE_KEY {
                merged.push(Node { line, value });
            } else if entries.insert(key.to_owned(), Node { line, value }).is_some() {
                return Err(ConfigError::new("this key is given twice; keep one").under(key).on_line(line));
            }
        }
        for node in merged {
            merge(node, &mut entries)?;
        }
        Ok(Value::Map(entries))
    }
}

fn is_plain(style: ScalarStyle) -> bool {
    matches!(style, ScalarStyle::Plain { .. })
}

/// Adds the entries of a merge key's map, or list of maps, whose keys are not taken.
fn merge(node: Node, entries: &mut IndexMap<String, Node>) -> Result<(), ConfigError> {
    match node.value {
        Value::Map(more) => {
            for (key, node) in more {
                entries.entry(key).or_insert(node);
            }
        }
        Value::List(maps) => maps.into_iter().try_for_each(|map| merge(map, entries))?,
        Value::Empty | Value::Scalar(_) => return Err(ConfigError::new("`<<` takes a map").on_line(node.line)),
    }
    Ok(())
}
