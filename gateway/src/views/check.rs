//! Whether a view may be declared: its name is free, its base exists, and its options fit the base's tables.

use tiered_storage::{Block, Partition, Read, Topic};

use super::Upcoming;
use super::view::View;
use crate::broker::Topics;
use crate::config::nearest;

const TAKEN: &str = "there is a topic of this name already: give the view another";

pub async fn admit(view: &View, topics: &Topics, upcoming: &Upcoming) -> Result<(), String> {
    fit(view, topics, upcoming).await.map_err(|problem| format!("view `{}`: {problem}", view.config.name))
}

async fn fit(view: &View, topics: &Topics, upcoming: &Upcoming) -> Result<(), String> {
    let (name, stored) = (&view.config.name, topics.stored(&view.root));
    if upcoming.contains_key(name) || topics.is_stored(name) {
        return Err(TAKEN.to_owned());
    }
    let schemas = match (upcoming.get(&view.root), &stored) {
        (Some(schemas), _) => schemas.clone(),
        (None, Some(topic)) => {
            let newest = newest_block(topic).await.map_err(|error| error.to_string())?;
            Vec::from_iter(newest.map(|block| block.batch.schema()))
        }
        (None, None) => {
            let names: Vec<_> = topics.stored_names().into_iter().chain(upcoming.keys().cloned()).collect();
            return Err(no_base(view, topics, nearest(&view.root, names.iter().map(String::as_str))));
        }
    };
    schemas.iter().try_for_each(|schema| view.fit(schema).map(drop))
}

/// Why a view that is in force is not served at all.
pub fn misplacement(view: &View, topics: &Topics) -> Option<String> {
    if topics.is_stored(&view.config.name) {
        return Some(TAKEN.to_owned());
    }
    topics.stored(&view.root).is_none().then(|| no_base(view, topics, None))
}

fn no_base(view: &View, topics: &Topics, meant: Option<&str>) -> String {
    let root = &view.root;
    if topics.is_stored(root) {
        return format!("clients write the topic `{root}`, so it has no columns: make the view from a captured topic");
    }
    match meant {
        Some(meant) => format!("no source has a topic `{root}`; did you mean `{meant}`?"),
        None => format!("no source has a topic `{root}`: correct `from`, or add the table to its source"),
    }
}

/// The block with the topic's last change, if it has any.
pub async fn newest_block(topic: &Topic) -> tiered_storage::Result<Option<Block>> {
    let mut newest: Option<(u64, Block)> = None;
    for partition in partitions(topic) {
        let Some(last) = partition.last_offset() else { continue };
        if let Read::Block(block) = partition.read(last).await? {
            let sequence = block.last_sequence()?;
            if newest.as_ref().is_none_or(|(newest, _)| sequence > *newest) {
                newest = Some((sequence, block));
            }
        }
    }
    Ok(newest.map(|(_, block)| block))
}

pub fn partitions(topic: &Topic) -> impl Iterator<Item = Partition> {
    (0..topic.partition_count()).filter_map(|number| topic.partition(number))
}
