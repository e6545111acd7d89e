//! Gives a row the definition of its own time, or stops where that cannot be known.

use std::collections::HashSet;

use capture::SourceError;

use super::WalSession;
use super::relations::VISIBLE_WAIT_MAX;
use crate::Lsn;
use crate::definition::{Defaults, Definition, load_type_rows};
use crate::evidence::Evidence;
use crate::options::selects;
use crate::pgoutput::Relation;
use crate::server::Inventory;
use crate::structure::Structure;
use crate::trigger::{Announcement, SigningKey};
use crate::types::TypeCatalog;

impl WalSession<'_> {
    /// `is_defined` says that rows have been read under this very message, so that their key still holds.
    pub(super) async fn define(&mut self, relation: Relation, is_defined: bool) -> Result<Definition, SourceError> {
        let oid = relation.oid;
        self.await_visible(VISIBLE_WAIT_MAX).await?;
        let (version, trigger) = Structure::version(&mut self.client, oid).await?;
        let now = match version.map(|version| self.relations.timelines.current(oid, version, trigger.as_deref())) {
            Some(None) => self.look(vec![oid], trigger.as_deref()).await?.0.pop(),
            known => known.flatten().cloned(),
        };
        let (commit, xid) =
            self.open.as_ref().map_or((self.checkpoint.next, 0), |open| (open.progress.commit, open.xid));
        let (earlier, later) = self.relations.timelines.around(oid, commit);
        let is_exact =
            |known: &&Structure| trigger.is_some() && known.trigger == trigger && known.numbers_of(&relation).is_some();
        let exact = earlier.filter(is_exact);
        let is_live = commit >= self.relations.live_from;
        let evidence =
            exact.map_or(Evidence { earlier, later: later.or(now.as_ref()), xid, is_live }, Evidence::exactly);

        let stored = self.relations.stored.get(&oid);
        let same = stored.filter(|stored| stored.relation == relation);
        let numbers = evidence.numbers(&relation);
        let last_key = same.map(|same| &same.schema.key[..]);
        let key = match last_key {
            Some(key) if is_defined => Some(key.to_vec()),
            _ => evidence.key(&relation, &numbers, last_key),
        };
        let key = key.ok_or_else(|| self.unknowable(&relation, "its key"))?;
        // Before the horizon, only what the log itself says may differ from the first reading.
        if let Some(same) = same.filter(|same| !self.buffer.is_settled() && same.schema.key == key)
            && exact.is_none_or(|exact| same.agrees_with(exact))
        {
            return Ok(same.clone());
        }
        let defaults = Defaults::load(&mut self.client, oid).await?;
        // Of two rows for one type, the later counts.
        let mut rows: Vec<_> = evidence.structures().flat_map(|structure| structure.types.clone()).collect();
        rows.extend(load_type_rows(&mut self.client, vec![&relation]).await?);
        let types = TypeCatalog::from_rows(&rows);
        let mut definition = Definition::new(&self.options, relation, (&numbers, key), evidence, &defaults, &types);
        match definition.complete_from(stored, &defaults, &rows) {
            Ok(()) => Ok(definition),
            Err(column) => Err(self.unknowable(&definition.relation, &format!("the type of its column {column}"))),
        }
    }

    fn unknowable(&self, relation: &Relation, what: &str) -> SourceError {
        let cause = format!(
            "{what} at that time cannot be known, because DDL has changed it since and no event trigger logged that \
             (`logweir check` prints the SQL that installs one)"
        );
        self.buffer.stop(self.open.as_ref().map_or("", |open| &open.stamp.position), Some(&relation.name), cause)
    }

    /// Reads the structures of the tables that still exist into their timelines, and says where the log ended.
    async fn look(&mut self, oids: Vec<u32>, trigger: Option<&str>) -> Result<(Vec<Structure>, Lsn), SourceError> {
        // A catalog that lacks DDL which the stream has passed would undo it.
        let is_visible = oids.is_empty() || self.await_visible(VISIBLE_WAIT_MAX).await?;
        let (tables, end) = Structure::load(&mut self.client, oids).await?;
        for (oid, structure) in tables.iter().filter(|_| is_visible) {
            let structure = Structure { trigger: trigger.map(str::to_owned), ..structure.clone() };
            self.relations.timelines.observe(*oid, structure, (self.checkpoint.next, end), self.buffer.state_changes());
        }
        Ok((tables.into_values().collect(), end))
    }

    /// Notes the structures that have changed, so that a quiet table's is known when its next row comes.
    pub(super) async fn update_timelines(&mut self, inventory: &Inventory) -> Result<(), SourceError> {
        let trigger = inventory.trigger.as_deref();
        let timelines = &self.relations.timelines;
        let changed = inventory.tables.iter().filter(|table| {
            (table.is_captured() || timelines.has(table.oid))
                && timelines.current(table.oid, table.version, trigger).is_none()
        });
        let (_, end) = self.look(changed.map(|table| table.oid).collect(), trigger).await?;
        let present: HashSet<_> = inventory.tables.iter().map(|table| table.oid).collect();
        self.relations.retain(&present, (self.checkpoint.next, end), self.buffer.state_changes());
        Ok(())
    }

    /// Takes a message that claims to be the event trigger's. A false one at most has the secret read again.
    pub(super) async fn hear_trigger(&mut self, xid: u32, message: &[u8]) -> Result<(), SourceError> {
        let open = |secret: &Option<SigningKey>| secret.as_ref()?.open(xid, message);
        let mut announcement = open(&self.relations.secret);
        if announcement.is_none() && self.relations.secret_read_in.replace(xid) != Some(xid) {
            self.await_visible(VISIBLE_WAIT_MAX).await?;
            self.relations.secret = SigningKey::load(&mut self.client).await?;
            announcement = open(&self.relations.secret);
        }
        let Some(Announcement { oid, name, is_logged, trigger, born, structure }) = announcement else { return Ok(()) };
        if selects(&self.options, &name) {
            // A hidden column may be renamed again before the table has a row.
            let relation = structure.relation(oid, name.clone(), false, |_| true);
            let types = TypeCatalog::from_rows(&structure.types);
            self.buffer
                .note_version(&structure.definition(&self.options, relation, &Defaults::default(), &types).schema);
        }
        if !is_logged {
            self.members.note_absence(oid, self.buffer.state_changes());
        } else if selects(&self.options, &name) || self.relations.timelines.has(oid) {
            let structure = Structure { trigger, ..structure };
            self.relations.timelines.announce(oid, structure, born, self.buffer.state_changes());
            self.relations.outdate(oid);
            self.members.expect(oid);
        }
        Ok(())
    }
}
