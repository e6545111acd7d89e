//! Turns the writes of a batch into changes.

use capture::{Operation, Session, SourceError, now_us};
use change::Origin;
use tokio::task::block_in_place;

use super::LogSession;
use super::families::Captured;
use super::known_keys::KnownKeys;
use crate::format::{Entry, Kind};
use crate::table;
use crate::wal::Batch;

impl LogSession<'_> {
    pub(super) async fn apply(&mut self, batch: Batch) -> Result<(), SourceError> {
        self.checkpoint.last = Some(batch.mark);
        self.checkpoint_moved = true;
        let now = now_us();
        let mut digits = itoa::Buffer::new();
        for (id, entry) in batch.writes {
            if entry.sequence < self.checkpoint.next {
                continue;
            }
            let position = digits.format(entry.sequence);
            if self.buffer.capture_state.commands().skip.contains(position) {
                self.buffer.skipped(position);
            } else {
                self.take(id, &entry, position, now).await?;
            }
            self.checkpoint.next = entry.sequence + 1;
            self.checkpoint_moved = true;
            if self.buffer.is_full() {
                self.emit().await?;
            }
        }
        Ok(())
    }

    /// The log has no times, so a change has that of its reading.
    fn origin<'a>(&self, position: &'a str, now: i64) -> Origin<'a, ()> {
        let sequence = self.buffer.shared.positions.lock().advance(position);
        Origin {
            committed_at_us: now,
            captured_at_us: now,
            position,
            sequence,
            snapshot: None,
            events_before: None,
            source: (),
        }
    }

    async fn take(&mut self, id: u32, entry: &Entry, position: &str, now: i64) -> Result<(), SourceError> {
        let target = match self.families.targets.get(&id) {
            Some(known) => *known,
            None => Box::pin(self.find_target(id)).await?,
        };
        let is_delete = matches!(entry.kind, Kind::Delete | Kind::DeleteRange);
        let operation = if is_delete { Operation::Delete } else { Operation::Update };
        let Some(target) = target.filter(|_| !self.buffer.options.skips(operation)) else { return Ok(()) };
        let is_usual = matches!(entry.kind, Kind::Put | Kind::Entity | Kind::Delete)
            || entry.kind == Kind::Merge && target.has_merges && self.buffer.snapshots.is_idle();
        if !is_usual && let Some(family) = self.families.with_id(id).cloned() {
            let stop = |cause| Err(self.buffer.stop(position, Some(&family.name), cause));
            match entry.kind {
                Kind::Blob => return stop("the stacked BlobDB has logged where a value is, and not the value"),
                Kind::DeleteRange if !family.is_bytewise => {
                    return stop("a range is deleted in an order that only the application knows");
                }
                Kind::DeleteRange => {
                    return Box::pin(self.delete_range(&family, &entry.key, Some(&entry.value), position)).await;
                }
                _ => self.note_merges(&family.name),
            }
            self.hold_scans_of(&family.name);
        }
        let origin = self.origin(position, now);
        let builder = self.buffer.builder(target.builder)?;
        if is_delete {
            table::push_key(&mut builder.before, &entry.key, target.has_merges);
            builder.delete(&origin);
        } else {
            table::push_row(&mut builder.after, entry, false);
            builder.update_without_before(&origin);
        }
        Ok(())
    }

    /// Deletes the topic's keys from `from` on, and below `end` if there is one. After a kill it deletes the rest.
    pub(super) async fn delete_range(
        &mut self,
        family: &Captured,
        from: &[u8],
        end: Option<&[u8]>,
        position: &str,
    ) -> Result<(), SourceError> {
        self.hold_scans_of(&family.name);
        self.emit().await?;
        let schema = table::schema_of(&family.name);
        let mut known = self
            .families
            .known_keys
            .remove(&family.name)
            .unwrap_or_else(|| KnownKeys::new(&self.buffer.options.spill_dir));
        known.catch_up(self.buffer, &schema).await?;
        let builder = self.buffer.builder_id(&schema)?;
        let origin = self.origin(position, now_us());
        let mut from = from.to_vec();
        loop {
            let keys = block_in_place(|| known.first_in(&from, end))?;
            let Some(last) = keys.last() else { break };
            from = [last, &[0][..]].concat();
            for key in keys {
                let builder = self.buffer.builder(builder)?;
                table::push_key(&mut builder.before, &key, family.has_merges);
                builder.delete(&origin);
                if self.buffer.is_full() {
                    self.emit().await?;
                }
            }
        }
        self.families.known_keys.extend(end.map(|_| (family.name.clone(), known)));
        Ok(())
    }
}
