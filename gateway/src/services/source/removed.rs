//! A source that is no longer configured stays in the status while its slot holds WAL.
//!
//! The journal says whether it had one, so that needs no login. What the slot holds is asked with the login that the
//! source had, as far as this node still knows it, or with that of a source on the same server.

use std::future::pending;
use std::time::Duration;

use bytes::Bytes;
use capture::{DatabaseUrl, Source, SourceOptions};
use change::state::State;
use tiered_storage::{Append, Result, Series, Writer};

use super::view::Remains;
use super::{SourceView, Sources};
use crate::config::Former;

const TORN_DOWN_KEY: &str = "gateway/torn-down";
const LOGIN_RETRY: Duration = Duration::from_secs(2);

/// Call at the start of each turn.
pub(super) async fn prepare(view: &SourceView, writer: &mut Writer, is_removed: bool) -> Result<()> {
    let state = writer.state();
    let is_torn_down = state.contains_key(TORN_DOWN_KEY);
    let is_shown = is_removed && !is_torn_down && view.handle().show_remains(&view.name, &state);
    view.remains.send_replace(if is_shown { Remains::Shown } else { Remains::None });
    if is_torn_down && !is_removed {
        writer.append(Append { state: vec![(TORN_DOWN_KEY.to_owned(), None)], ..Append::default() }).await?;
    }
    Ok(())
}

/// Watches the slot until it is gone or torn down, and stores that. It ends only with an error.
pub(super) async fn attend(view: &SourceView, sources: &Sources, writer: &mut Writer) -> Result<()> {
    let mut remains = view.remains.subscribe();
    if *remains.borrow() != Remains::None {
        let state = writer.state();
        tokio::select! {
            () = watch(view, sources, &state) => {}
            _ = remains.wait_for(|remains| *remains == Remains::TornDown) => {}
        }
        let state = vec![(TORN_DOWN_KEY.to_owned(), Some(Bytes::from_static(b"true")))];
        writer.append(Append { state, ..Append::default() }).await?;
        writer.committed().await?;
        tracing::info!("the removed source has no slot any more");
        view.handle().hide_remains();
        view.remains.send_replace(Remains::None);
    }
    pending().await
}

async fn watch(view: &SourceView, sources: &Sources, state: &State) {
    let (handle, former) = (view.handle(), sources.former(view).await);
    loop {
        match sources.login(&view.name, former.clone(), None) {
            Some(options) => return handle.watch_remains(Some(&options), state).await,
            None => drop(tokio::time::timeout(LOGIN_RETRY, handle.watch_remains(None, state)).await),
        }
    }
}

impl Sources {
    /// How to reach the server of a source that may have been removed. `url` takes the place of its own.
    pub async fn options_of(&self, view: &SourceView, url: Option<DatabaseUrl>) -> Option<SourceOptions> {
        self.login(&view.name, self.former(view).await, url)
    }

    async fn former(&self, view: &SourceView) -> Option<Former> {
        if let Some(config) = view.last_config() {
            return Some(Former { options: config.options.clone(), can_log_in: true });
        }
        let found = Former::find(&view.journal()?.bucket().versions(Series::Configuration), &view.name).await;
        found.inspect_err(|error| tracing::warn!("the source's last settings cannot be read: {error}")).ok()?
    }

    fn login(&self, name: &str, former: Option<Former>, url: Option<DatabaseUrl>) -> Option<SourceOptions> {
        if url.is_some() || former.as_ref().is_some_and(|former| former.can_log_in) {
            return Former::reach(former, name, url);
        }
        let cluster = Source::cluster_of(&self.stored_state(name))?;
        let is_neighbour =
            |view: &SourceView| Source::cluster_of(&self.stored_state(&view.name)).as_ref() == Some(&cluster);
        let neighbour =
            self.views().into_iter().filter(|view| is_neighbour(view)).find_map(|view| view.last_config())?;
        let SourceOptions { url, tls, .. } = neighbour.options.clone();
        Some(SourceOptions { tls, ..SourceOptions::new(name.to_owned(), url) })
    }
}
