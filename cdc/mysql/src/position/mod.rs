//! Places in a binlog: by file and offset on one server, and by GTID on any.

mod event;
mod file;
mod mariadb;
mod mysql;

use std::fmt;

pub(super) use event::EVENTS;
pub(super) use file::{FilePosition, LogFile};
pub(super) use mariadb::{MariadbGtid, MariadbGtids};
pub(super) use mysql::{MysqlGtid, MysqlGtids};
use serde::{Deserialize, Serialize};

/// The stream and the number of `uuid[:tag]:23`, `file:23` or `domain-server-23`.
pub(super) fn split(position: &str) -> Option<(&str, u64)> {
    let (stream, number) = match position.rsplit_once(':') {
        Some(parts) => parts,
        None => match position.split('-').collect::<Vec<_>>()[..] {
            [domain, server, number] if domain.parse::<u32>().and(server.parse::<u32>()).is_ok() => (domain, number),
            _ => return None,
        },
    };
    Some((stream, number.parse().ok()?))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Gtid {
    Mysql(MysqlGtid),
    Mariadb(MariadbGtid),
}

impl Gtid {
    /// Whether the two are numbered by one counter.
    pub fn shares_counter(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Mysql(one), Self::Mysql(other)) => one.uuid == other.uuid && one.tag == other.tag,
            (Self::Mariadb(one), Self::Mariadb(other)) => one.domain == other.domain,
            _ => false,
        }
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mysql(gtid) => gtid.fmt(f),
            Self::Mariadb(gtid) => gtid.fmt(f),
        }
    }
}

/// Where to read on from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Resume {
    /// Every transaction that is not in the set.
    Mysql(MysqlGtids),
    Mariadb(MariadbGtids),
    /// MySQL with GTIDs off.
    File(FilePosition),
}

impl Resume {
    /// Reads a GTID set, a list of MariaDB GTIDs or `file:offset`.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let parsed = MysqlGtids::parse(text).map(Self::Mysql).filter(|_| !text.is_empty());
        let parsed = parsed.or_else(|| MariadbGtids::parse(text).map(Self::Mariadb).filter(|_| !text.is_empty()));
        parsed.or_else(|| FilePosition::parse(text).map(Self::File)).ok_or_else(|| {
            format!(
                "`{text}` is not a position: write a GTID set (`3e11fa47-71ca-11e1-9e33-c80aa9429562:1-23`), \
                 MariaDB's GTIDs (`0-1-23`), or a file and offset (`binlog.000004:157`)"
            )
        })
    }

    /// Moves past a whole transaction, or past events that belong to none.
    pub fn advance(&mut self, gtid: Option<&Gtid>, end: &FilePosition) {
        match (self, gtid) {
            (Self::Mysql(set), Some(Gtid::Mysql(gtid))) => set.insert(gtid),
            (Self::Mariadb(set), Some(Gtid::Mariadb(gtid))) => set.insert(*gtid),
            (Self::File(next), _) => next.clone_from(end),
            (Self::Mysql(_) | Self::Mariadb(_), _) => {}
        }
    }

    /// Whether a transaction, known by its GTID or by its start, is before this.
    pub fn includes(&self, gtid: Option<&Gtid>, start: &FilePosition) -> bool {
        match (self, gtid) {
            (Self::Mysql(set), Some(Gtid::Mysql(gtid))) => set.contains(gtid),
            (Self::Mariadb(set), Some(Gtid::Mariadb(gtid))) => {
                set.iter().any(|last| last.domain == gtid.domain && last.number >= gtid.number)
            }
            (Self::File(next), _) => start.file_number().is_some() && !start.has_reached(next),
            (Self::Mysql(_) | Self::Mariadb(_), _) => false,
        }
    }

    /// Reads this as the GTID or the start of one transaction.
    pub fn only(self) -> Option<(Option<Gtid>, FilePosition)> {
        let gtid = match self {
            Self::Mysql(set) => Gtid::Mysql(set.only()?),
            Self::Mariadb(set) => Gtid::Mariadb(*set.iter().next().filter(|_| set.iter().count() == 1)?),
            Self::File(start) => return Some((None, start)),
        };
        Some((Some(gtid), FilePosition::default()))
    }

    /// One position that stands for all of this, for the rows of a snapshot taken here.
    pub fn latest(&self, server_uuid: &str) -> Option<String> {
        match self {
            Self::Mysql(set) => set.latest(server_uuid).map(|gtid| gtid.to_string()),
            Self::Mariadb(set) => set.iter().max_by_key(|gtid| gtid.number).map(ToString::to_string),
            Self::File(_) => None,
        }
    }
}

impl fmt::Display for Resume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Mysql(set) => set.fmt(f),
            Self::Mariadb(set) => set.fmt(f),
            Self::File(next) => next.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn a_position_splits_into_its_server_domain_or_file_and_a_number() {
        let positions = ["uuid:23", "uuid:tag:23", "7-1-23", "binlog.000004:23"];
        assert_eq!(positions.map(split), ["uuid", "uuid:tag", "7", "binlog.000004"].map(|stream| Some((stream, 23))));
        assert_eq!(["uuid:1-5", "a-b-23", "16/B374D848", ""].map(split), [None; 4]);
    }
}
