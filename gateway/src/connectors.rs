//! The kinds of source that this build has. [`list`] is the only place in the gateway that names them.

use capture::{Connector, ConnectorKind};
use change::state::State;
use events::format::dialect::{self, Dialect};

/// Something that is made once for each connector, from its types.
pub trait PerConnector {
    fn of<C: Connector>() -> Self;
}

fn list<T: PerConnector>() -> Vec<T> {
    vec![
        T::of::<mysql::MySql>(),
        T::of::<postgres::Postgres>(),
        T::of::<mongodb::MongoDb>(),
        T::of::<rocksdb::RocksDb>(),
        T::of::<files::Files>(),
    ]
}

/// Whoever has a connector can also read the names of its engines.
pub fn all<T: PerConnector>() -> Vec<T> {
    register_dialects();
    list()
}

/// History is rendered with no source configured, so a process does this before anything else.
pub fn register_dialects() {
    list::<&[&dyn Dialect]>().into_iter().flatten().for_each(|each| dialect::register(*each));
}

impl PerConnector for &'static [&'static dyn Dialect] {
    fn of<C: Connector>() -> Self {
        C::DIALECTS
    }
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
