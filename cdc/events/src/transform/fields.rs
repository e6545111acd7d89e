//! Which fields of documents a view shows, and how. `columns` and `masks` name them by their paths.

use std::sync::Arc;

use change::TableSchema;
use change::document::{DOCUMENT, KEY};

use super::options::{Mask, REDACTED_CHARS, ViewOptions, is_same_name};
use crate::error::Result;
use crate::format::spec::RenderSpec;
use crate::route::{ColumnTransform, DocumentTransform, FieldRules, HashRule, Hiding, Redaction, Verdict};

pub(super) fn redaction(
    options: &ViewOptions,
    table: &TableSchema,
    spec: &RenderSpec,
    secret: &str,
) -> Result<Redaction> {
    let shown = options.columns.clone();
    let masks: Vec<_> = options.masks.iter().map(|(path, mask)| (path.clone(), hiding(mask))).collect();
    let judge = move |path: &str, is_above_included: bool| {
        let mut listed = shown.iter().flatten();
        let is_included = is_above_included || shown.is_none() || listed.clone().any(|name| name == path);
        let leads_to = |name: &String| name.strip_prefix(path).is_some_and(|rest| rest.starts_with('.'));
        let hiding = masks.iter().find(|(masked, _)| is_same_name(masked, path)).map(|(_, hiding)| hiding.clone());
        (is_included || listed.any(leads_to)).then_some(Verdict { is_included, hiding, new_name: None })
    };
    let rules = Arc::new(FieldRules::new(Box::new(judge), false, Some(secret)));
    let mut redaction = Redaction::empty(table)?;
    let transforms = [(KEY, DocumentTransform::Key(rules.clone())), (DOCUMENT, DocumentTransform::Fields(rules))];
    for ((place, transform), column) in transforms.into_iter().zip(&table.columns) {
        let note = spec.columns.get(&place).cloned().unwrap_or_default();
        redaction.push(place, column.clone(), ColumnTransform::Document(transform), note);
    }
    redaction.finish(table)?;
    Ok(redaction)
}

fn hiding(mask: &Mask) -> Hiding {
    match mask {
        Mask::Redact => Hiding::Mask(REDACTED_CHARS),
        Mask::Blank => Hiding::Blank,
        Mask::Hash { salt } => Hiding::Hash(Arc::new(HashRule::sha256(salt.reveal()))),
        Mask::First(length) => Hiding::First(*length as usize),
    }
}
