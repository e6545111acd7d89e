//! The database's tables as they are now: how each is published, how it should be, and what that leaves out.

use std::collections::{BTreeMap, HashMap};

use capture::Problem;
use change::TableName;
use serde::{Deserialize, Serialize};

use super::publication::LEAST_PRIVILEGE;
use super::{Publication, Server};
use crate::client::{Client, Error, identifier, qualified};
use crate::contents::TYPES_VERSION;
use crate::options::selects;
use crate::structure::VERSION;
use crate::trigger::{ENTRY, Trigger};
use crate::{Options, PublicationMode};

/// `$1` and `$2` are the two publications. Objects below 16384 are the system's.
fn tables_sql(server: &Server) -> String {
    let schemas = match server.version >= 150_000 {
        true => "pg_publication_namespace",
        false => "(SELECT 0::oid AS oid, 0::oid AS pnpubid, 0::oid AS pnnspid)",
    };
    format!(
        "WITH published AS MATERIALIZED (
      SELECT schemaname, tablename, bool_or(pubname = $1) AS in_first FROM pg_publication_tables
      WHERE pubname IN ($1, $2) GROUP BY 1, 2),
    ours AS MATERIALIZED (SELECT oid, xmin, puballtables FROM pg_publication WHERE pubname IN ($1, $2)),
    held AS MATERIALIZED (
      SELECT r.prrelid AS id, {ENTRY} AS entry FROM pg_publication_rel r JOIN ours p ON p.oid = r.prpubid
      UNION ALL SELECT d.objid, concat(p.xmin, ':', s.oid, ':', d.xmin) FROM {schemas} s JOIN ours p ON p.oid = s.pnpubid
      JOIN pg_depend d ON (d.classid, d.refclassid, d.refobjid) = ('pg_class'::regclass, 'pg_namespace'::regclass, s.pnnspid)),
    entries AS MATERIALIZED (SELECT id, array_agg(entry ORDER BY entry) AS entries FROM held GROUP BY id)
    SELECT c.oid::int8, n.nspname AS namespace, c.relname AS name, c.relkind = 'p' AS partitioned,
      c.relpersistence = 'p' AS logged, CASE WHEN c.relispartition THEN pg_partition_root(c.oid)::oid::int8 END AS root,
      c.relreplident::text AS identity, c.relfilenode::int8 AS file,
           EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique) AS has_unique_index,
           EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped) AS has_virtual,
           EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 's' AND NOT attisdropped) AS has_stored,
           c.relreplident = 'f' AS full_identity, i.indexrelid IS NOT NULL AS has_identity_index, p.in_first,
      (SELECT coalesce(string_agg(DISTINCT attgenerated::text, ''), '') FROM pg_attribute WHERE attrelid = c.oid
         AND attgenerated <> '' AND NOT attisdropped AND (c.relreplident = 'f' OR attnum = ANY (i.indkey))) AS generated,
      coalesce(h.xmin = (SELECT xmin FROM pg_type WHERE oid = c.reltype), false) AS born_attached,
      h.inhparent::int8 AS parent, coalesce(h.xmin::text::int8, 0) AS attached_by, {VERSION} AS version,
      e.entries || ARRAY(SELECT xmin::text FROM ours WHERE puballtables) AS entries,
      pg_has_role(c.relowner, 'USAGE') AS owned
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    LEFT JOIN pg_index i ON i.indrelid = c.oid AND i.indisvalid AND i.indimmediate
      AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident ELSE false END
    LEFT JOIN pg_inherits h ON h.inhrelid = c.oid AND c.relispartition
    LEFT JOIN entries e ON e.id = c.oid
    LEFT JOIN published p ON p.schemaname = n.nspname AND p.tablename = c.relname
    WHERE c.relkind IN ('r', 'p') AND c.relpersistence <> 't' AND c.oid >= 16384 ORDER BY c.oid"
    )
}

