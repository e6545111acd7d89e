//! Reads a JSON Schema, of any draft from 4 to 2020-12, into the parts that Confluent's rules compare.
//!
//! A part says one thing. A schema that says several, such as a `type` and an `enum`, is an `allOf` of them.

mod addresses;
mod compatibility;
mod containers;
mod part;

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value};

use self::addresses::Addresses;
pub use self::compatibility::check;
use self::part::{Bound, Combination, Others, Part, PartId, Properties, Tuple};

const PARTS_MAX: usize = 500_000;

/// The keywords that give a schema without a `type` away, and the bounds of each type.
const TYPES: [(&str, &[&str], &[&str]); 4] = [
    ("array", &["items", "additionalItems", "prefixItems", "uniqueItems", "contains"], &["minItems", "maxItems"]),
    (
        "object",
        &[
            "properties",
            "required",
            "additionalProperties",
            "patternProperties",
            "dependencies",
            "dependentRequired",
            "dependentSchemas",
            "propertyNames",
        ],
        &["minProperties", "maxProperties"],
    ),
    ("number", &["multipleOf"], &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]),
    ("string", &["pattern", "format"], &["minLength", "maxLength"]),
];

type Result<T> = std::result::Result<T, String>;
type Object = Map<String, Value>;

/// The first part is the whole.
pub struct Schema {
    parts: Vec<Part>,
}

/// Works through a list, so that no chain of `$ref`s deepens the stack.
struct Loader<'a> {
    addresses: Addresses<'a>,
    /// From draft 2019-09 on, the keywords beside a `$ref` count.
    is_modern: bool,
    parts: Vec<Part>,
    known: HashMap<*const Value, PartId>,
    waiting: Vec<(PartId, &'a Value)>,
}

/// Also gives its JSON. `referred` has the name and the text of each schema that a `$ref` may name.
pub fn parse(text: &str, referred: &[(&str, &str)]) -> Result<(Schema, Value)> {
    let read = |text| serde_json::from_str::<Value>(text).map_err(|error| format!("its JSON cannot be read: {error}"));
    let root = read(text)?;
    let referred = referred.iter().map(|(name, text)| Ok((*name, read(text)?))).collect::<Result<Vec<_>>>()?;
    let mut loader = Loader {
        addresses: Addresses::new(&root, &referred)?,
        is_modern: root["$schema"].as_str().is_some_and(|draft| draft.contains("/draft/20")),
        parts: Vec::new(),
        known: HashMap::new(),
        waiting: Vec::new(),
    };
    loader.schema(&root);
    while let Some((id, json)) = loader.waiting.pop() {
        if loader.parts.len() > PARTS_MAX {
            return Err(format!("it has more than {PARTS_MAX} parts"));
        }
        loader.parts[id] = loader.load(json)?;
    }
    Ok((Schema { parts: loader.parts }, root))
}

/// The keyword's value, if it is there. `read` gives `None` unless it is `what`.
fn keyword<'a, T>(
    object: &'a Object,
    name: &str,
    what: &str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<Option<T>> {
    object.get(name).map(|json| read(json).ok_or_else(|| format!("`{name}` is {what}"))).transpose()
}

fn names<T: FromIterator<String>>(list: &Value) -> Option<T> {
    list.as_array()?.iter().map(|name| name.as_str().map(str::to_owned)).collect()
}

/// The same for equal values.
fn spelt(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    value
        .as_f64()
        .filter(|number| value.is_f64() && number.fract() == 0.0)
        .map_or_else(|| sorted.to_string(), |whole| whole.to_string())
}

impl<'a> Loader<'a> {
    fn add(&mut self, part: Part) -> PartId {
        self.parts.push(part);
        self.parts.len() - 1
    }

    fn schema(&mut self, json: &'a Value) -> PartId {
        if let Some(id) = self.known.get(&std::ptr::from_ref(json)) {
            return *id;
        }
        let id = self.add(Part::Anything);
        self.known.insert(json, id);
        self.waiting.push((id, json));
        id
    }

    fn list(&mut self, list: impl IntoIterator<Item = &'a Value>) -> Vec<PartId> {
        list.into_iter().map(|json| self.schema(json)).collect()
    }

    fn combine(&mut self, combination: Combination, parts: Vec<Part>) -> Part {
        Part::Combined(combination, parts.into_iter().map(|part| self.add(part)).collect())
    }

    fn load(&mut self, json: &'a Value) -> Result<Part> {
        let object = match json {
            Value::Bool(allows) => return Ok(if *allows { Part::Anything } else { Part::Nothing }),
            Value::Object(object) => object,
            _ => return Err("a schema is an object, `true` or `false`".to_owned()),
        };
        let mut parts = Vec::new();
        if let Some(address) = keyword(object, "$ref", "a string", Value::as_str)? {
            let target = self.addresses.find(json, address)?;
            let part = Part::Reference(self.schema(target));
            if !self.is_modern {
                return Ok(part);
            }
            parts.push(part);
        }
        parts.extend(
            keyword(object, "enum", "a list", Value::as_array)?.map(|all| Part::Enum(all.iter().map(spelt).collect())),
        );
        for combination in [Combination::All, Combination::Any, Combination::One] {
            let branches = keyword(object, combination.keyword(), "a list", Value::as_array)?;
            let distinct = branches.map(|branches| branches.iter().collect::<IndexSet<_>>());
            parts.extend(distinct.map(|branches| Part::Combined(combination, self.list(branches))));
        }
        parts.extend(object.get("not").map(|json| Part::Not(self.schema(json))));
        parts.extend(object.get("const").map(|value| Part::Const(spelt(value))));
        self.add_types(object, &mut parts)?;
        parts.extend(["if", "then", "else"].iter().any(|name| object.contains_key(*name)).then_some(Part::Conditional));
        Ok(if parts.len() > 1 { self.combine(Combination::All, parts) } else { parts.pop().unwrap_or(Part::Anything) })
    }

