//! The keys of the views.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use events::filter::Filter;
use events::format::{FormatOptions, SourceTypes};
use events::route::Flatten;
use events::transform::{Form, Mask, ViewOptions};
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use wire::is_topic_name;

use super::SourceConfig;
use super::decode::boolean;
use super::error::{ConfigError, Under};
use super::quantity::{self, Span};
use super::topics::Topics;
use super::view_base::{FromKeys, Shards};

pub(super) const MAX_VIEWS: usize = 10_000;
/// How many views may lie between a view and its stored topic.
const MAX_DEPTH: usize = 8;

/// Kafka's limit.
const MAX_NAME_BYTES: usize = 249;

#[derive(Clone, Debug, PartialEq)]
pub struct ViewConfig {
    pub name: String,
    /// A captured topic or another view. With `shards` it is their list in brackets, which is no topic's name.
    pub from: String,
    pub shards: Option<Arc<Shards>>,
    pub options: ViewOptions,
    pub delay: Option<Duration>,
    pub conflate: Option<Duration>,
    /// By their names, the settings of the sources that would compact `from`, or some shard, if it is theirs.
    pub compacted_by: Vec<(String, Arc<Topics>)>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["from"]))]
pub(super) struct ViewKeys {
    /// A captured topic or another view; or a pattern of captured topics, or a list of them and of patterns.
    from: Option<FromKeys>,
    /// With many topics, adds a record's own to its key. Default: true.
    unique_keys: Option<bool>,
    /// The key's field for it. Default: `__dbz__physicalTableIdentifier`.
    key_field: Option<String>,
    /// An SQL condition on the row's columns and the operation.
    #[serde(rename = "where", deserialize_with = "given")]
    condition: Option<String>,
    /// The columns to show. Default: all.
    #[serde(deserialize_with = "given")]
    columns: Option<Vec<String>>,
    /// By column: `redact`, `blank`, `{hash: {salt: ...}}` or `{first: N}`.
    masks: IndexMap<String, Mask>,
    /// Default: its base's.
    format: Option<FormatOptions>,
    /// Whether the value is the new row alone.
    flatten: Option<FormKeys>,
    /// A share of the keys, as 0.05 or 5%.
    sample: Option<String>,
    /// Holds each change back until this long after its commit.
    delay: Option<Span>,
    /// Serves only the last change of each key in windows of this length.
    conflate: Option<Span>,
    /// Whether a row outside the filter is deleted where it is not known that the view held it.
    retractions: Option<bool>,
}

/// For a key that, left empty by a slip, must not pass for an absent one and show everything.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// Each view comes after its base. An error is under the name of a view.
pub(super) fn build(
    views: IndexMap<String, ViewKeys>,
    sources: &[SourceConfig],
) -> Result<Vec<ViewConfig>, ConfigError> {
    if views.len() > MAX_VIEWS {
        return Err(format!("there may be at most {MAX_VIEWS} views").into());
    }
    let views = views.into_iter().map(|(name, keys)| keys.build(&name).under(&name)).collect::<Result<Vec<_>, _>>()?;
    let bases: HashMap<_, _> = views.iter().map(|view| (view.name.clone(), view.from.clone())).collect();
    let mut by_depth = Vec::new();
    for mut view in views {
        let listed = view.shards.as_ref().map(|shards| &shards.topics.names);
        if let Some(other) = listed.into_iter().flatten().find(|name| bases.contains_key(*name)) {
            return Err(format!(
                "`{other}` is a view, and a list has captured topics; make a view of this one instead"
            ))
            .under("from")
            .under(&view.name);
        }
        if !bases.contains_key(&view.from) {
            let compacting = sources.iter().filter(|source| match view.shards {
                Some(_) => source.topics.compacts_any(),
                None => source.topics.compacts(&view.from),
            });
            view.compacted_by = compacting.map(|source| (source.options.name.clone(), source.topics.clone())).collect();
        }
        let chain = std::iter::successors(Some(&view.from), |name| bases.get(*name)).take(MAX_DEPTH + 2);
        let chain: Vec<_> = chain.collect();
        let error = match chain.len() - 1 {
            _ if chain.contains(&&view.name) => "this view is made from itself; name a captured topic".to_owned(),
            depth @ ..=MAX_DEPTH => {
                by_depth.push((depth, view));
                continue;
            }
            _ => format!("at most {MAX_DEPTH} views may lie between a view and a captured topic"),
        };
        return Err(error).under("from").under(&view.name);
    }
    by_depth.sort_by_key(|(depth, _)| *depth);
    Ok(by_depth.into_iter().map(|(_, view)| view).collect())
}

