//! What can be asked of a connector without a source's options, as about a source that is no longer configured.

use change::state::{State, StateChanges};

use crate::{Connector, EventSyntax, Format1Table, PositionSyntax, SharedStatus, decode, put};

const NAME_KEY: &str = "connector";

/// The items of [`Connector`] that have these names.
#[derive(Clone, Copy)]
pub struct ConnectorKind {
    pub name: &'static str,
    pub schemes: &'static [&'static str],
    pub example_url: &'static str,
    pub replays: bool,
    pub is_pinned: bool,
    pub events: Option<EventSyntax>,
    pub remains: Option<&'static str>,
    pub takes_shared_key: fn(&str) -> bool,
    pub server_of: fn(&State) -> Option<String>,
    pub format_1_tables: fn(&State) -> Vec<Format1Table>,
    pub(crate) positions: PositionSyntax,
    pub(crate) show_remains: fn(&str, &State, &SharedStatus) -> bool,
    wrote_unnamed_state: fn(&State) -> bool,
}

impl ConnectorKind {
    pub fn of<C: Connector>() -> Self {
        Self {
            name: C::NAME,
            schemes: C::SCHEMES,
            example_url: C::EXAMPLE_URL,
            replays: C::REPLAYS,
            is_pinned: C::IS_PINNED,
            events: C::EVENTS,
            remains: C::REMAINS,
            takes_shared_key: C::takes_shared_key,
            server_of: C::server_of,
            format_1_tables: C::format_1_tables,
            positions: C::POSITIONS,
            show_remains: C::show_remains,
            wrote_unnamed_state: C::wrote_unnamed_state,
        }
    }

    /// Whether the URL has one of its schemes.
    pub fn reads(&self, url: &str) -> bool {
        let Some((scheme, _)) = url.trim().split_once("://") else { return false };
        self.schemes.iter().any(|own| own.eq_ignore_ascii_case(scheme))
    }

    /// Whether this is the state of one of its sources.
    pub fn wrote(&self, state: &State) -> bool {
        match state.get(NAME_KEY) {
            Some(name) => decode::<String>(NAME_KEY, name).is_ok_and(|name| name == self.name),
            None => (self.wrote_unnamed_state)(state),
        }
    }

    pub(crate) fn is_any_named_in(state: &State) -> bool {
        state.contains_key(NAME_KEY)
    }

    pub(crate) fn store_name(&self, changes: &mut StateChanges) {
        put(changes, NAME_KEY, &self.name);
    }
}

impl PartialEq for ConnectorKind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