    fn add_types(&mut self, object: &'a Object, parts: &mut Vec<Part>) -> Result<()> {
        let one_or_list =
            |json: &Value| json.as_str().map(|name| IndexSet::from([name.to_owned()])).or_else(|| names(json));
        let declared: IndexSet<String> =
            keyword(object, "type", "a name or a list of names", one_or_list)?.unwrap_or_default();
        let typed = declared.iter().map(|name| self.typed(name, object)).collect::<Result<Vec<_>>>()?;
        match object.get("type") {
            Some(Value::Array(_)) => parts.push(self.combine(Combination::Any, typed)),
            _ => parts.extend(typed),
        }
        for (name, keywords, bounds) in TYPES {
            let is_declared = declared.contains(name) || name == "number" && declared.contains("integer");
            // Generators give numbers a `format` too.
            let counts =
                |keyword: &&str| object.contains_key(*keyword) && (*keyword != "format" || declared.is_empty());
            if !is_declared && keywords.iter().chain(bounds).any(counts) {
                parts.push(self.typed(name, object)?);
            }
        }
        Ok(())
    }

    fn typed(&mut self, name: &str, object: &'a Object) -> Result<Part> {
        let bounds = bounds(if name == "integer" { "number" } else { name }, object)?;
        Ok(match name {
            "null" => Part::Null,
            "boolean" => Part::Boolean,
            "string" => Part::Text {
                bounds,
                pattern: keyword(object, "pattern", "a string", Value::as_str)?.map(str::to_owned),
            },
            "number" | "integer" => {
                let step =
                    keyword(object, "multipleOf", "a number above zero", |json| json.as_f64().filter(|it| *it > 0.0))?;
                Part::Number { bounds, step, is_integer: name == "integer" }
            }
            "array" => Part::Array(bounds, Box::new(self.tuple(object)?)),
            "object" => Part::Object(bounds, Box::new(self.properties(object)?)),
            _ => return Err(format!("`{name}` is not a type")),
        })
    }

    fn others(&mut self, json: Option<&'a Value>) -> Others {
        match json {
            None | Some(Value::Bool(true)) => Others::Allowed,
            Some(Value::Bool(false)) => Others::Forbidden,
            Some(json) => Others::Like(self.schema(json)),
        }
    }

    fn tuple(&mut self, object: &'a Object) -> Result<Tuple> {
        let (each, first, others) =
            match (keyword(object, "prefixItems", "a list", Value::as_array)?, object.get("items")) {
                (Some(first), others) => (None, &first[..], others),
                (None, Some(Value::Array(first))) => (None, &first[..], object.get("additionalItems")),
                (None, each) => (each, &[][..], object.get("additionalItems")),
            };
        Ok(Tuple {
            each: each.map(|json| self.schema(json)),
            first: self.list(first),
            others: self.others(others),
            is_unique: keyword(object, "uniqueItems", "true or false", Value::as_bool)?.unwrap_or(false),
        })
    }

    fn properties(&mut self, object: &'a Object) -> Result<Properties> {
        let members =
            |name| Ok::<_, String>(keyword(object, name, "an object", Value::as_object)?.into_iter().flatten());
        let mut properties = Properties {
            named: members("properties")?
                .map(|(name, json)| (name.clone(), (self.schema(json), json.get("default").is_some())))
                .collect(),
            patterned: members("patternProperties")?
                .map(|(pattern, json)| (pattern.clone(), self.schema(json)))
                .collect(),
            required: keyword(object, "required", "a list of names", names)?.unwrap_or_default(),
            others: self.others(object.get("additionalProperties")),
            needed_names: IndexMap::new(),
            needed_schemas: IndexMap::new(),
        };
        for (name, json) in
            members("dependencies")?.chain(members("dependentRequired")?).chain(members("dependentSchemas")?)
        {
            match names(json) {
                Some(needed) => drop(properties.needed_names.insert(name.clone(), needed)),
                None => drop(properties.needed_schemas.insert(name.clone(), self.schema(json))),
            }
        }
        Ok(properties)
    }
}

fn bounds(of_type: &str, object: &Object) -> Result<Vec<Bound>> {
    let all = TYPES.iter().filter(|(name, ..)| *name == of_type).flat_map(|(.., bounds)| *bounds);
    // In draft 4 an exclusive bound is a flag.
    let is_flag = |name: &str| name.starts_with("exclusive") && object.get(name).is_some_and(Value::is_boolean);
    let read = |name: &&'static str| {
        keyword(object, name, "a number", Value::as_f64).map(|limit| Some((*name, limit?))).transpose()
    };
    all.filter(|name| !is_flag(name)).filter_map(read).collect()
}
