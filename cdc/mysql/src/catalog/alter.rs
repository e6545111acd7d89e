//! Applies the clauses of one statement to a definition.
//!
//! Clauses do not run one after another. As in the server, every `DROP`, `CHANGE` and `RENAME` names a column of the
//! old table, so two columns can swap names. `AFTER` and new keys then name columns of the new one.

use change::DefaultValue;

use super::column::Context;
use super::definition::same_name;
use super::{ColumnDef, Hidden, SqlType, TableDef, default, keys};
use crate::ddl::syntax::{Clause, ColumnSpec, DEFAULT_CHARSET, Place};

/// The period columns that MariaDB adds to a versioned table that declares none.
const IMPLICIT_PERIOD: [(&str, Hidden); 2] = [("row_start", Hidden::RowStart), ("row_end", Hidden::RowEnd)];

const GENERATED_KEY: &str = "my_row_id";

/// Makes a column from its definition, and from the old column that it redefines.
type Resolve<'a> = &'a dyn Fn(&ColumnSpec, Option<&ColumnDef>) -> ColumnDef;

/// A column of the new table.
pub struct Placed<'a> {
    pub column: ColumnDef,
    /// Its name in the old table.
    pub was: Option<&'a str>,
}

impl TableDef {
    pub(super) fn created(name: &str, clauses: &[Clause], context: &Context<'_>) -> Result<Self, String> {
        let charset = context.database_charset.to_owned();
        let engine = context.dialect.default_engine.clone();
        Self { charset, collation: context.database_collation.map(str::to_owned), engine, ..Self::default() }
            .altered(name, clauses, context)
    }

    pub(super) fn sequence(context: &Context<'_>) -> Result<Self, String> {
        let signed = ["next_not_cached_value", "minimum_value", "maximum_value", "start_value", "increment"];
        let rest = [("cache_size", 8, true), ("cycle_option", 1, true), ("cycle_count", 8, false)];
        let columns = signed.map(|name| (name, 8, false)).into_iter().chain(rest).map(|(name, bytes, unsigned)| {
            let mut column =
                ColumnDef { nullable: false, ..ColumnDef::new(name, SqlType::Integer { bytes, unsigned }) };
            column.figures.width = Some(if bytes == 1 { 1 } else { 21 });
            column.figures.unsigned = unsigned;
            column
        });
        Ok(Self { columns: columns.collect(), sequence: true, ..Self::created("", &[], context)? })
    }

    /// Sets the collation of new columns, and returns the one that `CONVERT TO` gives to all.
    fn collate(&mut self, clauses: &[&Clause], context: &Context<'_>) -> Option<String> {
        let default = |charset: &str| match charset {
            DEFAULT_CHARSET => context.database_collation.map(str::to_owned),
            named => context.dialect.default_collation(named),
        };
        let mut converted = None;
        let mut of_charset = None;
        let mut named = None;
        for clause in clauses {
            match clause {
                Clause::ConvertTo(charset, collation) => {
                    converted = Some(collation.clone().or_else(|| default(charset)))
                }
                Clause::Charset(charset) => of_charset = Some(default(charset)),
                Clause::Collation(collation) => named = Some(Some(collation.clone())),
                _ => {}
            }
        }
        if let Some(collation) = named.or(of_charset).or(converted.clone()) {
            self.collation = collation;
        }
        converted.flatten()
    }

