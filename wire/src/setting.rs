//! Settings under Kafka's names, of topics, groups and brokers alike: what each takes, and how a request edits them.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use self::Values::{AnyOf, Boolean, Int, Long, OffsetReset, OneOf, Ratio, Replicas, Within};

const VALUE_MAX_BYTES: usize = 256;

/// The settings that do not follow their default.
pub type Given = BTreeMap<String, String>;

/// With their codes in DescribeConfigs.
#[derive(Clone, Copy)]
pub(crate) enum ValueType {
    Boolean = 1,
    Text = 2,
    Int = 3,
    Long = 5,
    Double = 6,
    List = 7,
}

#[derive(Clone, Copy)]
pub(crate) enum Values {
    Boolean,
    /// From this number up.
    Int(i32),
    Long(i64),
    Within(i32, i32),
    Ratio,
    OneOf(&'static [&'static str]),
    AnyOf(&'static [&'static str]),
    Replicas,
    OffsetReset,
}

#[derive(Clone, Copy)]
pub(crate) struct Setting {
    pub name: &'static str,
    pub default: &'static str,
    values: Values,
}

pub(crate) const fn setting(name: &'static str, default: &'static str, values: Values) -> Setting {
    Setting { name, default, values }
}

/// What a request does to one setting.
#[derive(Clone)]
pub(crate) enum Edit {
    /// `None` goes back to the default.
    Set(Option<String>),
    Append(String),
    Subtract(String),
}

/// As it follows a setting's name in the log.
impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set(Some(value)) => write!(f, " = {value:?}"),
            Self::Set(None) => f.write_str(" to its default"),
            Self::Append(items) => write!(f, " += {items:?}"),
            Self::Subtract(items) => write!(f, " -= {items:?}"),
        }
    }
}

pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

/// The age in `by_duration:PnDTnHnMnS`.
pub(crate) fn reset_age(value: &str) -> Option<Duration> {
    let span: jiff::Span =
        value.strip_prefix("by_duration:").filter(|age| age.starts_with(['P', 'p']))?.parse().ok()?;
    span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

impl Setting {
    /// `kind` says whose settings these are.
    pub fn among(mut all: impl Iterator<Item = Self>, kind: &str, name: &str) -> Result<Self, String> {
        all.find(|setting| setting.name == name)
            .ok_or_else(|| format!("Unknown {kind} config name: {name:.VALUE_MAX_BYTES$}"))
    }

    pub fn value_in<'a>(&self, given: &'a Given) -> &'a str {
        given.get(self.name).map_or(self.default, String::as_str)
    }

    pub fn value_type(&self) -> ValueType {
        match self.values {
            Boolean => ValueType::Boolean,
            Int(_) | Within(..) => ValueType::Int,
            Long(_) => ValueType::Long,
            Ratio => ValueType::Double,
            OneOf(_) | OffsetReset => ValueType::Text,
            AnyOf(_) | Replicas => ValueType::List,
        }
    }

    /// The error says what is wrong with the value.
    pub fn edit(&self, given: &mut Given, edit: &Edit) -> Result<(), String> {
        let value = match edit {
            Edit::Set(value) => value.as_deref().map(|value| value.trim().to_owned()),
            Edit::Append(added) => Some(self.edited_list(given, added, "")?),
            Edit::Subtract(removed) => Some(self.edited_list(given, "", removed)?),
        };
        match value {
            Some(value) => self.check(&value).map(|()| given.insert(self.name.to_owned(), value))?,
            None => given.remove(self.name),
        };
        Ok(())
    }

    fn edited_list(&self, given: &Given, added: &str, removed: &str) -> Result<String, String> {
        if !matches!(self.value_type(), ValueType::List) {
            return Err(format!("{} is not a list: set it instead.", self.name));
        }
        self.check(added).and_then(|()| self.check(removed))?;
        let mut list = Vec::new();
        for item in items(self.value_in(given)).chain(items(added)) {
            if !list.contains(&item) && items(removed).all(|gone| gone != item) {
                list.push(item);
            }
        }
        Ok(list.join(","))
    }

    fn check(&self, value: &str) -> Result<(), String> {
        let (is_valid, expected) = match self.values {
            Boolean => (value.to_lowercase().parse::<bool>().is_ok(), "true or false".to_owned()),
            Int(min) => (value.parse().is_ok_and(|int: i32| int >= min), format!("a 32-bit integer from {min}")),
            Long(min) => (value.parse().is_ok_and(|long: i64| long >= min), format!("a 64-bit integer from {min}")),
            Within(min, max) => {
                (value.parse().is_ok_and(|int| (min..=max).contains(&int)), format!("from {min} to {max}"))
            }
            Ratio => (value.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)), "from 0 to 1".to_owned()),
            OneOf(words) => (words.contains(&value), format!("one of {}", words.join(", "))),
            AnyOf(words) => (items(value).all(|item| words.contains(&item)), format!("any of {}", words.join(", "))),
            Replicas => (true, format!("at most {VALUE_MAX_BYTES} bytes")),
            OffsetReset => (
                matches!(value, "earliest" | "latest") || reset_age(value).is_some(),
                "earliest, latest, or an age such as by_duration:PT1H".to_owned(),
            ),
        };
        if is_valid && value.len() <= VALUE_MAX_BYTES {
            return Ok(());
        }
        Err(format!("Invalid value {value:.VALUE_MAX_BYTES$} for {}: it must be {expected}.", self.name))
    }
}
