//! Reads an Avro schema. Its depth is bounded by the JSON parser's, which is 128.
//!
//! Clients print a schema again before they look it up, so its digest leaves out spelling: the order of attributes,
//! short and full names, `{"type": "int"}` for `"int"`, and `1.0` for `1`.

mod resolution;

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use serde_json::{Map, Value};

pub use self::resolution::check;

const PRIMITIVES: [&str; 8] = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];

type Result<T> = std::result::Result<T, String>;
type Object = Map<String, Value>;

pub struct Schema {
    pub root: Type,
    pub named: Vec<Named>,
}

pub enum Type {
    Primitive(&'static str),
    Array(Box<Type>),
    Map(Box<Type>),
    Union(Vec<Type>),
    /// An index into [`Schema::named`].
    Named(usize),
}

pub struct Named {
    pub name: String,
    pub aliases: Vec<String>,
    pub body: Body,
}

pub enum Body {
    Record(Vec<Field>),
    Enum { symbols: IndexSet<String>, has_default: bool },
    Fixed(u64),
}

pub struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub kind: Type,
    pub has_default: bool,
}

#[derive(Default)]
struct Parser {
    named: Vec<Named>,
    indexes: HashMap<String, usize>,
}

/// Also gives its text without spelling. `referred` are the schemas whose names it may use, each after its own.
pub fn parse<'a>(text: &str, referred: impl IntoIterator<Item = &'a str>) -> Result<(Schema, String)> {
    let mut parser = Parser::default();
    referred.into_iter().try_for_each(|text| parser.read(text).map(drop))?;
    let (root, mut normal) = parser.read(text)?;
    respell(&mut normal);
    Ok((Schema { root, named: parser.named }, normal.to_string()))
}

impl Parser {
    fn read(&mut self, text: &str) -> Result<(Type, Value)> {
        let mut json = serde_json::from_str(text).map_err(|error| format!("its JSON cannot be read: {error}"))?;
        Ok((self.parse(&mut json, "")?, json))
    }

    /// Also rewrites `json` to have full names.
    fn parse(&mut self, json: &mut Value, namespace: &str) -> Result<Type> {
        match json {
            Value::String(name) => self.resolve(name, namespace),
            Value::Array(branches) => self.union(branches, namespace),
            Value::Object(object) => match text_of(object, "type")?.as_str() {
                "array" => Ok(Type::Array(Box::new(self.parse(attribute(object, "items")?, namespace)?))),
                "map" => Ok(Type::Map(Box::new(self.parse(attribute(object, "values")?, namespace)?))),
                kind @ ("record" | "error" | "enum" | "fixed") => self.define(kind, object, namespace),
                _ => {
                    let kind = self.parse(attribute(object, "type")?, namespace)?;
                    if object.len() == 1 || matches!(kind, Type::Named(_)) {
                        *json = attribute(object, "type")?.take();
                    }
                    Ok(kind)
                }
            },
            _ => Err("a type is a name, an object or a list".into()),
        }
    }

    fn resolve(&self, name: &mut String, namespace: &str) -> Result<Type> {
        if let Some(primitive) = PRIMITIVES.iter().find(|primitive| **primitive == name.as_str()) {
            return Ok(Type::Primitive(primitive));
        }
        let found =
            self.indexes.get_key_value(&full_name(name, namespace)).or_else(|| self.indexes.get_key_value(name));
        let (full, index) = found.ok_or_else(|| format!("the type `{name}` is not defined"))?;
        name.clone_from(full);
        Ok(Type::Named(*index))
    }

    fn union(&mut self, branches: &mut [Value], namespace: &str) -> Result<Type> {
        let branches = branches.iter_mut().map(|branch| self.parse(branch, namespace)).collect::<Result<Vec<_>>>()?;
        let mut seen = HashSet::new();
        for branch in &branches {
            let label = branch.label(&self.named);
            if matches!(branch, Type::Union(_)) || !seen.insert(label) {
                return Err(format!("a union holds another union, or `{label}` twice"));
            }
        }
        Ok(Type::Union(branches))
    }