    pub(super) fn altered(&self, name: &str, clauses: &[Clause], context: &Context<'_>) -> Result<Self, String> {
        let all = clauses;
        let clauses = self.effective(clauses);
        let mut table = Self { columns: Vec::new(), indexes: Vec::new(), ..self.clone() };
        let mut versioned = self.columns.iter().any(|column| column.hidden == Some(Hidden::RowEnd));
        let mut converted_to = None;
        let named =
            |charset: &str| if charset == DEFAULT_CHARSET { context.database_charset } else { charset }.to_owned();
        for clause in &clauses {
            match clause {
                Clause::Unknown(reason) => return Err(reason.clone()),
                Clause::Charset(charset) => table.charset = named(charset),
                Clause::ConvertTo(charset, _) => converted_to = Some(named(charset)),
                Clause::Engine(engine) => table.engine = engine_name(engine).to_owned(),
                Clause::Sequence(on) => table.sequence = *on,
                Clause::Versioning(on) => versioned = *on,
                Clause::AddColumn { column, .. } => versioned |= column.versioned,
                _ => {}
            }
        }
        if let Some(charset) =
            converted_to.as_ref().filter(|_| !clauses.iter().any(|c| matches!(c, Clause::Charset(_))))
        {
            table.charset.clone_from(charset);
        }
        let converted_collation = table.collate(&clauses, context);
        let charset = converted_to.as_ref().unwrap_or(&table.charset);
        let collation = table.collation.as_deref();
        let resolve = |spec: &ColumnSpec, old: Option<&ColumnDef>| {
            let mut column = ColumnDef::resolve(spec, charset, converted_to.is_some(), context);
            column.collate(&spec.data_type, collation, context);
            let is_resized =
                converted_to.is_some() && !context.session.is_mariadb() && spec.data_type.figures.width.is_none();
            old.into_iter().filter(|_| is_resized).for_each(|old| column.size_like(old));
            ColumnDef { hidden: column.hidden.or(old.and_then(|old| old.hidden)), ..column }
        };
        let mut placed = self.surviving_columns(&clauses, &resolve);
        place_columns(&mut placed, &clauses, &resolve)?;
        if let Some(charset) = &converted_to {
            for Placed { column, .. } in &mut placed {
                column.convert(charset, context);
                column.collation = column.charset.as_ref().and(converted_collation.clone());
            }
        }
        adjust_columns(&mut placed, &clauses, context);
        if self.has_generated_key()
            && let Some(at) = placed.iter().position(|placed| placed.was == Some(GENERATED_KEY))
        {
            placed[..=at].rotate_right(1);
        }
        keys::rebuild(self, &mut table, name, placed, all, context)?;
        if !context.session.explicit_timestamp_defaults {
            table.give_timestamps_defaults(&clauses, context);
        }
        if context.session.is_mariadb() {
            table.columns.iter_mut().for_each(|column| default::supply_zero(column, context));
        }
        table.add_hidden_columns(versioned);
        Ok(table)
    }

    /// Drops the clauses that `IF EXISTS` and `IF NOT EXISTS` cancel. They look at the table before the statement.
    fn effective<'c>(&self, clauses: &'c [Clause]) -> Vec<&'c Clause> {
        let mut kept: Vec<&Clause> = Vec::with_capacity(clauses.len());
        for clause in clauses {
            let is_cancelled = match clause {
                Clause::AddColumn { column, if_missing: true } => {
                    let mut earlier = kept.iter().filter_map(|clause| clause.column());
                    self.position(&column.name).is_some() || earlier.any(|other| same_name(&other.name, &column.name))
                }
                Clause::ChangeColumn { name, if_exists: true, .. } => self.position(name).is_none(),
                _ => false,
            };
            kept.extend((!is_cancelled).then_some(clause));
        }
        kept
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| same_name(&column.name, name))
    }

    /// The old columns that stay, changed and renamed, in their old order.
    fn surviving_columns(&self, clauses: &[&Clause], resolve: Resolve<'_>) -> Vec<Placed<'_>> {
        let mut placed = Vec::new();
        for old in self.columns.iter().filter(|column| !is_implicit(column)) {
            let mut kept = old.clone();
            default::reprint(&mut kept);
            let fate = clauses.iter().filter_map(|clause| match clause {
                Clause::DropColumn(name) if same_name(name, &old.name) => Some(None),
                Clause::ChangeColumn { name, column, .. } if same_name(name, &old.name) => {
                    Some(Some(resolve(column, Some(old))))
                }
                Clause::RenameColumn { from, to } if same_name(from, &old.name) => {
                    Some(Some(ColumnDef { name: to.clone(), ..kept.clone() }))
                }
                _ => None,
            });
            let column = fate.min_by_key(Option::is_some).unwrap_or(Some(kept));
            if let Some(mut column) = column {
                column.succeed(old);
                placed.push(Placed { column, was: Some(&old.name) });
            }
        }
        placed
    }

    /// Whether it has MySQL's generated invisible primary key, which stays first whatever is put `FIRST`.
    fn has_generated_key(&self) -> bool {
        let is_such = |first: &ColumnDef| first.name == GENERATED_KEY && first.invisible && first.auto_increment;
        self.columns.first().is_some_and(is_such) && self.event_key() == [0]
    }

    fn add_hidden_columns(&mut self, versioned: bool) {
        if versioned && !self.columns.iter().any(|column| column.hidden.is_some()) {
            self.columns.extend(IMPLICIT_PERIOD.map(|(name, role)| ColumnDef {
                nullable: false,
                hidden: Some(role),
                ..ColumnDef::new(name, SqlType::Timestamp { digits: 6 })
            }));
        }
        self.columns.extend((1..=self.indexes.iter().filter(|index| index.hashed).count()).map(ColumnDef::hash));
    }

    /// What `explicit_defaults_for_timestamp=OFF` does to `TIMESTAMP NOT NULL`.
    fn give_timestamps_defaults(&mut self, clauses: &[&Clause], context: &Context<'_>) {
        let timestamps = self.columns.iter_mut().filter(|column| matches!(column.sql_type, SqlType::Timestamp { .. }));
        for (place, column) in timestamps.enumerate() {
            if column.nullable || column.default.is_some() || column.hidden.is_some() || column.generated {
                continue;
            }
            let is_promoted = place == 0 && !column.on_update;
            let is_typed = clauses.iter().filter_map(|clause| clause.column()).any(|spec| spec.name == column.name);
            column.on_update |= is_promoted && (is_typed || !context.session.is_mariadb());
            column.default = is_typed.then_some(if is_promoted { DefaultValue::Now } else { DefaultValue::ZeroDate });
        }
    }
}

