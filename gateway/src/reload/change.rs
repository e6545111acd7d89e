//! A change, from the text that asks for it to the version that it becomes.

use std::sync::Arc;
use std::time::Duration;

use change::Secret;
use tokio::task::block_in_place;

use super::record::{NodeFile, Origin, Record};
use super::{LiveConfig, Plan, Version, effects, plan};
use crate::config::{Config, Document, Withheld};
use crate::views::HANDOVER;

/// How often a change is checked again because another node stored one first.
const ATTEMPTS_MAX: usize = 10;
/// How long an answer waits for the sources to finish the transactions that they are in.
const ADOPTION_WAIT: Duration = Duration::from_secs(30);

/// Why a change was not made.
#[derive(Debug, thiserror::Error)]
pub enum Rejection {
    #[error("{0}")]
    Invalid(String),
    /// A database or the bucket did not answer, so the same change may succeed later.
    #[error("{0}")]
    Unavailable(String),
    #[error("the current version is {0}: another change came first; look at it, and apply again")]
    Overtaken(u64),
    /// It passed the checks, and the plan says what would go.
    #[error("nothing was changed, since this needs a yes: {}", .0.losses.join("; "))]
    Unconfirmed(Box<Plan>),
}

impl From<tiered_storage::Error> for Rejection {
    fn from(error: tiered_storage::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

/// What `logweir apply` asks.
pub struct ApplyRequest {
    pub text: String,
    pub user: Option<String>,
    pub is_dry_run: bool,
    /// The caller agrees to whatever the change removes.
    pub is_confirmed: bool,
    /// Refuses the change unless this is the current version.
    pub if_version: Option<u64>,
}

pub(super) struct Proposal {
    document: Document,
    origin: Origin,
    user: Option<String>,
    is_the_file: bool,
    is_dry_run: bool,
    is_confirmed: bool,
    if_version: Option<u64>,
}

impl Proposal {
    pub fn of_file(document: Document) -> Self {
        Self {
            document,
            origin: Origin::File,
            user: None,
            is_the_file: true,
            is_dry_run: false,
            is_confirmed: true,
            if_version: None,
        }
    }
}

impl LiveConfig {
    pub async fn apply(&self, request: ApplyRequest) -> Result<Plan, Rejection> {
        // In a task of its own, so that a caller who leaves does not leave a stored version uninstalled.
        let live = self.clone();
        let is_dry_run = request.is_dry_run;
        let task = tokio::spawn(async move { live.apply_here(request).await });
        let mut plan = task.await.map_err(|error| Rejection::Unavailable(error.to_string()))??;
        // Also with no changes: the same file may have been taken from the disk a moment ago.
        if !is_dry_run && tokio::time::timeout(ADOPTION_WAIT, self.0.components.sources.adopted()).await.is_err() {
            plan.warnings.push("a source is still inside a transaction or a replay, and changes after it".to_owned());
        }
        tokio::time::sleep(self.current().record.floors.handover_left()).await;
        Ok(plan)
    }

    async fn apply_here(&self, request: ApplyRequest) -> Result<Plan, Rejection> {
        let ApplyRequest { text, user, is_dry_run, is_confirmed, if_version } = request;
        let current = self.current();
        let given = block_in_place(|| Config::applied(&text, &current.withheld)).map_err(Rejection::Invalid)?;
        if given.is_blank() {
            return Err(Rejection::Invalid("the file is empty; to remove everything, write `sources: {}`".into()));
        }
        // Read afresh: the file that is applied is often the node's own, saved a moment ago.
        let own = self.read_file().await.unwrap_or_else(|_| self.0.local.clone());
        let own = own.own_document();
        let document = given.document(&|place, secret| secret_id(place, secret, &own.withheld, &current.withheld));
        let is_foreign = |id: &&String| !own.withheld.contains_key(*id);
        let fleeting = document.withheld.keys().filter(is_foreign).map(|id| place_of(id)).collect();
        let fleeting = effects::some_of(&fleeting).map(|places| format!("the secret at {places}"));
        let remedy = "write it as ${VARIABLE} or ${secret:NAME}";
        if let Some(secret) = fleeting.as_ref().filter(|_| self.0.local.cluster.is_some()) {
            let cause = "is written out, and the bucket carries no secret to the other nodes";
            return Err(Rejection::Invalid(format!("{secret} {cause}; {remedy}")));
        }
        let is_the_file = document.text == own.text;
        let is_confirmed = is_confirmed || self.is_own_text(&text);
        let proposal =
            Proposal { document, origin: Origin::Apply, user, is_the_file, is_dry_run, is_confirmed, if_version };
        let mut plan = self.propose(&proposal).await?;
        let lost =
            |secret| format!("{secret} is written out, so it is kept in memory only and a restart loses it; {remedy}");
        plan.warnings.extend(fleeting.map(lost));
        plan.warnings.extend(plan::restart_note(&self.0.local.local_changes_to(&given, false)));
        Ok(plan)
    }

    pub(super) async fn propose(&self, proposal: &Proposal) -> Result<Plan, Rejection> {
        if self.0.bucket.deployment() == 0 {
            let cause = "this node has not reached the coordinator since it started, so it changes nothing";
            return Err(Rejection::Unavailable(format!("{cause}; use another node, or see `GET /v1/cluster`")));
        }
        let _changing = self.0.changing.lock().await;
        for _ in 0..ATTEMPTS_MAX {
            if let Some(plan) = self.attempt(proposal).await? {
                return Ok(plan);
            }
        }
        Err(Rejection::Overtaken(self.current().number))
    }

    /// `None` if another node took the next number first.
    async fn attempt(&self, proposal: &Proposal) -> Result<Option<Plan>, Rejection> {
        let (number, stored) = self.catch_up().await?;
        if proposal.if_version.is_some_and(|wanted| wanted != number) {
            return Err(Rejection::Overtaken(number));
        }
        let current = self.current();
        let next = self.next_record(proposal, &stored);
        let is_new = next.is_some();
        let mut record = next.unwrap_or(stored);
        let withheld = secrets_for(&record, &current.withheld, &proposal.document.withheld);
        let resolved = block_in_place(|| self.0.local.resolve(&record.document, &withheld));
        let resolved = resolved.map_err(|error| Rejection::Invalid(format!("{error:#}")))?;
        let (mut plan, views) = Plan::make(&current.resolved, &resolved, &self.0.components).await?;
        plan.version = number;
        if proposal.is_dry_run {
            return Ok(Some(plan));
        }
        if !proposal.is_confirmed && !plan.losses.is_empty() {
            return Err(Rejection::Unconfirmed(Box::new(plan)));
        }
        if is_new {
            plan.version += 1;
            self.0.components.claim_views(&current.resolved, &resolved, plan.version).await?;
            record.floors =
                record.floors.after_change(&current.resolved.config.views, &resolved.config.views, HANDOVER);
            let added = self.0.stored.add(plan.version, &record).await;
            if !added.map_err(|error| self.doubt(&error))? {
                return Ok(None);
            }
        }
        if proposal.is_the_file {
            self.note_own_file(&proposal.document.text).await;
        }
        plan.applied = is_new || !plan.changes.is_empty();
        plan.changes.iter().for_each(|change| tracing::info!("configuration: {}", plan::describe(change)));
        let version = Arc::new(Version { number: plan.version, record, resolved, withheld });
        if plan.applied {
            self.install(version, Some(views));
        } else {
            self.0.current.send_replace(version);
        }
        Ok(Some(plan))
    }

    /// `None` if the proposal says nothing that `stored` does not.
    fn next_record(&self, proposal: &Proposal, stored: &Record) -> Option<Record> {
        let text = &proposal.document.text;
        // A file whose document is not new brings at most other secrets, and does not undo what was applied since.
        if proposal.origin == Origin::File && (stored.has_taken(text) || self.0.state.lock().file == *text) {
            return None;
        }
        let next = stored.followed_by(text, proposal.origin, proposal.user.as_deref(), proposal.is_the_file);
        (!next.says_as(stored)).then_some(next)
    }

    async fn note_own_file(&self, document: &str) {
        if let Err(error) = NodeFile::note(document, &self.0.local, &self.0.bucket).await {
            tracing::warn!("cannot note which file this node has: {error}");
        }
        document.clone_into(&mut self.0.state.lock().file);
    }

    fn doubt(&self, error: &tiered_storage::Error) -> Rejection {
        self.0.state.lock().is_unsure = true;
        Rejection::Unavailable(format!("{error}. The change may have been stored; `logweir status` shows the version"))
    }
}

/// Those of the node's own file are kept. One that was applied is dropped once no version uses it.
fn secrets_for(record: &Record, in_force: &Withheld, proposed: &Withheld) -> Withheld {
    let used = Document::secret_ids_in(&record.document);
    let mut secrets = in_force.clone();
    secrets.retain(|id, _| place_of(id) == id || used.contains(id.as_str()));
    secrets.extend(proposed.clone());
    secrets
}

/// The id of an applied secret. If the node's own file has the secret, it is that one's, and so outlasts a restart.
/// Otherwise no file can fill it: after a restart, the file's older password must not come back in its place.
fn secret_id(place: &str, secret: &Secret, of_file: &Withheld, in_force: &Withheld) -> String {
    let applied = format!("{place}+");
    let is_database = |id: &str| id.starts_with("sources.") && id.ends_with(".password");
    // For a source's password, that of any source in the file will do.
    let passwords = starting_with(of_file, "sources.").filter(|(id, _)| is_database(place) && is_database(id));
    let mut known = of_file.get_key_value(place).into_iter().chain(passwords).chain(starting_with(in_force, &applied));
    let same = known.find(|(_, known)| *known == secret);
    same.map_or_else(|| format!("{applied}{:08x}", rand::random::<u32>()), |(id, _)| id.clone())
}

fn starting_with<'a>(secrets: &'a Withheld, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a Secret)> {
    secrets.range(prefix.to_owned()..).take_while(move |(id, _)| id.starts_with(prefix))
}

fn place_of(id: &str) -> &str {
    id.split_once('+').map_or(id, |(place, _)| place)
}