#[derive(Deserialize)]
struct Listed {
    oid: u32,
    namespace: String,
    name: String,
    partitioned: bool,
    logged: bool,
    root: Option<u32>,
    full_identity: bool,
    /// The letter of its replica identity.
    identity: char,
    file: u32,
    has_unique_index: bool,
    /// Whether it has generated columns of these kinds.
    has_virtual: bool,
    has_stored: bool,
    has_identity_index: bool,
    in_first: Option<bool>,
    /// The kinds of generated column in the replica identity: `s` for stored, `v` for virtual.
    generated: String,
    born_attached: bool,
    parent: Option<u32>,
    attached_by: u32,
    version: i64,
    entries: Vec<String>,
    owned: bool,
}

impl Listed {
    fn table_name(&self) -> TableName {
        TableName::new(&self.namespace, &self.name)
    }
}

/// Which of a table's changes are published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Coverage {
    Nothing,
    Inserts,
    Everything,
}

/// A table that can have a topic: a partitioned table or each of its partitions, as the publication has it.
pub(crate) struct Table {
    pub oid: u32,
    pub name: TableName,
    pub selected: bool,
    /// Whether the role may publish it.
    pub is_owned: bool,
    pub coverage: Coverage,
    pub wanted: Coverage,
    /// The rows of the catalog through which it is published. None outlasts the shortest time out of the publication.
    pub entries: Vec<String>,
    /// That of its structure.
    pub version: i64,
    pub partitions: BTreeMap<u32, Partition>,
    /// As in [`crate::contents::Contents`].
    pub files: BTreeMap<u32, u32>,
    pub has_unique_index: bool,
    /// What must get `REPLICA IDENTITY FULL` before its updates and deletes can be published: itself, and its partitions.
    pub needs_full_identity: Vec<IdentityChange>,
    pub problems: Vec<Problem>,
}

pub(crate) struct IdentityChange {
    pub oid: u32,
    pub name: TableName,
    /// Whether it has `REPLICA IDENTITY NOTHING`.
    pub has_none: bool,
}

impl Table {
    pub fn is_captured(&self) -> bool {
        self.selected && self.coverage != Coverage::Nothing
    }
}

pub(crate) struct Partition {
    /// Whether it was created as one, so that it brought no rows.
    pub born_attached: bool,
    /// Changes when it, or a table above it, is attached again.
    pub attached_by: u32,
}

pub(crate) struct Inventory {
    pub publications: Vec<Publication>,
    pub tables: Vec<Table>,
    /// The event trigger's stamp.
    pub trigger: Option<String>,
    /// See [`TYPES_VERSION`].
    pub types_version: i64,
}

impl Inventory {
    /// A query whose answer changes when the inventory does. `$1` and `$2` are the two publications.
    pub fn digest_sql(server: &Server) -> String {
        let tables = tables_sql(server);
        let trigger = Trigger::stamp_sql();
        format!("SELECT sha256(textsend(string_agg(t::text, ''))), {trigger}, {TYPES_VERSION} FROM ({tables}) t")
    }

    pub async fn load(server: &Server, client: &mut Client) -> Result<Self, Error> {
        let options = &server.endpoint.options;
        let [all, inserts] = options.records.publication_names();
        let publications = Publication::find(server, client).await?;
        let second = if publications.len() > 1 { &inserts } else { &all };
        let trigger = Trigger::find(client).await?.stamp;
        let types_version = client.query(&format!("SELECT {TYPES_VERSION}"), &[]).await?;
        let types_version = types_version.into_iter().flatten().flatten().find_map(|sum| sum.parse().ok()).unwrap_or(0);
        let mut listed: Vec<Listed> = client.select(&tables_sql(server), &[&all, second]).await?;
        inherit(&mut listed);
        let first = publications.first();
        let via_root = first.map_or(options.records.publication.via_root.unwrap_or(true), |first| first.via_root);
        let mut partitions: HashMap<u32, Vec<&Listed>> = HashMap::new();
        for leaf in listed.iter().filter(|table| via_root && !table.partitioned) {
            leaf.root.into_iter().for_each(|root| partitions.entry(root).or_default().push(leaf));
        }
        let judge = CoverageRules {
            options,
            managed: options.records.publication.mode == PublicationMode::Managed
                && !first.is_some_and(|first| first.all_tables),
            has_inserts: publications.len() != 1,
            has_trigger: trigger.is_some(),
            unpublished_generated: match first.is_none_or(|first| first.publishes_generated) {
                _ if server.version < 180_000 => &[],
                true => &['v'],
                false => &['v', 's'],
            },
        };
        let has_topic = |table: &&Listed| if via_root { table.root.is_none() } else { !table.partitioned };
        let tables = listed
            .iter()
            .filter(has_topic)
            .map(|table| judge.table(table, &partitions.remove(&table.oid).unwrap_or_default()));
        Ok(Self { tables: tables.collect(), publications, trigger, types_version })
    }