    fn define(&mut self, kind: &str, object: &mut Object, enclosing: &str) -> Result<Type> {
        let declared = object.remove("namespace");
        let name = full_name(&text_of(object, "name")?, declared.as_ref().and_then(Value::as_str).unwrap_or(enclosing));
        let (namespace, short) = name.rsplit_once('.').unwrap_or(("", &name));
        check_name(short)?;
        let index = self.named.len();
        if PRIMITIVES.contains(&name.as_str()) || self.indexes.insert(name.clone(), index).is_some() {
            return Err(format!("the type `{name}` is defined twice"));
        }
        object.insert("name".into(), name.clone().into());
        let aliases = take_aliases(object, namespace)?;
        // A record's fields may refer to the record.
        self.named.push(Named { name: name.clone(), aliases, body: Body::Record(Vec::new()) });
        self.named[index].body = match kind {
            "enum" => enumeration(object)?,
            "fixed" => Body::Fixed(attribute(object, "size")?.as_u64().ok_or("a `size` is a whole number")?),
            _ => Body::Record(self.fields(object, namespace)?),
        };
        Ok(Type::Named(index))
    }

    fn fields(&mut self, record: &mut Object, namespace: &str) -> Result<Vec<Field>> {
        let mut fields = Vec::new();
        let mut seen = HashSet::new();
        for field in attribute(record, "fields")?.as_array_mut().ok_or("`fields` is a list")? {
            let field = field.as_object_mut().ok_or("a field is an object")?;
            let name = text_of(field, "name")?;
            check_name(&name)?;
            if !seen.insert(name.clone()) {
                return Err(format!("a record has two fields named `{name}`"));
            }
            field.retain(|key, value| key != "order" || value != "ascending");
            let kind = self.parse(attribute(field, "type")?, namespace)?;
            fields.push(Field {
                name,
                aliases: take_aliases(field, "")?,
                kind,
                has_default: field.contains_key("default"),
            });
        }
        Ok(fields)
    }
}

impl Type {
    pub fn label<'a>(&self, named: &'a [Named]) -> &'a str {
        match self {
            Self::Primitive(name) => name,
            Self::Array(_) => "array",
            Self::Map(_) => "map",
            Self::Union(_) => "union",
            Self::Named(index) => &named[*index].name,
        }
    }
}

fn enumeration(object: &mut Object) -> Result<Body> {
    let listed = texts(attribute(object, "symbols")?)?;
    listed.iter().try_for_each(|symbol| check_name(symbol))?;
    let symbols: IndexSet<_> = listed.iter().cloned().collect();
    let default = object.get("default").and_then(Value::as_str);
    if symbols.len() < listed.len() || default.is_some_and(|default| !symbols.contains(default)) {
        return Err("an enum has a symbol twice, or a default that is not one of its symbols".into());
    }
    Ok(Body::Enum { symbols, has_default: default.is_some() })
}

fn attribute<'a>(object: &'a mut Object, key: &str) -> Result<&'a mut Value> {
    object.get_mut(key).ok_or_else(|| format!("`{key}` is missing"))
}

fn text_of(object: &mut Object, key: &str) -> Result<String> {
    attribute(object, key)?.as_str().map(str::to_owned).ok_or_else(|| format!("`{key}` is a string"))
}

fn texts(list: &Value) -> Result<Vec<String>> {
    serde::Deserialize::deserialize(list).map_err(|_| "`symbols` and `aliases` are lists of strings".into())
}

/// Leaves them in the object as full names.
fn take_aliases(object: &mut Object, namespace: &str) -> Result<Vec<String>> {
    let listed = object.remove("aliases").map_or(Ok(Vec::new()), |list| texts(&list))?;
    let aliases: Vec<_> = listed.iter().map(|alias| full_name(alias, namespace)).collect();
    if !aliases.is_empty() {
        object.insert("aliases".into(), aliases.clone().into());
    }
    Ok(aliases)
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() { name.to_owned() } else { format!("{namespace}.{name}") }
}

/// As Avro's Java parser does, this accepts the letters of any script.
fn check_name(name: &str) -> Result<()> {
    let is_legal = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_legal { Ok(()) } else { Err(format!("`{name}` is not a legal name")) }
}

fn respell(json: &mut Value) {
    match json {
        Value::Object(object) => {
            object.retain(|key, value| key != "doc" || !value.is_null());
            object.sort_keys();
            object.values_mut().for_each(respell);
        }
        Value::Array(items) => items.iter_mut().for_each(respell),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|value| value.fract() == 0.0 && value.abs() < 1e18) {
                *json = (whole as i64).into();
            }
        }
        _ => {}
    }
}