impl ViewKeys {
    fn build(self, name: &str) -> Result<ViewConfig, ConfigError> {
        if !is_topic_name(name) {
            let rule = "ASCII letters, digits, `_`, `-` and `.`";
            return Err(format!("a view is a topic, so its name has 1 to {MAX_NAME_BYTES} {rule}").into());
        }
        self.check()?;
        let from = self.from.ok_or("the key `from` is missing; name a topic, as in `from: shop.app.orders`")?;
        let (from, shards) = from.build(self.unique_keys, self.key_field)?;
        let filter = self.condition.map(|text| Filter::parse(&text).map_err(|error| error.to_string()));
        let options = ViewOptions {
            filter: filter.transpose().under("where")?,
            sample: self.sample.as_deref().map(share).transpose().under("sample")?,
            columns: self.columns,
            masks: self.masks.into_iter().collect(),
            format: self.format,
            form: self.flatten.map(|keys| keys.0),
            retractions: self.retractions,
            former_names: Vec::new(),
            shard: None,
        };
        Ok(ViewConfig {
            name: name.to_owned(),
            from,
            shards,
            compacted_by: Vec::new(),
            options,
            delay: quantity::span(self.delay, Duration::ZERO..=quantity::YEAR).under("delay")?.filter(|d| !d.is_zero()),
            conflate: quantity::span(self.conflate, Duration::from_millis(1)..=quantity::DAY).under("conflate")?,
        })
    }

    fn check(&self) -> Result<(), ConfigError> {
        if self.columns.as_ref().is_some_and(Vec::is_empty) {
            return Err("list at least one column, or remove the key to show them all").under("columns");
        }
        if self.format.as_ref().is_some_and(|format| format.source_types != SourceTypes::default()) {
            return Err("a view has its source's; set it there").under("source_types").under("format");
        }
        if matches!(&self.flatten, Some(FormKeys(Form::Flat(Flatten { topic_column: Some(_), .. })))) {
            return Err("a view is one topic; use a route, or a view for each value")
                .under("topic_column")
                .under("flatten");
        }
        let is_unsalted = |(_, mask): &(&String, &Mask)| matches!(mask, Mask::Hash { salt } if salt.is_empty());
        match self.masks.iter().find(is_unsalted) {
            Some((column, _)) => Err("without a salt a hash can be guessed; give one").under(column).under("masks"),
            None => Ok(()),
        }
    }
}

/// Reads `0.05` or `5%`.
fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let share = number.trim().parse().ok().map(|number: f64| number / whole);
    share
        .filter(|share| *share > 0.0 && *share <= 1.0)
        .ok_or("expected a share above 0 and up to 1, such as 0.05 or 5%")
}

/// `true`, `false`, or the keys of a `flatten` route.
struct FormKeys(Form);

impl<'de> Deserialize<'de> for FormKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FlagOrMap).map(Self)
    }
}

impl JsonSchema for FormKeys {
    fn schema_name() -> Cow<'static, str> {
        "FormKeys".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut map = Flatten::json_schema(generator);
        map.remove("description");
        if let Some(Value::Object(keys)) = map.get_mut("properties") {
            // `ViewKeys::check` refuses it.
            keys.shift_remove("topic_column");
        }
        json_schema!({ "anyOf": [{ "type": "boolean" }, map] })
    }
}

struct FlagOrMap;

impl<'de> Visitor<'de> for FlagOrMap {
    type Value = Form;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("true, false, or a map such as `deletes: rewrite`")
    }

    fn visit_bool<E>(self, is_flat: bool) -> Result<Form, E> {
        Ok(if is_flat { Form::Flat(Flatten::default()) } else { Form::Envelope })
    }

    fn visit_str<E: serde::de::Error>(self, word: &str) -> Result<Form, E> {
        let flag = boolean(word).ok_or_else(|| E::invalid_value(serde::de::Unexpected::Str(word), &self))?;
        self.visit_bool(flag)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Form, A::Error> {
        Flatten::deserialize(MapAccessDeserializer::new(map)).map(Form::Flat)
    }
}
