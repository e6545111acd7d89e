//! A position: the cluster time of a write, as `1709212455:7`. It is the same on every member.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use capture::{EventPlace, EventSyntax, PositionSyntax};
use serde::{Deserialize, Serialize};

const EXPECTED: &str = "a position is a cluster time: its seconds and its `ord`, as `1709212455:7`";

/// How many bits of a position's number are for the writes of one second. With all 32, each pause of 16 seconds would
/// cost an entry in the index of positions.
const ORDER_BITS: u32 = 22;

pub const POSITIONS: PositionSyntax = PositionSyntax {
    split: |text| {
        let time: ClusterTime = text.parse().ok()?;
        Some(("oplog", u64::from(time.seconds()) << ORDER_BITS | u64::from(time.order()).min((1 << ORDER_BITS) - 1)))
    },
    names_stream: str::eq,
    expected: EXPECTED,
};

pub const EVENTS: EventSyntax = EventSyntax {
    place: |field| {
        field("collection")?;
        // A snapshot's is -1.
        let order = field("ord")?.parse::<i64>().ok()?.max(0).unsigned_abs();
        Some(ClusterTime::of(field("ts_ms")?.parse::<u64>().ok()? / 1000, order)?.place())
    },
    parse: |text| Some(text.parse::<ClusterTime>().ok()?.place()),
    compare: |change, event| -> Option<Ordering> {
        Some(change.position()?.parse::<ClusterTime>().ok()?.0.cmp(&event.offset))
    },
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ClusterTime(pub u64);

impl ClusterTime {
    pub fn of(seconds: u64, order: u64) -> Option<Self> {
        Some(Self(u64::from(u32::try_from(seconds).ok()?) << 32 | u64::from(u32::try_from(order).ok()?)))
    }

    /// That of a resume token, which starts with a tag and then has it in hexadecimal.
    pub fn of_token(token: &str) -> Option<Self> {
        u64::from_str_radix(token.strip_prefix("82")?.get(..16)?, 16).ok().map(Self)
    }

    pub fn seconds(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub fn order(self) -> u32 {
        self.0 as u32
    }

    pub fn previous(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    pub fn timestamp(self) -> bson::Timestamp {
        bson::Timestamp { time: self.seconds(), increment: self.order() }
    }

    fn place(self) -> EventPlace {
        EventPlace { offset: self.0, ..EventPlace::default() }
    }
}

impl fmt::Display for ClusterTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.seconds(), self.order())
    }
}

impl FromStr for ClusterTime {
    type Err = &'static str;

    /// Also as the shell prints it: `Timestamp({ t: 1709212455, i: 7 })`.
    fn from_str(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        let pair = match text.strip_prefix("Timestamp(") {
            Some(printed) => printed
                .split_once(',')
                .map(<[_; 2]>::from)
                .map(|pair| pair.map(|part| part.trim_matches(|c: char| !c.is_ascii_digit()))),
            None => text.split_once(':').map(<[_; 2]>::from),
        };
        pair.and_then(|[seconds, order]| Self::of(seconds.parse().ok()?, order.parse().ok()?)).ok_or(EXPECTED)
    }
}

#[test]
fn a_time_is_read_as_it_is_shown_as_the_shell_prints_it_and_from_a_token() {
    let time = ClusterTime::of(1_798_793_170, 18).unwrap();
    for text in [&time.to_string(), "Timestamp({ t: 1798793170, i: 18 })", "Timestamp(1798793170, 18)"] {
        assert_eq!(text.parse(), Ok(time));
    }
    assert_eq!(ClusterTime::of_token("826B3767D2000000122B0429296E1404"), Some(time));
    assert!(["1798793170", "4294967296:1", "a:1", ""].iter().all(|text| text.parse::<ClusterTime>().is_err()));
}
