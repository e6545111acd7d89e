//! Keeps the publications and the set of captured tables in step with the database, and backfills what the log missed.
//!
//! The log has a table's changes only from the moment that it is published. The stream waits while tables are
//! published here, so each backfill is queued before any change that it could repeat.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::Capture;
use crate::change::TableName;
use crate::postgres::client::array;
use crate::postgres::server::{Coverage, Inventory, Publication, Table, publish};
use crate::snapshot::{Purpose, Tables, enqueue, enqueue_added};
use crate::source::{Capturing, Sink, SourceError, State, decode, entries, put, shell_word};

const PREFIX: &str = "members/";

/// A table as it was last seen.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Member {
    oid: u32,
    name: TableName,
    /// What was being captured of it.
    coverage: Coverage,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    partitions: BTreeSet<u32>,
}

impl Member {
    fn of(table: &Table) -> Self {
        let coverage = if table.selected { table.coverage } else { Coverage::Nothing };
        Self {
            oid: table.oid,
            name: table.name.clone(),
            coverage,
            partitions: table.partitions.keys().copied().collect(),
        }
    }
}

pub(super) struct Members {
    by_oid: HashMap<u32, Member>,
    /// The captured ones.
    pub oids: HashMap<TableName, u32>,
    warnings: HashSet<String>,
    /// Whether this connection has given every table its topic.
    declared: bool,
}

impl Members {
    pub fn restore(state: &State) -> Result<Self, SourceError> {
        let members =
            entries(state, PREFIX).map(|(key, value)| decode(key, value).map(|member: Member| (member.oid, member)));
        let by_oid: HashMap<_, _> = members.collect::<Result<_, _>>()?;
        Ok(Self { oids: captured(&by_oid), by_oid, warnings: HashSet::new(), declared: false })
    }
}

fn captured(members: &HashMap<u32, Member>) -> HashMap<TableName, u32> {
    members
        .values()
        .filter(|member| member.coverage != Coverage::Nothing)
        .map(|member| (member.name.clone(), member.oid))
        .collect()
}

/// The rows that the log does not have.
#[derive(Default)]
struct Missed {
    /// Tables that have just come to be published, whatever the snapshot mode.
    published: Vec<TableName>,
    /// Tables that the configuration has just come to select.
    selected: Vec<TableName>,
    attached: Vec<(TableName, Vec<u32>)>,
}

