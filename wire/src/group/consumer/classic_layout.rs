//! The bytes in which classic consumers state their subscriptions, and are told their assignments.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes};

use crate::strings::{put_string, take_string};

/// Each topic with some of its partitions.
pub(crate) type NamedPartitions = Vec<(String, Vec<i32>)>;

/// Its topics, and the partitions that it still holds. Later versions only add fields.
pub(crate) fn read_subscription(mut bytes: Bytes) -> Option<(BTreeSet<String>, NamedPartitions)> {
    let version = bytes.try_get_i16().ok()?;
    let topics = list(&mut bytes, name)?.into_iter().collect();
    let mut owned = || {
        user_data(&mut bytes)?;
        partitions(&mut bytes)
    };
    Some((topics, if version >= 1 { owned().unwrap_or_default() } else { Vec::new() }))
}

/// Its partitions, and whether its assignor has added data of its own.
pub(super) fn read_assignment(mut bytes: Bytes) -> Option<(NamedPartitions, bool)> {
    if bytes.is_empty() {
        return Some(Default::default());
    }
    bytes.try_get_i16().ok()?;
    Some((partitions(&mut bytes)?, user_data(&mut bytes).is_some_and(|data| !data.is_empty())))
}

/// Version 0 of a subscription or, with partitions, of an assignment.
pub(crate) fn write(topics: &[(&str, Option<&[i32]>)]) -> Bytes {
    let mut out = vec![0, 0];
    out.put_i32(topics.len() as i32);
    for (topic, partitions) in topics {
        put_string(&mut out, Some(topic));
        if let Some(partitions) = partitions {
            out.put_i32(partitions.len() as i32);
            partitions.iter().for_each(|number| out.put_i32(*number));
        }
    }
    out.put_i32(-1); // no user data
    out.into()
}

/// More than a request may name, so that a few bytes for each cannot take much memory.
const ITEMS_MAX: i32 = 200_000;

fn list<T>(bytes: &mut Bytes, item: impl Fn(&mut Bytes) -> Option<T>) -> Option<Vec<T>> {
    let count = bytes.try_get_i32().ok().filter(|count| *count <= ITEMS_MAX)?;
    (0..count).map(|_| item(bytes)).collect()
}

fn name(bytes: &mut Bytes) -> Option<String> {
    String::from_utf8(take_string(bytes)?.into()).ok()
}

fn partitions(bytes: &mut Bytes) -> Option<NamedPartitions> {
    list(bytes, |bytes| Some((name(bytes)?, list(bytes, |bytes| bytes.try_get_i32().ok())?)))
}

fn user_data(bytes: &mut Bytes) -> Option<Bytes> {
    let length = usize::try_from(bytes.try_get_i32().ok()?).unwrap_or(0);
    (length <= bytes.len()).then(|| bytes.split_to(length))
}
