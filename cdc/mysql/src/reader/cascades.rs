//! Works out what a change of a parent did to its children, as InnoDB does, and gives their events.
//!
//! Invariant: a row's children are changed before it is, in the events and in the row store alike. So a cascade can be
//! emitted in parts: after a crash its parent's row is applied again, and finds only the children that are left.
//!
//! Nothing is guessed. Where the store may lack a child, or a value that is needed, a repair follows.

use capture::{Cause, Operation, RowKey, RowPlan, SourceError, StoredRow};
use change::{Cell, Origin, Row, TableId, TableName};

use super::BinlogSession;
use super::apply::Applying;
use crate::cascade::{Edge, Form, Node};
use crate::catalog::ReferentialAction;
use crate::dialect::BinlogOrigin;

/// InnoDB refuses a cascade that is deeper than 15.
const DEPTH_MAX: usize = 20;

/// The change of one row.
#[derive(Clone, Copy)]
struct Change<'a> {
    form: &'a Form,
    old: &'a [Cell],
    new: Option<&'a [Cell]>,
    /// Whether the rows are from the store, which has no true values of hidden columns.
    is_stored: bool,
}

impl Change<'_> {
    fn knows(&self, places: &[usize]) -> bool {
        let is_hidden = |place| self.is_stored && self.form.plan.as_ref().is_some_and(|plan| plan.is_hidden(place));
        let is_unknown =
            |place: usize| self.old[place] == Cell::Unknown || self.new.is_some_and(|new| new[place] == Cell::Unknown);
        !places.iter().any(|place| is_hidden(*place) || is_unknown(*place))
    }
}

/// The cascade from one row of a row event.
pub(super) struct Walk<'a, 't> {
    pub applying: &'a mut Applying<'t>,
    pub row: u32,
    /// The rows that wait for their children. A cycle of keys leads back to them.
    pub path: Vec<(TableId, RowKey)>,
}

/// What one key does to the children that have a link.
struct Effect<'a> {
    node: &'a Node,
    form: &'a Form,
    plan: &'a RowPlan,
    link: u128,
    /// `None` if they are deleted.
    update: Option<Update>,
}

/// The values that children get, by column, and the link of those values.
type Update = (Vec<(usize, Cell)>, Option<u128>);