    /// The tables that the source captures, or will once it has started.
    pub fn to_capture(&self, options: &Options) -> impl Iterator<Item = &Table> {
        let takes_all = self.publications.is_empty() && options.records.publication.mode != PublicationMode::Managed;
        self.tables.iter().filter(move |table| table.selected && (takes_all || table.wanted != Coverage::Nothing))
    }

    pub fn publication(&self, coverage: Coverage) -> Option<&Publication> {
        match coverage {
            Coverage::Nothing => None,
            Coverage::Inserts => self.publications.get(1),
            Coverage::Everything => self.publications.first(),
        }
    }
}

/// A partition is also published through the tables above it, for as long as it stays attached.
fn inherit(listed: &mut [Listed]) {
    let own: HashMap<_, _> = listed.iter().map(|t| (t.oid, (t.parent, t.attached_by, t.entries.clone()))).collect();
    for table in listed {
        let above = |parent: Option<u32>| own.get(&parent?);
        for (_, attached_by, entries) in std::iter::successors(above(table.parent), |(parent, ..)| above(*parent)) {
            table.entries.extend(entries.iter().map(|entry| format!("{entry}/{}", table.attached_by)));
            table.attached_by = table.attached_by.wrapping_add(*attached_by);
        }
    }
}

struct CoverageRules<'a> {
    options: &'a Options,
    managed: bool,
    /// False for a slot that was adopted with one publication, since the log before now knows no second.
    has_inserts: bool,
    has_trigger: bool,
    /// From version 18, a replica identity with a generated column that is not published makes writes fail too.
    unpublished_generated: &'a [char],
}

