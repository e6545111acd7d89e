//! The place that an event's `source` block gives: that of its rows event, which is inside a transaction.

use capture::{EventPlace, EventSyntax};

use super::FilePosition;

pub(crate) const EVENTS: EventSyntax = EventSyntax {
    place: |field| {
        let place = place_of(&FilePosition::new(field("file")?, field("pos")?.parse().ok()?))?;
        Some(EventPlace { row: field("row").and_then(|row| row.parse().ok()).unwrap_or(0), ..place })
    },
    parse: |text| place_of(&FilePosition::parse(text.trim())?),
    compare: |change, event| {
        let own = FilePosition::new(change.text("file")?, change.number("pos")?).numbers()?;
        Some(own.cmp(&(event.file, event.offset)))
    },
};

fn place_of(position: &FilePosition) -> Option<EventPlace> {
    position.numbers().map(|(file, offset)| EventPlace { file, offset, ..EventPlace::default() })
}
