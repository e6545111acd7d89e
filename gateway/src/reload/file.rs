//! Follows the configuration file and the files of secrets.
//!
//! The path is polled, which sees a rewrite, an editor's rename and a swapped link alike, on any file system.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::ensure;
use tokio::time::{Instant, sleep};

use super::change::Proposal;
use super::{LiveConfig, Rejection};
use crate::config::{self, Config};

/// A file is taken once it has stayed the same from one look to the next.
const POLL: Duration = Duration::from_millis(250);
/// A file that is the last one cut short may be valid, and still being written.
const CUT_SHORT_WAIT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(5);
const SECRETS_POLL: Duration = Duration::from_secs(1);

/// Differs after any write or replacement. `None` if there is no file.
type Signature = Option<[i128; 5]>;

async fn signature(path: &Path) -> Signature {
    let file = tokio::fs::metadata(path).await.ok()?;
    Some([file.dev().into(), file.ino().into(), file.len().into(), file.ctime().into(), file.ctime_nsec().into()])
}

impl LiveConfig {
    /// Never returns.
    pub async fn follow(self) {
        tokio::join!(self.follow_file(), self.follow_secrets(), self.follow_peers(), self.judge_views());
    }

    /// The node's file as it is now, with its flags.
    pub(super) async fn read_file(&self) -> anyhow::Result<Config> {
        let args = self.0.args.clone();
        ensure!(args.file().is_none_or(Path::is_file), "the file is gone, or was a pipe");
        tokio::task::spawn_blocking(move || args.load()).await?
    }

    pub(super) fn is_own_text(&self, text: &str) -> bool {
        let path = self.0.args.file().filter(|path| path.is_file());
        path.is_some_and(|path| config::read_text(path).is_ok_and(|own| own == text))
    }

    async fn follow_file(&self) {
        // A pipe can be read only once.
        let Some(path) = self.0.args.file().filter(|path| path.is_file()) else { return };
        let mut text = config::read_text(path).unwrap_or_default();
        let mut taken = None;
        // With the version that it would have followed: a later change is not undone by it.
        let mut retry: Option<(Instant, u64)> = None;
        loop {
            let seen = signature(path).await;
            sleep(POLL).await;
            let is_due = retry.is_some_and(|(at, number)| at <= Instant::now() && number == self.current().number);
            if taken == Some(seen) && !is_due {
                continue;
            }
            let read = config::read_text(path);
            if read.as_ref().is_ok_and(|read| read.len() < text.len() && text.starts_with(read)) {
                sleep(CUT_SHORT_WAIT).await;
            }
            if signature(path).await != seen {
                continue;
            }
            let outcome = match read {
                Ok(read) => self.take(&read).await.map(|()| text = read),
                Err(error) => Err(Rejection::Invalid(format!("{error:#}"))),
            };
            let may_pass = matches!(outcome, Err(Rejection::Unavailable(_) | Rejection::Overtaken(_)));
            taken = Some(seen);
            retry = may_pass.then(|| (Instant::now() + RETRY, self.current().number));
            self.show(outcome.err().map(|error| format!("the file {} is not applied: {error}", path.display())));
        }
    }

    async fn take(&self, text: &str) -> Result<(), Rejection> {
        let loaded = tokio::task::block_in_place(|| self.0.args.load_text(text));
        let config = loaded.map_err(|error| Rejection::Invalid(format!("{error:#}")))?;
        if config.is_blank() && !self.0.local.is_blank() {
            return Err(Rejection::Invalid("it is empty; to remove everything, write `sources: {}`".to_owned()));
        }
        let document = config.own_document();
        let current = self.current();
        let has_secrets = document.withheld.iter().all(|(id, secret)| current.withheld.get(id) == Some(secret));
        if !has_secrets || self.0.state.lock().file != document.text {
            let plan = self.propose(&Proposal::of_file(document)).await?;
            plan.warnings.iter().for_each(|warning| tracing::warn!("configuration: {warning}"));
        }
        let keys = self.0.local.local_changes_to(&config, true);
        if let Some(note) = super::plan::restart_note(&keys) {
            tracing::warn!("configuration: {note}");
        }
        self.0.state.lock().restart_for = keys;
        Ok(())
    }

    fn show(&self, error: Option<String>) {
        let earlier = std::mem::replace(&mut self.0.state.lock().file_error, error.clone());
        if let Some(error) = error.filter(|error| earlier.as_ref() != Some(error)) {
            tracing::error!("{error}");
        }
    }

    async fn follow_secrets(&self) {
        loop {
            sleep(SECRETS_POLL).await;
            if self.0.state.lock().is_unsure {
                self.refresh().await;
            }
            if self.current().resolved.has_stale_secrets() {
                let _changing = self.0.changing.lock().await;
                let current = self.current();
                self.adopt(current.number, current.record.clone(), current.withheld.clone());
            }
        }
    }
}
