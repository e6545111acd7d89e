//! Partial JSON updates: the log holds edits, which are applied to the before image as a replica applies them.

use std::borrow::Cow;

use super::binary::Value;
use super::{MAX_DEPTH, TOO_DEEP};
use crate::values::Malformed;
use crate::values::input::Input;

const BAD_PATH: Malformed = Malformed("a partial JSON update whose path cannot be read");
const NO_TARGET: Malformed = Malformed("a partial JSON update that does not fit the old document");

type Members<'a> = Vec<(Cow<'a, [u8]>, Node<'a>)>;

/// A document in which only the containers on the way to an edit are taken apart.
pub enum Node<'a> {
    Binary(Value<'a>),
    Open { is_object: bool, members: Members<'a> },
}

enum Edit<'a> {
    Replace(Node<'a>),
    Insert(Node<'a>),
    Remove,
}

/// One step of a path.
enum Leg<'a> {
    Key(Cow<'a, [u8]>),
    Index(usize),
    FromLast(usize),
}

impl<'a> Node<'a> {
    pub fn apply(&mut self, diffs: &'a [u8]) -> Result<(), Malformed> {
        // Containers that share no bytes cannot have more members than the document has bytes.
        let mut members_left = diffs.len() + if let Self::Binary(value) = self { value.data.0.len() } else { 0 };
        let mut input = Input(diffs);
        while !input.is_empty() {
            let operation = input.byte()?;
            let path = input.packed_bytes()?;
            let mut value = || input.packed_bytes().map(|bytes| Self::Binary(Value::of_document(bytes)));
            let edit = match operation {
                0 => Edit::Replace(value()?),
                1 => Edit::Insert(value()?),
                2 => Edit::Remove,
                _ => return Err(Malformed("an unknown kind of partial JSON update")),
            };
            let path = str::from_utf8(path).ok().and_then(|path| path.strip_prefix('$')).ok_or(BAD_PATH)?;
            self.edit(path, edit, &mut members_left)?;
        }
        Ok(())
    }

    fn edit(&mut self, mut path: &'a str, edit: Edit<'a>, members_left: &mut usize) -> Result<(), Malformed> {
        let mut node = self;
        for _ in 0..MAX_DEPTH {
            let leg = Leg::take(&mut path).ok_or(BAD_PATH)?;
            let members = node.open(matches!(leg, Leg::Key(_)), members_left)?;
            let place = leg.find(members);
            if !path.is_empty() {
                node = &mut members[place.map_err(|_| NO_TARGET)?].1;
                continue;
            }
            match (edit, leg, place) {
                (Edit::Replace(value), _, Ok(index)) => members[index].1 = value,
                (Edit::Remove, _, Ok(index)) => drop(members.remove(index)),
                (Edit::Insert(value), Leg::Key(key), Err(index)) => members.insert(index, (key, value)),
                (Edit::Insert(value), Leg::Index(_) | Leg::FromLast(_), Ok(index) | Err(index)) => {
                    members.insert(index, (Cow::default(), value));
                }
                _ => return Err(NO_TARGET),
            }
            return Ok(());
        }
        Err(TOO_DEEP)
    }

    fn open(&mut self, as_object: bool, members_left: &mut usize) -> Result<&mut Members<'a>, Malformed> {
        if let Self::Binary(value) = self {
            let container = value.container()?.ok_or(NO_TARGET)?;
            let is_object = container.is_object;
            let members = container.map(|member| member.map(|(key, value)| (key.into(), Self::Binary(value))));
            let members = members.collect::<Result<Members, _>>()?;
            *members_left = members_left.checked_sub(members.len()).ok_or(NO_TARGET)?;
            *self = Self::Open { is_object, members };
        }
        match self {
            Self::Open { is_object, members } if *is_object == as_object => Ok(members),
            _ => Err(NO_TARGET),
        }
    }
}

impl<'a> Leg<'a> {
    /// Reads `.key`, `."key"`, `[3]`, `[last]` or `[last-3]` from the front of a path.
    fn take(path: &mut &'a str) -> Option<Self> {
        let (leg, rest) = match path.split_at_checked(1)? {
            ("[", rest) => {
                let (index, rest) = rest.split_once(']')?;
                let leg = match index.strip_prefix("last") {
                    None => Self::Index(index.parse().ok()?),
                    Some("") => Self::FromLast(0),
                    Some(offset) => Self::FromLast(offset.strip_prefix('-')?.parse().ok()?),
                };
                (leg, rest)
            }
            (".", rest) if rest.starts_with('"') => {
                let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<String>();
                (Self::Key(strings.next()?.ok()?.into_bytes().into()), rest.get(strings.byte_offset()..)?)
            }
            (".", rest) => {
                let (key, rest) = rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()));
                (Self::Key(key.as_bytes().into()), rest)
            }
            _ => return None,
        };
        *path = rest;
        Some(leg)
    }

    /// Where the member is, or else where it would go. Keys are kept by length, then by bytes.
    fn find(&self, members: &Members) -> Result<usize, usize> {
        match self {
            Self::Key(key) => members.binary_search_by_key(&(key.len(), &**key), |(key, _)| (key.len(), &**key)),
            Self::Index(index) if *index < members.len() => Ok(*index),
            Self::Index(_) => Err(members.len()),
            Self::FromLast(offset) => members.len().checked_sub(offset.saturating_add(1)).ok_or(0),
        }
    }
}
