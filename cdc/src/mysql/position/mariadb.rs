//! MariaDB's GTIDs. Each domain is in order, so its last GTID stands for all before it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::mysql) struct MariadbGtid {
    pub domain: u32,
    pub server: u32,
    pub number: u64,
}

impl fmt::Display for MariadbGtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.domain, self.server, self.number)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(in crate::mysql) struct MariadbGtids(BTreeMap<u32, MariadbGtid>);

impl MariadbGtids {
    pub fn parse(text: &str) -> Option<Self> {
        let mut set = Self::default();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let [domain, server, number] = part.split('-').collect::<Vec<_>>()[..] else { return None };
            let (domain, server, number) = (domain.parse().ok()?, server.parse().ok()?, number.parse().ok()?);
            set.insert(MariadbGtid { domain, server, number });
        }
        Some(set)
    }

    pub fn insert(&mut self, gtid: MariadbGtid) {
        self.0.insert(gtid.domain, gtid);
    }

    pub fn iter(&self) -> impl Iterator<Item = &MariadbGtid> {
        self.0.values()
    }

    /// Names what this has reached and `other` has not.
    pub fn ahead_of(&self, other: &Self) -> Option<String> {
        let ranges = self.iter().filter_map(|gtid| {
            let behind = other.0.get(&gtid.domain).map_or(0, |other| other.number);
            (behind < gtid.number).then(|| match (MariadbGtid { number: behind + 1, ..*gtid }) {
                first if first == *gtid => gtid.to_string(),
                first => format!("{first} to {gtid}"),
            })
        });
        Some(ranges.collect::<Vec<_>>().join(", ")).filter(|ranges| !ranges.is_empty())
    }
}

impl fmt::Display for MariadbGtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))
    }
}

impl TryFrom<String> for MariadbGtids {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a list of MariaDB GTIDs")
    }
}

impl From<MariadbGtids> for String {
    fn from(set: MariadbGtids) -> Self {
        set.to_string()
    }
}
