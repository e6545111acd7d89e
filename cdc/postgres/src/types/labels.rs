//! The labels of enums. The log says nothing when one is added, so it shows only in a row that has it.

use std::collections::HashSet;

use change::{Column, ColumnType};

use super::array;

/// For each column that is an enum or a list of one: its index, whether it is the list, and the labels it knows.
pub struct Labels(Vec<(usize, bool, HashSet<Vec<u8>>)>);

impl Labels {
    pub fn new(columns: &[Column]) -> Self {
        let known = |(index, column): (usize, &Column)| {
            let (is_list, kind) = match &column.kind {
                ColumnType::List { element, .. } => (true, &**element),
                kind => (false, kind),
            };
            let ColumnType::Enum { labels } = kind else { return None };
            Some((index, is_list, labels.iter().map(|label| label.clone().into_bytes()).collect()))
        };
        Self(columns.iter().enumerate().filter_map(known).collect())
    }

    /// The labels in a row that their columns do not know. `cells` has each column's text, if it has any.
    #[inline]
    pub fn unknown<'a>(&self, cells: impl Iterator<Item = Option<&'a [u8]>>) -> Vec<(usize, String)> {
        let mut cells = cells.enumerate();
        let mut unknown = Vec::new();
        for (column, is_list, known) in &self.0 {
            let Some((_, Some(text))) = cells.find(|(index, _)| index == column) else { continue };
            let mut note = |label: Option<&[u8]>| {
                if let Some(label) = label.filter(|label| !known.contains(*label)) {
                    unknown.push((*column, str::from_utf8(label).ok()?.to_owned()));
                }
                Some(())
            };
            // Text that is malformed is for the decoder to report.
            if *is_list {
                array::for_each_element(text, b',', &mut Vec::new(), note);
            } else {
                note(Some(text));
            }
        }
        unknown
    }
}

pub fn add_label(kind: &mut ColumnType, label: String) {
    match kind {
        ColumnType::List { element, .. } => add_label(element, label),
        ColumnType::Enum { labels } if !labels.contains(&label) => labels.push(label),
        _ => {}
    }
}
