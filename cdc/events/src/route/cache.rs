//! What was worked out for a schema, found again by the schema's address.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};

use arrow_schema::{Schema, SchemaRef};

use crate::error::Result;

/// With more schemas than this in use at once, the cache starts again.
const MAX_SCHEMAS: usize = 1 << 18;
const FIRST_SWEEP: usize = 16;

pub struct SchemaCache<T> {
    /// The weak reference keeps another schema from getting the address.
    entries: HashMap<usize, (Weak<Schema>, T)>,
    sweep_at: usize,
}

impl<T> Default for SchemaCache<T> {
    fn default() -> Self {
        Self { entries: HashMap::new(), sweep_at: FIRST_SWEEP }
    }
}

impl<T> SchemaCache<T> {
    pub fn get(&mut self, schema: &SchemaRef, make: impl FnOnce() -> Result<T>) -> Result<&mut T> {
        if self.entries.len() >= self.sweep_at {
            let is_full = self.entries.len() >= MAX_SCHEMAS;
            self.entries.retain(|_, (schema, _)| !is_full && schema.strong_count() > 0);
            self.sweep_at = (self.entries.len() * 2).clamp(FIRST_SWEEP, MAX_SCHEMAS);
        }
        Ok(match self.entries.entry(Arc::as_ptr(schema).addr()) {
            Entry::Occupied(entry) => &mut entry.into_mut().1,
            Entry::Vacant(entry) => &mut entry.insert((Arc::downgrade(schema), make()?)).1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schemas_in_use_are_kept_and_dropped_ones_are_forgotten() {
        let (mut cache, kept) = (SchemaCache::default(), Arc::new(Schema::empty()));
        cache.get(&kept, || Ok(0)).unwrap();
        for version in 1..1000 {
            assert_eq!(*cache.get(&Arc::new(Schema::empty()), || Ok(version)).unwrap(), version);
        }
        assert_eq!(*cache.get(&kept, || Ok(-1)).unwrap(), 0);
        assert!(cache.entries.len() <= FIRST_SWEEP);
    }
}
