//! MariaDB's GTIDs. Each domain is in order, so its last GTID stands for all before it.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MariadbGtid {
    pub domain: u32,
    pub server: u32,
    pub number: u64,
}

impl MariadbGtid {
    pub fn parse_list(text: &str) -> Option<Vec<Self>> {
        let parse = |part: &str| {
            let [domain, server, number] = part.split('-').collect::<Vec<_>>()[..] else { return None };
            Some(Self { domain: domain.parse().ok()?, server: server.parse().ok()?, number: number.parse().ok()? })
        };
        text.split(',').map(str::trim).filter(|part| !part.is_empty()).map(parse).collect()
    }
}

impl fmt::Display for MariadbGtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.domain, self.server, self.number)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct MariadbGtids(BTreeMap<u32, MariadbGtid>);

impl MariadbGtids {
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(MariadbGtid::parse_list(text)?.into_iter().map(|gtid| (gtid.domain, gtid)).collect()))
    }

    pub fn insert(&mut self, gtid: MariadbGtid) {
        self.0.insert(gtid.domain, gtid);
    }

    pub fn iter(&self) -> impl Iterator<Item = &MariadbGtid> {
        self.0.values()
    }

    /// Names those of these that are not in a server's `gtid_binlog_state`, which has the last GTID of each server in
    /// each domain. The number alone would not do, since a promoted replica goes on with the numbers that it missed.
    pub fn missing_from(&self, state: &[MariadbGtid]) -> Option<String> {
        let logged = |gtid: &MariadbGtid| {
            let same = state.iter().find(|other| (other.domain, other.server) == (gtid.domain, gtid.server));
            // Without one of that server, the domain's numbers below this are taken to be there.
            let before = state.iter().filter(|other| other.domain == gtid.domain && other.number < gtid.number);
            same.or(before.max_by_key(|other| other.number)).copied()
        };
        self.ahead_of(&Self(self.iter().filter_map(logged).map(|gtid| (gtid.domain, gtid)).collect()))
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