impl CoverageRules<'_> {
    fn has_identity(&self, table: &Listed) -> bool {
        (table.full_identity || table.has_identity_index) && !table.generated.contains(self.unpublished_generated)
    }

    /// The parts of a table that lacks a replica identity, if the source may give them all `FULL`.
    fn identity_changes(&self, table: &Listed, partitions: &[&Listed]) -> Vec<IdentityChange> {
        let parts = || [table].into_iter().chain(partitions.iter().copied());
        let is_unpublished = |kind| self.unpublished_generated.contains(&kind);
        let may_be_full = |part: &Listed| {
            part.owned
                && part.logged
                && !(part.has_virtual && is_unpublished('v'))
                && !(part.has_stored && is_unpublished('s'))
        };
        // Without the trigger, updates of a partition that is added with no key would fail until the next look.
        let has_safe_partitions = || !partitions.is_empty() && partitions.iter().all(|part| self.has_identity(part));
        let is_safe = !table.partitioned || self.has_trigger || has_safe_partitions();
        if !self.managed || !self.options.source.is_exact() || !is_safe || !parts().all(may_be_full) {
            return Vec::new();
        }
        let change =
            |part: &Listed| IdentityChange { oid: part.oid, name: part.table_name(), has_none: part.identity == 'n' };
        parts().filter(|part| !part.full_identity).map(change).collect()
    }

    fn table(&self, table: &Listed, partitions: &[&Listed]) -> Table {
        let name = table.table_name();
        let coverage = table.in_first.map_or(Coverage::Nothing, coverage_of);
        let selected = selects(self.options, &name);
        let lacking = [table].into_iter().chain(partitions.iter().copied()).find(|table| !self.has_identity(table));
        let wanted = match lacking {
            _ if !self.managed || !table.owned || !table.logged => coverage,
            _ if !selected => Coverage::Nothing,
            None => Coverage::Everything,
            Some(_) if self.has_inserts => Coverage::Inserts,
            Some(_) => coverage,
        };
        let needs_full_identity =
            if selected && lacking.is_some() { self.identity_changes(table, partitions) } else { Vec::new() };
        let mut problems = Vec::new();
        if selected {
            problems = self.problems(table, partitions, lacking.filter(|_| needs_full_identity.is_empty()), wanted);
            problems.extend((!needs_full_identity.is_empty()).then(|| full_identity_notice(&name)));
        }
        let leaves = [table].into_iter().chain(partitions.iter().copied()).filter(|part| !part.partitioned);
        let files = leaves.map(|leaf| (leaf.oid, leaf.file)).collect();
        let partition = |p: &&Listed| (p.oid, Partition { born_attached: p.born_attached, attached_by: p.attached_by });
        let partitions = partitions.iter().map(partition).collect();
        let entries = table.entries.clone();
        Table {
            oid: table.oid,
            name,
            selected,
            is_owned: table.owned,
            coverage,
            wanted,
            entries,
            version: table.version,
            partitions,
            files,
            has_unique_index: table.has_unique_index,
            needs_full_identity,
            problems,
        }
    }

    fn problems(
        &self,
        table: &Listed,
        partitions: &[&Listed],
        lacking: Option<&Listed>,
        coverage: Coverage,
    ) -> Vec<Problem> {
        let name = table.table_name();
        let role = identifier(&self.options.url.user);
        let quoted = qualified(&name);
        let [publication, _] = self.options.records.publication_names();
        let mut problems = Vec::new();
        match (coverage, lacking) {
            _ if !table.logged => {
                problems.push(Problem::new(
                    format!("{name} is not captured, because it is unlogged"),
                    format!("ALTER TABLE {quoted} SET LOGGED"),
                ));
            }
            (Coverage::Nothing, _) if self.managed && !table.owned => problems.push(Problem::new(
                format!("{name} is not captured, because only its owner may publish it"),
                format!("{LEAST_PRIVILEGE}; or GRANT its owner's role TO {role}, which lets the source drop it too"),
            )),
            (Coverage::Nothing, _) if !self.managed => problems.push(Problem::new(
                format!("{name} is not captured, because it is not in the publication {publication}"),
                format!(
                    "ALTER PUBLICATION {} ADD TABLE {quoted}, or leave it out with `tables`",
                    identifier(&publication)
                ),
            )),
            (_, Some(lacking)) => problems.push(identity_problem(&name, lacking, coverage)),
            (_, None) => {}
        }
        if let Some(partition) = partitions.iter().find(|partition| partition.full_identity != table.full_identity) {
            let partition = partition.table_name();
            let identity = if table.full_identity { "FULL" } else { "DEFAULT" };
            problems.push(Problem::new(
                format!(
                    "the partition {partition} has another replica identity than {name}, so old rows can lack columns"
                ),
                format!("ALTER TABLE {} REPLICA IDENTITY {identity}", qualified(&partition)),
            ));
        }
        problems
    }
}

fn coverage_of(in_first: bool) -> Coverage {
    if in_first { Coverage::Everything } else { Coverage::Inserts }
}

fn full_identity_notice(name: &TableName) -> Problem {
    Problem::new(
        format!(
            "{name} has no replica identity, so the source sets REPLICA IDENTITY FULL on it, as soon as it can lock it for \
             a moment. Its updates and deletes then log whole rows"
        ),
        "nothing; `logweir teardown` undoes it. To prevent it, give the table a primary key or leave it out with `tables`",
    )
}

fn identity_problem(name: &TableName, lacking: &Listed, coverage: Coverage) -> Problem {
    let effect = match coverage {
        Coverage::Everything => format!("the application's updates and deletes of {name} fail while it is published"),
        Coverage::Inserts => format!("updates and deletes of {name} are not captured, only inserts"),
        Coverage::Nothing => format!("{name} is not captured"),
    };
    let culprit = lacking.table_name();
    let quoted = qualified(&lacking.table_name());
    match lacking.generated.is_empty() {
        true => Problem::new(
            format!("{effect}, because {culprit} has no replica identity"),
            format!("give it a primary key, or ALTER TABLE {quoted} REPLICA IDENTITY FULL"),
        ),
        false => Problem::new(
            format!("{effect}, because the replica identity of {culprit} has a generated column that is not published"),
            format!("ALTER TABLE {quoted} REPLICA IDENTITY DEFAULT, with a primary key of ordinary columns"),
        ),
    }
}
