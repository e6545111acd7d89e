//! Completes changes from the row store, and keeps the store up to date with them.

use capture::{Cause, Operation, RowKey, SourceError, StoredRow};
use change::{Cell, Row, RowReader, Rows, TableSchema};

use super::WalSession;
use super::keeping::{Keeping, Kept};

/// A change, decoded.
pub(super) struct Images {
    pub operation: Operation,
    /// Only the replica identity, unless `is_old_whole`.
    pub old: Option<Row>,
    pub is_old_whole: bool,
    pub new: Option<Row>,
    /// Another row that has the key which the change leaves. The topic needs it again.
    pub survivor: Option<Row>,
}

fn lacks_value(row: &[Cell]) -> bool {
    row.contains(&Cell::Unknown)
}

impl WalSession<'_> {
    /// `is_kept` says whether the new row is one that the store keeps.
    pub(super) async fn complete(
        &mut self,
        kept: &Kept,
        images: &mut Images,
        is_kept: bool,
    ) -> Result<(), SourceError> {
        self.buffer.keep_rows(&kept.plan, false);
        let id = kept.plan.id;
        let identified = images.old.as_ref().or(images.new.as_ref()).filter(|_| images.operation != Operation::Create);
        let old_key = identified.and_then(|row| self.buffer.rows.key_of(id, row));
        let new_key = images.new.as_ref().and_then(|row| self.buffer.rows.key_of(id, row));
        if kept.keeping == Keeping::Holders {
            return self.follow_holders(kept, images, [old_key, new_key]).await;
        }
        let needs_stored = kept.keeping == Keeping::All || images.new.as_deref().is_some_and(lacks_value);
        let stored = match old_key.filter(|_| needs_stored) {
            Some(key) => self.buffer.rows.get(id, key).await?.pop().map(|row| row.cells),
            None => None,
        };
        let unknown = images.new.iter_mut().flatten().enumerate().filter(|(_, cell)| **cell == Cell::Unknown);
        for (place, cell) in unknown {
            match stored.as_ref().map(|stored| &stored[place]) {
                _ if kept.plan.ignores_value(place) => *cell = Cell::Null,
                // The log leaves out no null, so the store is wrong about this one.
                None | Some(Cell::Null) => {}
                Some(known) => cell.clone_from(known),
            }
        }
        if let Some(key) = old_key.filter(|key| Some(*key) != new_key) {
            self.buffer.rows.put(id, key, &[], &[], false);
        }
        if let Some((key, new)) = new_key.zip(images.new.as_mut()) {
            let mut row = StoredRow::new(std::mem::take(new), Vec::new());
            let inline = kept.take_inline_texts(&mut row.cells);
            let is_in_place = old_key == new_key;
            let is_stored = is_kept && stored.as_ref().is_some_and(|stored| kept.plan.is_stored_as(&row.cells, stored));
            if !(is_in_place && is_stored) {
                self.buffer.rows.put(id, key, if is_kept { std::slice::from_ref(&row) } else { &[] }, &[], is_in_place);
            }
            *new = row.cells;
            inline.into_iter().for_each(|(place, text)| new[place] = text);
        }
        if kept.keeping == Keeping::All && images.operation != Operation::Create && !images.is_old_whole {
            complete_old_row(kept, images, stored);
        }
        if images.old.iter().chain(&images.new).any(|row| lacks_value(row)) {
            self.buffer.request_repair(&kept.plan.name, Cause::Value);
        }
        Ok(())
    }

    /// Under a deferrable key, a row can come to a key before its holder has left it.
    async fn follow_holders(
        &mut self,
        Kept { plan, .. }: &Kept,
        images: &mut Images,
        [old_key, new_key]: [Option<RowKey>; 2],
    ) -> Result<(), SourceError> {
        let mark = self.open.as_ref().map_or(0, |open| open.progress.commit.0);
        if let Some((key, old)) = old_key.zip(images.old.as_ref()) {
            let mut holders = self.buffer.rows.get(plan.id, key).await?;
            let old = plan.as_stored(old);
            // Only one is older than this transaction.
            let place = holders.iter().position(|it| it.cells == old).or(holders.iter().position(|it| it.mark != mark));
            let leaving = place.map(|place| holders.remove(place));
            self.buffer.rows.put(plan.id, key, &holders, &[], false);
            let survivor = holders.pop().filter(|_| old_key != new_key).map(|holder| holder.cells);
            let may_hide_one = leaving.is_some_and(|it| it.mark == mark) && !self.buffer.rows.is_whole(plan.id);
            if survivor.as_deref().map_or(may_hide_one, lacks_value) {
                self.buffer.request_repair(&plan.name, Cause::Value);
            }
            images.survivor = survivor.filter(|row| !lacks_value(row));
        }
        if let Some((key, new)) = new_key.zip(images.new.clone()) {
            let mut holders = self.buffer.rows.get(plan.id, key).await?;
            holders.push(StoredRow { mark, ..StoredRow::new(new, Vec::new()) });
            self.buffer.rows.put(plan.id, key, &holders, &[], false);
        }
        Ok(())
    }

    /// Takes rows from a read of the table.
    pub(super) async fn keep_read(&mut self, table: &TableSchema, rows: &Rows) -> Result<(), SourceError> {
        let Some(definition) = self.described.definition(&table.name) else { return Ok(()) };
        let keeping = Keeping::of(&self.options, definition);
        let Some(kept) = keeping.and_then(|it| Kept::new(it, table, definition.schema.key.clone(), self.buffer)) else {
            return Ok(());
        };
        let id = kept.plan.id;
        let reader = RowReader::new(rows);
        for place in 0..rows.len() {
            let is_kept = kept.keeps(|column| reader.size_bytes(place, column));
            if !is_kept && !self.buffer.rows.has_table(id) {
                continue;
            }
            self.buffer.keep_rows(&kept.plan, false);
            let mut row = reader.row(place);
            // A row that has shrunk keeps its values where they are.
            if let Some(key) =
                self.buffer.rows.key_of(id, &row).filter(|key| is_kept || self.buffer.rows.may_have(id, *key))
            {
                kept.take_inline_texts(&mut row);
                self.buffer.rows.fill(id, key, StoredRow::new(row, Vec::new())).await?;
            }
        }
        Ok(())
    }
}

/// Gives the change the stored row as its old one, with the identity that the log has.
fn complete_old_row(kept: &Kept, images: &mut Images, stored: Option<Row>) {
    let Some(identified) = images.old.as_ref().or(images.new.as_ref()) else { return };
    let unknown = |place| if kept.plan.ignores_value(place) { Cell::Null } else { Cell::Unknown };
    let mut old = stored.unwrap_or_else(|| (0..identified.len()).map(unknown).collect());
    kept.identity.iter().for_each(|place| old[*place].clone_from(&identified[*place]));
    images.old = Some(old);
    images.is_old_whole = true;
}