impl<S: Sink> Capture<'_, S> {
    /// At a beginning: takes the tables as they are published, with nothing to make up for.
    pub(super) async fn adopt_members(&mut self) -> Result<(), SourceError> {
        let inventory = Inventory::load(&self.server, &mut self.client).await?;
        self.record_members(&inventory, &[]).await
    }

    /// Returns false if some table could not be published as it should be, so that it is worth trying again.
    pub(super) async fn sync_members(&mut self) -> Result<bool, SourceError> {
        let mut inventory = match Inventory::load(&self.server, &mut self.client).await {
            // DDL on one table must not hold up the stream of all.
            Err(error) if error.is_lock_timeout() => return Ok(false),
            inventory => inventory?,
        };
        // A table that someone else took out, and that is put back here, has missed changes too.
        let widened: HashSet<_> =
            inventory.tables.iter().filter(|table| table.wanted > table.coverage).map(|t| t.oid).collect();
        let mut failures = Vec::new();
        if inventory.tables.iter().any(|table| table.wanted != table.coverage) {
            failures = publish(&mut self.client, &inventory).await?;
            inventory = Inventory::load(&self.server, &mut self.client).await?;
        }
        let missed = self.missed(&inventory, &widened);
        self.record_members(&inventory, &failures).await?;
        enqueue(self, missed.published, Purpose::Backfill, None, true).await?;
        enqueue_added(self, missed.selected).await?;
        for (table, partitions) in missed.attached {
            let condition = format!("tableoid = ANY ('{}'::oid[])", array(partitions));
            enqueue(self, vec![table], Purpose::Backfill, Some(&condition), false).await?;
        }
        self.emit().await?;
        self.feed.show_activity();
        Ok(failures.is_empty())
    }

    fn missed(&self, inventory: &Inventory, widened: &HashSet<u32>) -> Missed {
        let born_published = inventory.publications.first().is_some_and(|publication| publication.all_tables);
        let mut missed = Missed::default();
        for table in inventory.tables.iter().filter(|table| table.selected && table.coverage != Coverage::Nothing) {
            let name = table.name.clone();
            let Some(member) = self.members.by_oid.get(&table.oid) else {
                missed.published.extend((!born_published).then_some(name));
                continue;
            };
            let has_job = || self.feed.snapshots.jobs_of(&member.name).next().is_some();
            let attached: Vec<_> = table
                .partitions
                .iter()
                .filter(|(oid, born)| !**born && !member.partitions.contains(oid))
                .map(|(oid, _)| *oid)
                .collect();
            if member.coverage == Coverage::Nothing {
                missed.selected.push(name);
            } else if member.coverage < table.coverage
                || widened.contains(&table.oid) && table.coverage == table.wanted
                || member.name != name && has_job()
            {
                missed.published.push(name);
            } else if !attached.is_empty() {
                missed.attached.push((name, attached));
            }
            if member.partitions.iter().any(|oid| !table.partitions.contains_key(oid)) {
                let [source, name] = [self.feed.options.name.as_str(), &table.name.to_string()].map(shell_word);
                let text = format!(
                    "a partition of {} was detached or dropped, for which the server logs no rows. To bring the topic into \
                     line, run `logweir snapshot {source} {name} --deletes`",
                    table.name
                );
                self.feed.shared.warn(&format!("moved/{}", table.name), text);
            }
        }
        missed
    }

    async fn record_members(
        &mut self,
        inventory: &Inventory,
        failures: &[(TableName, String)],
    ) -> Result<(), SourceError> {
        let now: HashMap<_, _> = inventory.tables.iter().map(|table| (table.oid, Member::of(table))).collect();
        let before = std::mem::replace(&mut self.members.by_oid, now.clone());
        for oid in before.keys().filter(|oid| !now.contains_key(oid)) {
            self.feed.state_changes().push((format!("{PREFIX}{oid}"), None));
            self.relations.remove(*oid, self.feed.state_changes());
            self.feed.decide();
        }
        let mut changed = Vec::new();
        for member in now.values().filter(|member| before.get(&member.oid) != Some(member)) {
            put(self.feed.state_changes(), format!("{PREFIX}{}", member.oid), member);
            changed.push(member.name.clone());
        }
        self.members.oids = captured(&now);
        for name in self.feed.ledger.captured().iter().chain(self.members.oids.keys()).cloned().collect::<Vec<_>>() {
            self.feed.ledger.set_captured(&name, self.members.oids.contains_key(&name));
        }
        if !std::mem::replace(&mut self.members.declared, true) {
            changed = self.members.oids.keys().cloned().collect();
        }
        self.describe(&changed).await?;
        for schema in changed.iter().filter_map(|name| self.schema(name)).collect::<Vec<_>>() {
            self.feed.declare(schema);
        }
        self.show_problems(inventory, failures);
        Ok(())
    }

    fn show_problems(&mut self, inventory: &Inventory, failures: &[(TableName, String)]) {
        let problems = inventory.tables.iter().flat_map(|table| table.problems.iter().cloned());
        let problems = problems.chain(inventory.publications.first().and_then(Publication::problem));
        let failed = failures
            .iter()
            .map(|(table, why)| format!("the publication of {table} could not be changed, and is tried again: {why}"));
        let texts: HashSet<_> = problems.map(|problem| problem.to_string()).chain(failed).collect();
        self.members.warnings.difference(&texts).for_each(|text| self.feed.shared.clear_warning(text));
        texts.difference(&self.members.warnings).for_each(|text| self.feed.shared.warn(text, text.clone()));
        self.members.warnings = texts;
    }
}