impl BinlogSession<'_> {
    /// Applies one row of the log. `cascades` is set if InnoDB has followed the table's children unseen.
    pub(super) async fn apply_followed(
        &mut self,
        cascades: Option<&Node>,
        form: &Form,
        [old, new]: [Option<Row>; 2],
        mut walk: Walk<'_, '_>,
    ) -> Result<(), SourceError> {
        if let Some((node, old)) = cascades.zip(old.as_deref()).filter(|(node, _)| !node.children.is_empty()) {
            walk.path.extend(form.plan.as_ref().and_then(|plan| Some((plan.id, self.key_of(form, plan, old)?))));
            self.cascade(node, Change { form, old, new: new.as_deref(), is_stored: false }, &mut walk).await?;
        }
        self.report(form, old.as_deref(), new.as_deref(), &mut walk)?;
        self.keep_logged(form, old, new).await
    }

    /// For a change of a table whose rows cannot be followed. `operation` is set if it may have cascaded unseen.
    pub(super) fn repair_children(&mut self, table: &TableName, operation: Option<Operation>) {
        let Some((node, operation)) = self.cascades.node(table).cloned().zip(operation) else { return };
        let is_update = operation == Operation::Update;
        for edge in
            node.children.iter().filter(|edge| if is_update { edge.on_update } else { edge.on_delete }.is_some())
        {
            self.repair_from(&edge.child, is_update);
        }
    }

    async fn cascade(&mut self, node: &Node, change: Change<'_>, walk: &mut Walk<'_, '_>) -> Result<(), SourceError> {
        for edge in &node.children {
            let Some(action) = (if change.new.is_some() { edge.on_update } else { edge.on_delete }) else { continue };
            // InnoDB compares a parent's old and new values as bytes.
            let is_kept =
                |places: &Vec<usize>| change.new.is_some_and(|new| places.iter().all(|at| new[*at] == change.old[*at]));
            if !edge.parent_columns.as_ref().is_some_and(is_kept) {
                self.follow_edge(edge, action, change, walk).await?;
            }
        }
        Ok(())
    }

    async fn follow_edge(
        &mut self,
        edge: &Edge,
        action: ReferentialAction,
        parent: Change<'_>,
        walk: &mut Walk<'_, '_>,
    ) -> Result<(), SourceError> {
        let new_parent = parent.new.filter(|_| action == ReferentialAction::Cascade);
        let Some(node) = self.cascades.node(&edge.child).cloned() else { return Ok(()) };
        let kept =
            node.form.as_deref().and_then(|form| Some((form, form.plan.as_deref()?, form.links.get(edge.link)?)));
        let places = edge.parent_columns.as_ref().filter(|places| parent.knows(places) && walk.path.len() < DEPTH_MAX);
        let Some(((form, plan, key), places)) =
            kept.zip(places).filter(|((.., key), places)| key.columns.len() == places.len())
        else {
            self.repair_from(&edge.child, new_parent.is_some());
            return Ok(());
        };
        let Some(link) = self.link_of(key, parent.old, places).await? else { return Ok(()) };
        if !self.buffer.rows.is_whole(plan.id) {
            self.repair_from(&edge.child, new_parent.is_some());
        }
        let columns = key.columns.iter().copied();
        let update = match (action, new_parent) {
            (ReferentialAction::SetNull, _) => Some((columns.map(|place| (place, Cell::Null)).collect(), None)),
            (ReferentialAction::Cascade, Some(new)) => {
                let values = columns.zip(places.iter().map(|place| new[*place].clone())).collect();
                Some((values, self.link_of(key, new, places).await?))
            }
            (ReferentialAction::Cascade, None) => None,
        };
        let effect = Effect { node: &node, form, plan, link, update };
        let mut after = None;
        loop {
            let keys = self.buffer.rows.linked(link, after).await?;
            for key in &keys {
                self.change_children(&effect, *key, walk).await?;
            }
            after = keys.last().copied();
            if keys.len() < capture::LINKED_PER_LOOK_UP {
                return Ok(());
            }
        }
    }

    /// Changes the row with this key, and those that equal it in a table without a key.
    async fn change_children(
        &mut self,
        effect: &Effect<'_>,
        key: RowKey,
        walk: &mut Walk<'_, '_>,
    ) -> Result<(), SourceError> {
        let Effect { node, form, plan, link, .. } = *effect;
        let mut has_more = !walk.path.contains(&(plan.id, key));
        while has_more
            && let Some(old) = self.buffer.rows.get(plan.id, key).await?.pop().filter(|old| old.links.contains(&link))
        {
            has_more = old.copies > 0;
            let new = match &effect.update {
                Some((values, new_link)) => Some(self.updated(effect, &old, values, *new_link).await?),
                None => None,
            };
            if new.as_ref().is_some_and(|new| new.links.contains(&link) && plan.as_stored(&new.cells) == old.cells) {
                return Ok(());
            }
            let change = Change { form, old: &old.cells, new: new.as_ref().map(|new| &new.cells[..]), is_stored: true };
            if !node.children.is_empty() {
                walk.path.push((plan.id, key));
                Box::pin(self.cascade(node, change, walk)).await?;
                walk.path.pop();
            }
            self.report_child(change, old.is_doubted, walk)?;
            self.store_child(effect, (key, &old), new).await?;
            if self.buffer.is_full() {
                self.emit_partial(walk.applying).await?;
            }
        }
        Ok(())
    }

    async fn updated(
        &mut self,
        Effect { form, link, .. }: &Effect<'_>,
        old: &StoredRow,
        values: &[(usize, Cell)],
        new_link: Option<u128>,
    ) -> Result<StoredRow, SourceError> {
        let mut new =
            StoredRow { cells: form.updated(&old.cells, values.iter().cloned()), links: old.links.clone(), ..*old };
        new.links.retain(|own| own != link);
        new.links.extend(new_link);
        // Another key may share a column with this one.
        let is_changed = |place: &usize| values.iter().any(|(changed, _)| changed == place);
        let is_this = |columns: &[usize]| columns.iter().eq(values.iter().map(|(place, _)| place));
        for other in form.links.iter().filter(|other| other.columns.iter().any(is_changed) && !is_this(&other.columns))
        {
            if !(Change { form, old: &old.cells, new: Some(&new.cells), is_stored: true }).knows(&other.columns) {
                self.repair_from(&form.schema.name, true);
                continue;
            }
            let stale = self.link_of(other, &old.cells, &other.columns).await?;
            new.links.retain(|own| Some(*own) != stale);
            new.links.extend(self.link_of(other, &new.cells, &other.columns).await?);
        }
        Ok(new)
    }

    fn report_child(
        &mut self,
        change: Change<'_>,
        is_doubted: bool,
        walk: &mut Walk<'_, '_>,
    ) -> Result<(), SourceError> {
        let Change { form, old, new, .. } = change;
        if is_doubted {
            self.buffer.request_repair(&form.schema.name, Cause::DoubtedCascade);
        }
        if form.is_read && old.iter().chain(new.into_iter().flatten()).any(|cell| *cell == Cell::Unknown) {
            self.buffer.request_repair(&form.schema.name, Cause::Cascade);
            return Ok(());
        }
        self.report(form, Some(old), new, walk)
    }

    async fn store_child(
        &mut self,
        Effect { form, plan, update, .. }: &Effect<'_>,
        (key, old): (RowKey, &StoredRow),
        new: Option<StoredRow>,
    ) -> Result<(), SourceError> {
        let moves =
            form.identity.is_empty() || update.iter().flat_map(|it| &it.0).any(|(at, _)| form.identity.contains(at));
        if let Some(new) = new.as_ref().filter(|_| !moves) {
            return self.put_in(form, plan, (key, new.clone()), &old.links).await;
        }
        self.take_out(form, plan, key, &old.links).await?;
        let Some(new) = new else { return Ok(()) };
        let is_hidden = form.identity.iter().any(|place| plan.is_hidden(*place));
        match self.key_of(form, plan, &new.cells).filter(|_| !is_hidden) {
            Some(key) => self.put_in(form, plan, (key, new), &[]).await?,
            None => self.lose_track_of(&form.schema.name),
        }
        Ok(())
    }

    /// Gives the event of one row's change, unless the options leave it out.
    fn report(
        &mut self,
        form: &Form,
        old: Option<&[Cell]>,
        new: Option<&[Cell]>,
        Walk { applying, row, .. }: &mut Walk<'_, '_>,
    ) -> Result<(), SourceError> {
        let options = &self.buffer.options;
        let is_left_out = match (old, new) {
            (Some(old), Some(new)) => {
                let is_unchanged =
                    || (0..old.len()).all(|place| old[place] == new[place] || form.unseen.contains(&place));
                options.skips(Operation::Update) || options.records.skip_unchanged && is_unchanged()
            }
            (Some(_), None) => options.skips(Operation::Delete),
            (None, new) => new.is_none() || options.skips(Operation::Create),
        };
        if is_left_out || !form.is_read {
            return Ok(());
        }
        let events_before = applying.events.before(self.buffer, &form.label);
        let source = BinlogOrigin { row: *row, query: applying.query.as_deref(), ..applying.origin.source };
        let origin = Origin { events_before, source, ..applying.origin };
        let builder_id = self.buffer.builder_id(&form.schema)?;
        let count = self.buffer.builder(builder_id)?.change(old, new, &origin);
        applying.events.add(self.buffer, &applying.origin, &form.label, count)
    }
}
