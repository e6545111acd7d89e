//! The kinds of source that this build has. [`all`] is the only place in the gateway that names them.

use capture::{Connector, ConnectorKind};
use change::state::State;

/// Something that is made once for each connector, from its types.
pub trait PerConnector {
    fn of<C: Connector>() -> Self;
}

pub fn all<T: PerConnector>() -> Vec<T> {
    vec![T::of::<mysql::MySql>(), T::of::<postgres::Postgres>()]
}

impl PerConnector for ConnectorKind {
    fn of<C: Connector>() -> Self {
        Self::of::<C>()
    }
}

/// The connector that wrote a source's state. It needs no configuration, so it also serves for a removed source.
pub fn of_state(state: &State) -> Option<ConnectorKind> {
    all::<ConnectorKind>().into_iter().find(|kind| kind.wrote(state))
}

/// For a message: the names of the connectors that pass the test, as `A or B`.
pub fn names(test: impl Fn(&ConnectorKind) -> bool) -> String {
    let names: Vec<_> = all().into_iter().filter(test).map(|kind| kind.name).collect();
    names.join(" or ")
}

/// For a message: a URL of each connector, as `A or B`.
pub fn example_urls() -> String {
    let urls: Vec<_> = all::<ConnectorKind>().into_iter().map(|kind| kind.example_url).collect();
    urls.join(" or ")
}
