//! MySQL's GTIDs. A set is exact: a hole in it is a transaction that may still arrive.

use std::collections::BTreeMap;
use std::fmt;

use mysql_async::{GnoInterval, Sid};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const TAG_MAX_CHARS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MysqlGtid {
    pub uuid: Uuid,
    /// Empty for a GTID without a tag.
    pub tag: String,
    pub number: u64,
}

impl fmt::Display for MysqlGtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_stream(f, &self.uuid, &self.tag)?;
        write!(f, ":{}", self.number)
    }
}

fn write_stream(f: &mut fmt::Formatter<'_>, uuid: &Uuid, tag: &str) -> fmt::Result {
    if tag.is_empty() { write!(f, "{uuid}") } else { write!(f, "{uuid}:{tag}") }
}

/// First and last number of each range, in order, with a hole between any two.
type Ranges = Vec<(u64, u64)>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct MysqlGtids(BTreeMap<(Uuid, String), Ranges>);

fn add(ranges: &mut Ranges, first: u64, last: u64) {
    let from = ranges.partition_point(|range| range.1.saturating_add(1) < first);
    let to = ranges.partition_point(|range| range.0 <= last.saturating_add(1));
    let merged = ranges[from..to].iter().fold((first, last), |all, range| (all.0.min(range.0), all.1.max(range.1)));
    ranges.splice(from..to, [merged]);
}

impl MysqlGtids {
    /// Reads the server's form, in which a tag applies to the ranges after it: `uuid:1-9:tag:1-3`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let (uuid, items) = part.split_once(':')?;
            let uuid = Uuid::try_parse(uuid.trim()).ok()?;
            let mut tag = String::new();
            for item in items.split(':').map(str::trim) {
                if item.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
                    let valid =
                        item.len() <= TAG_MAX_CHARS && item.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                    tag = valid.then(|| item.to_ascii_lowercase())?;
                    continue;
                }
                let (first, last) = item.split_once('-').unwrap_or((item, item));
                let first = first.parse::<u64>().ok()?;
                let last = last.parse::<u64>().ok()?;
                if first == 0 || first > last || i64::try_from(last).is_err() {
                    return None;
                }
                add(set.0.entry((uuid, tag.clone())).or_default(), first, last);
            }
        }
        Some(set)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, gtid: &MysqlGtid) {
        add(self.0.entry((gtid.uuid, gtid.tag.clone())).or_default(), gtid.number, gtid.number);
    }

    pub fn contains(&self, gtid: &MysqlGtid) -> bool {
        self.0.get(&(gtid.uuid, gtid.tag.clone())).is_some_and(|ranges| {
            ranges
                .get(ranges.partition_point(|range| range.1 < gtid.number))
                .is_some_and(|range| range.0 <= gtid.number)
        })
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = Self::default();
        for (stream, ranges) in &self.0 {
            let removed = other.0.get(stream).map_or(&[][..], Vec::as_slice);
            let mut kept = Ranges::new();
            for &(mut first, last) in ranges {
                let overlapping = removed[removed.partition_point(|range| range.1 < first)..].iter();
                for range in overlapping.take_while(|range| range.0 <= last) {
                    kept.extend((first < range.0).then(|| (first, range.0 - 1)));
                    first = range.1.saturating_add(1);
                }
                kept.extend((first <= last).then_some((first, last)));
            }
            if !kept.is_empty() {
                rest.0.insert(stream.clone(), kept);
            }
        }
        rest
    }

    /// The highest GTID of the given server, or else of any.
    pub fn latest(&self, server_uuid: &str) -> Option<MysqlGtid> {
        let own = Uuid::try_parse(server_uuid).ok().and_then(|uuid| self.0.get_key_value(&(uuid, String::new())));
        let ((uuid, tag), ranges) = own.or(self.0.first_key_value())?;
        Some(MysqlGtid { uuid: *uuid, tag: tag.clone(), number: ranges.last()?.1 })
    }

    /// The highest GTID of each server and tag.
    pub fn highest(&self) -> impl Iterator<Item = MysqlGtid> {
        let highest = |((uuid, tag), ranges): (&(Uuid, String), &Ranges)| {
            Some(MysqlGtid { uuid: *uuid, tag: tag.clone(), number: ranges.last()?.1 })
        };
        self.0.iter().filter_map(highest)
    }

    /// The set's GTID, if it has exactly one.
    pub fn only(&self) -> Option<MysqlGtid> {
        self.latest("").filter(|gtid| *self == Self::from(gtid))
    }

    /// The form that a binlog request takes.
    pub fn sids(&self) -> Vec<Sid<'static>> {
        let sid = |((uuid, tag), ranges): (&(Uuid, String), &Ranges)| {
            let intervals = ranges.iter().map(|range| GnoInterval::new(range.0, range.1.saturating_add(1))).collect();
            // The driver's tag type is private, so a tag can be given only through its parser.
            let tagged = (!tag.is_empty()).then(|| format!("{uuid}:{tag}:1").parse().ok()).flatten();
            tagged.unwrap_or_else(|| Sid::new(uuid.into_bytes())).with_intervals(intervals)
        };
        self.0.iter().map(sid).collect()
    }
}

impl From<&MysqlGtid> for MysqlGtids {
    fn from(gtid: &MysqlGtid) -> Self {
        let mut set = Self::default();
        set.insert(gtid);
        set
    }
}

impl fmt::Display for MysqlGtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ((uuid, tag), ranges)) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            write_stream(f, uuid, tag)?;
            for (first, last) in ranges {
                if first == last { write!(f, ":{first}") } else { write!(f, ":{first}-{last}") }?;
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for MysqlGtids {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a GTID set")
    }
}

impl From<MysqlGtids> for String {
    fn from(set: MysqlGtids) -> Self {
        set.to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const UUID: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    #[test]
    fn the_servers_tagged_form_is_read_and_holes_stay() {
        let set = MysqlGtids::parse(&format!("{}:1-3:5:Batch:1-2,\n", UUID.to_uppercase())).unwrap();
        assert_eq!(set.to_string(), format!("{UUID}:1-3:5,{UUID}:batch:1-2"));
        assert_eq!(MysqlGtids::parse(&set.to_string()), Some(set));
        assert_eq!(MysqlGtids::parse(&format!("{UUID}:3-1")), None);
    }

    #[test]
    fn sets_agree_with_sets_of_numbers() {
        let mut random = StdRng::seed_from_u64(7);
        let gtid = |number| MysqlGtid { uuid: UUID.parse().unwrap(), tag: String::new(), number };
        for _ in 0..500 {
            let [(a, a_numbers), (b, b_numbers)] = [(); 2].map(|()| {
                let numbers: Vec<u64> = (0..random.random_range(0..30)).map(|_| random.random_range(1..25)).collect();
                let mut set = MysqlGtids::default();
                numbers.iter().for_each(|number| set.insert(&gtid(*number)));
                (set, BTreeSet::from_iter(numbers))
            });
            let rest = a.without(&b);
            let found: BTreeSet<u64> = (0..26).filter(|number| rest.contains(&gtid(*number))).collect();
            assert_eq!(found, &a_numbers - &b_numbers);
            assert_eq!(MysqlGtids::parse(&rest.to_string()), Some(rest));
        }
    }
}
