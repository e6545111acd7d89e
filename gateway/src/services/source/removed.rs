//! A source that is no longer configured stays in the status while its slot holds WAL.
//!
//! The journal says whether it had one, so that needs no login. What the slot holds is asked with the login that the
//! source had, as far as this node still knows it, or with that of a source on the same server.

use std::future::pending;
use std::time::Duration;

use bytes::Bytes;
use capture::AnyOptions;
use change::state::State;
use tiered_storage::{Append, Result, Series, Writer};

use super::entry::Remains;
use super::{SourceEntry, Sources};
use crate::config::PastSource;
use crate::connectors;

const TORN_DOWN_KEY: &str = "gateway/torn-down";
const LOGIN_RETRY: Duration = Duration::from_secs(2);

/// Call at the start of each turn.
pub(super) async fn prepare(entry: &SourceEntry, writer: &mut Writer, is_removed: bool) -> Result<()> {
    let state = writer.state();
    let is_torn_down = state.contains_key(TORN_DOWN_KEY);
    let kind = connectors::of_state(&state).filter(|_| is_removed && !is_torn_down);
    let is_shown = kind.is_some_and(|kind| entry.handle().show_remains(kind, &entry.name, &state));
    entry.remains.send_replace(if is_shown { Remains::Shown } else { Remains::None });
    if is_torn_down && !is_removed {
        writer.append(Append { state: vec![(TORN_DOWN_KEY.to_owned(), None)], ..Append::default() }).await?;
    }
    Ok(())
}

/// Watches the slot until it is gone or torn down, and stores that. It ends only with an error.
pub(super) async fn attend(entry: &SourceEntry, sources: &Sources, writer: &mut Writer) -> Result<()> {
    let mut remains = entry.remains.subscribe();
    if *remains.borrow() != Remains::None {
        let state = writer.state();
        tokio::select! {
            () = watch(entry, sources, &state) => {}
            _ = remains.wait_for(|remains| *remains == Remains::TornDown) => {}
        }
        let state = vec![(TORN_DOWN_KEY.to_owned(), Some(Bytes::from_static(b"true")))];
        writer.append(Append { state, ..Append::default() }).await?;
        writer.committed().await?;
        tracing::info!("the removed source has no slot any more");
        entry.handle().hide_remains();
        entry.remains.send_replace(Remains::None);
    }
    pending().await
}

async fn watch(entry: &SourceEntry, sources: &Sources, state: &State) {
    let past = sources.past(entry).await;
    loop {
        if let Some(options) = sources.login(&entry.name, past.clone(), None) {
            return entry.handle().watch_remains(&options, state).await;
        }
        let why = "this node has no login for its database. Give `logweir teardown` one with `--url`";
        entry.handle().show_remains_unknown(why);
        tokio::time::sleep(LOGIN_RETRY).await;
    }
}

impl Sources {
    /// How to reach the server of a source that may have been removed. The URL of `given` takes the place of its own.
    pub async fn options_of(&self, entry: &SourceEntry, given: Option<AnyOptions>) -> Option<AnyOptions> {
        self.login(&entry.name, self.past(entry).await, given)
    }

    async fn past(&self, entry: &SourceEntry) -> Option<PastSource> {
        if let Some(config) = entry.last_config() {
            return Some(PastSource { options: config.options.clone(), can_log_in: true });
        }
        let found = PastSource::find(&entry.journal()?.bucket().versions(Series::Configuration), &entry.name).await;
        found.inspect_err(|error| tracing::warn!("the source's last settings cannot be read: {error}")).ok()?
    }

    fn login(&self, name: &str, past: Option<PastSource>, given: Option<AnyOptions>) -> Option<AnyOptions> {
        PastSource::reach(past, given).or_else(|| self.login_of_neighbour(name))
    }

    /// The options of a configured source on the same server, under this one's name.
    fn login_of_neighbour(&self, name: &str) -> Option<AnyOptions> {
        let server = self.server_of(name)?;
        let is_neighbour = |entry: &SourceEntry| self.server_of(&entry.name).as_ref() == Some(&server);
        let neighbour =
            self.configured().into_iter().filter(|entry| is_neighbour(entry)).find_map(|entry| entry.last_config())?;
        let mut options = neighbour.options.clone();
        options.name = name.to_owned();
        Some(options)
    }

    /// The name of a source's connector, and what that calls the server with its remains.
    fn server_of(&self, name: &str) -> Option<(&'static str, String)> {
        let state = self.stored_state(name);
        let kind = connectors::of_state(&state)?;
        Some((kind.name, (kind.server_of)(&state)?))
    }
}