impl Clause {
    /// The column that the clause defines.
    pub(super) fn column(&self) -> Option<&ColumnSpec> {
        match self {
            Self::AddColumn { column, .. } | Self::ChangeColumn { column, .. } => Some(column),
            _ => None,
        }
    }
}

/// Whether the server added the column by itself. Such columns always come last, and are made anew each time.
fn is_implicit(column: &ColumnDef) -> bool {
    column.hidden.is_some() && column.spelling.0.keyword.is_empty()
}

fn engine_name(typed: &str) -> &str {
    match typed {
        "heap" => "memory",
        "merge" => "mrg_myisam",
        "innobase" => "innodb",
        "maria" => "aria",
        other => other,
    }
}

/// Adds the new columns, and moves those with `FIRST` or `AFTER`, in the order of the clauses.
fn place_columns(placed: &mut Vec<Placed<'_>>, clauses: &[&Clause], resolve: Resolve<'_>) -> Result<(), String> {
    let missing = |name: &str| format!("it names the column `{name}`, which the table was not known to have");
    for clause in clauses {
        let Some(spec) = clause.column() else { continue };
        let mut entry = Placed { column: resolve(spec, None), was: None };
        if let Clause::ChangeColumn { name, .. } = clause {
            let old = placed.iter().position(|placed| placed.was.is_some_and(|was| same_name(was, name)));
            // MariaDB lets a statement change a column that it has just added.
            let added =
                || placed.iter().position(|placed| placed.was.is_none() && same_name(&placed.column.name, name));
            match old {
                Some(_) if spec.place.is_none() => continue,
                Some(at) => entry = placed.remove(at),
                None => drop(placed.remove(added().ok_or_else(|| missing(name))?)),
            }
        }
        let at = match &spec.place {
            None => placed.len(),
            Some(Place::First) => 0,
            Some(Place::After(name)) => {
                1 + placed
                    .iter()
                    .position(|placed| same_name(&placed.column.name, name))
                    .ok_or_else(|| missing(name))?
            }
        };
        placed.insert(at, entry);
    }
    Ok(())
}

/// Applies the `ALTER COLUMN` clauses.
fn adjust_columns(placed: &mut [Placed<'_>], clauses: &[&Clause], context: &Context<'_>) {
    for clause in clauses {
        let (Clause::SetDefault { column: name, .. } | Clause::ShowColumn { column: name, .. }) = clause else {
            continue;
        };
        let found = placed.iter_mut().find(|placed| same_name(placed.was.unwrap_or(&placed.column.name), name));
        match (found, clause) {
            (Some(found), Clause::SetDefault { default, .. }) => found.column.set_default(default, context),
            (Some(found), Clause::ShowColumn { visible, .. }) => found.column.invisible = !visible,
            _ => {}
        }
    }
}
