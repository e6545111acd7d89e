//! One definition of a view: what it makes of each schema, and whether it fits its table.
//!
//! A table changes under a view. Records whose definition does not fit are served as well as they can be, provided
//! that a later definition does: they are history. While the newest does not fit, consumers stop before the first such
//! record, since to go on would leave out changes in silence.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::SystemTime;

use arrow_schema::SchemaRef;
use change::layout;
use events::format::SchemaTexts;
use events::transform::Shard;
use events::transform::{CompiledView, Conflation, ViewOptions};
use ids::Offset;
use lru::LruCache;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use ring::hmac;
use tiered_storage::Read;
use tiered_storage::Topic;
use tokio::sync::OnceCell;
use uuid::Uuid;

use super::fleet::Fleet;
use super::floors::Floor;
use super::release::last_captured_us;
use super::stored::{newest_block, partitions};
use super::{ReadError, Upcoming};
use crate::config::ViewConfig;
use crate::moment::epoch_us;
use crate::registry::{self, Registry};

/// A topic that merges shards has a schema for each.
const TRANSFORMS_MAX: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// How many of a partition's definitions are read to find one that a shard has fitted.
const DEFINITIONS_MAX: usize = 200;

pub struct View {
    pub config: ViewConfig,
    pub parent: Option<Arc<View>>,
    /// The stored topic that the chain of views starts from, or the list of its shards.
    pub root: String,
    pub fleet: Option<Fleet>,
    /// For the member of a fleet.
    has_fitting_sibling: Arc<AtomicBool>,
    /// Tells this definition from every other that the process has had.
    pub generation: u64,
    /// What an earlier definition had released.
    pub floor: Arc<Mutex<Option<Floor>>>,
    registry: Registry,
    /// By the address of the base's schema. An entry holds its schema, so the address is not used again.
    transforms: Mutex<LruCache<usize, (SchemaRef, Arc<Transform>)>>,
    fit_state: Mutex<FitState>,
    /// The names that its masked columns have in history, as far as the definitions tell that it was first used with.
    former_names: Mutex<BTreeSet<(String, String)>>,
    has_read_newest: OnceCell<()>,
    is_retired: Arc<AtomicBool>,
}

/// The view, compiled for one schema of its base.
pub struct Transform {
    pub compiled: CompiledView,
    /// Tells it from every other that the process has had.
    pub serial: u64,
}

#[derive(Default)]
struct FitState {
    /// Each partition's end when the view was last judged.
    judged_at: Option<Vec<Offset>>,
    /// Each partition's end when it last fitted.
    fitted_at: Vec<Offset>,
    /// When the database was last asked for the table's definition, and why the view did not fit that.
    answer: Option<(SystemTime, Option<String>)>,
    mismatch: Option<String>,
    /// Whether it has fitted any definition. `None` until that matters.
    has_fitted: Option<bool>,
    /// The mismatch of a shard that is behind the others, and is served all the same.
    lag: Option<String>,

    /// What stopped a consumer in history, whatever the newest definition is.
    obstacle: Option<String>,
}

pub(super) fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The same on every node, and for as long as the offsets are those of the stored topic. It does not reveal that one's id.
pub fn view_id(root_id: Uuid, view: &str) -> Uuid {
    let hash = digest(&SHA256, format!("id {root_id} {view}").as_bytes());
    uuid::Builder::from_random_bytes(hash.as_ref().first_chunk().copied().unwrap_or_default()).into_uuid()
}

fn ends(topic: &Topic) -> Vec<Offset> {
    partitions(topic).map(|partition| partition.served_end()).collect()
}

impl View {
    pub fn new(config: ViewConfig, parent: Option<Arc<View>>, registry: Registry) -> Self {
        Self {
            root: parent.as_ref().map_or(&config.from, |parent| &parent.root).clone(),
            fleet: Fleet::of(&config, parent.as_deref()),
            has_fitting_sibling: Arc::default(),
            config,
            parent,
            generation: next_serial(),
            floor: Arc::default(),
            registry,
            transforms: Mutex::new(LruCache::sparse(TRANSFORMS_MAX)),
            fit_state: Mutex::default(),
            former_names: Mutex::default(),
            has_read_newest: OnceCell::new(),
            is_retired: Arc::default(),
        }
    }

    /// The member of its fleet for a stored topic. `parent` is its base's member for that.
    pub(super) fn of_shard(&self, root: &str, parent: Option<Arc<Self>>) -> Self {
        let mut config = self.config.clone();
        if let Some(shards) = config.shards.take() {
            config.options.shard =
                Some(Shard { view: config.name.clone(), topic: root.to_owned(), key_field: shards.key_field.clone() });
            config.from = root.to_owned();
        }
        Self {
            generation: self.generation,
            floor: self.floor.clone(),
            is_retired: self.is_retired.clone(),
            has_fitting_sibling: self.fleet.as_ref().map(|fleet| fleet.has_fitting_shard.clone()).unwrap_or_default(),
            ..Self::new(config, parent, self.registry.clone())
        }
    }

    /// What the tokens in its keys are salted with. No client can work it out, so none can test a guess at a key.
    fn secret(&self, topic: &Topic) -> String {
        let key = hmac::Key::new(hmac::HMAC_SHA256, topic.journal().secret());
        let tag = hmac::sign(&key, format!("view key {} {}", topic.id(), self.config.name).as_bytes());
        tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// A fetch that is waiting must not be served under a definition that no longer holds.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Release);
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Acquire)
    }

    pub fn problem(&self) -> Option<String> {
        let own = {
            let state = self.fit_state.lock();
            state.mismatch.clone().or_else(|| state.obstacle.clone())
        };
        own.or_else(|| self.fleet.as_ref()?.first_of(Self::problem))
    }

    /// What the shards that are behind in a migration lack.
    pub fn lag(&self) -> Option<String> {
        self.fleet.as_ref()?.first_of(|member| member.fit_state.lock().lag.clone())
    }

    pub(super) fn is_known_to_fit(&self) -> bool {
        let state = self.fit_state.lock();
        state.has_fitted == Some(true) && state.mismatch.is_none()
    }

    pub(super) fn forget_judgement(&self) {
        self.fit_state.lock().judged_at = None;
    }

    /// Why the view does not fit one of the stored topic's schemas.
    fn mismatch(&self, stored: &SchemaRef) -> Option<String> {
        self.fit_leniently(stored).map_or_else(Some, |(_, mismatch)| mismatch)
    }

    /// The view's schema for one of the stored topic's, and why the two do not fit. It fails if it has none.
    pub(super) fn fit_leniently(&self, stored: &SchemaRef) -> Result<(SchemaRef, Option<String>), String> {
        let (base, inherited) = match &self.parent {
            Some(parent) => {
                let about = |why| format!("its base `{}`: {why}", parent.config.name);
                parent.fit_leniently(stored).map(|(base, mismatch)| (base, mismatch.map(about))).map_err(about)?
            }
            None => (stored.clone(), None),
        };
        let compiled = self.compile(&base, "")?;
        Ok((compiled.schema().clone(), inherited.or(compiled.mismatch().map(str::to_owned))))
    }

    fn compile(&self, base: &SchemaRef, secret: &str) -> Result<CompiledView, String> {
        let former_names = self.former_names.lock().iter().cloned().collect();
        let options = ViewOptions { former_names, ..self.config.options.clone() };
        let compiled = CompiledView::compile(&options, base, secret).map_err(|error| error.to_string())?;
        let source = layout::table_of(base).map_err(|error| error.to_string())?.source;
        self.lossiness(&source)
            .map_or(Ok(()), |why| compiled.check_lossy_base(&why))
            .map_err(|error| error.to_string())?;
        self.config
            .conflate
            .map_or(Ok(()), |_| Conflation::check(compiled.schema()))
            .map_err(|error| error.to_string())?;
        Ok(compiled)
    }

    /// Why its base, of this source, leaves out some of a row's changes.
    fn lossiness(&self, source: &str) -> Option<String> {
        match &self.parent {
            Some(parent) if parent.config.conflate.is_some() => Some(format!("`{}` is conflated", parent.config.name)),
            Some(parent) => parent.lossiness(source),
            None => {
                let mut compacting = self.config.compacted_by.iter();
                let is_compacted = compacting.any(|(name, topics)| name == source && topics.compacts(&self.root));
                is_compacted.then(|| format!("`{}` is compacted", self.root))
            }
        }
    }

    fn learn_former_names(&self, schema: &SchemaRef) {
        let Ok(table) = layout::table_of(schema) else { return };
        let mut known = self.former_names.lock();
        let count = known.len();
        known.extend(self.config.options.former_names_in(&table));
        if known.len() > count {
            self.transforms.lock().clear();
        }
    }

    /// Notes whether the view fits what the databases had at some time after `asked_at`.
    pub fn judge(self: &Arc<Self>, upcoming: &Upcoming, asked_at: SystemTime) {
        for root in self.fleet.iter().flat_map(|fleet| fleet.choose(upcoming.keys().map(String::as_str))) {
            self.member(root).judge(upcoming, asked_at);
        }
        if let Some(schemas) = upcoming.get(&self.root).filter(|schemas| !schemas.is_empty()) {
            schemas.iter().for_each(|schema| self.learn_former_names(schema));
            let mismatch = schemas.iter().find_map(|schema| self.mismatch(schema));
            let mut state = self.fit_state.lock();
            state.answer = Some((asked_at, mismatch));
            state.judged_at = None;
        }
    }

    /// Judges the view by the newest definition that is known: the database's answer, or that of a record read since.
    pub async fn review(&self, topic: &Topic) {
        let ends = ends(topic);
        if self.fit_state.lock().judged_at.as_ref() == Some(&ends) {
            return;
        }
        // What cannot be read now is tried again, and the journal reports it.
        let Ok(newest) = newest_block(topic).await else { return };
        let mut mismatch = None;
        if let Some(newest) = &newest {
            match self.transform_from_root(&newest.batch.schema(), topic).await {
                Ok(_) => {}
                Err(ReadError::Unfit(why)) => mismatch = Some(why),
                Err(ReadError::Storage(_) | ReadError::NoEnd(_) | ReadError::Unavailable) => return,
            }
        }
        let answer = self.fit_state.lock().answer.clone();
        if let Some((asked_at, answered)) = &answer
            && newest.as_ref().and_then(last_captured_us).is_none_or(|captured| captured < epoch_us(*asked_at))
        {
            mismatch.clone_from(answered);
        }
        let is_behind = mismatch.is_some()
            && self.has_fitting_sibling.load(Ordering::Relaxed)
            && self.has_fitted(topic).await == Some(false);
        let mut state = self.fit_state.lock();
        if mismatch.is_none() && (newest.is_some() || answer.is_some()) {
            state.has_fitted = Some(true);
        }
        state.lag = mismatch.take_if(|_| is_behind);
        match &mismatch {
            None => state.fitted_at.clone_from(&ends),
            Some(mismatch) if state.mismatch.as_ref() == Some(mismatch) => {}
            Some(mismatch) => tracing::error!(view = self.config.name, "the view does not fit its base: {mismatch}"),
        }
        state.mismatch = mismatch;
        state.judged_at = Some(ends);
    }

    /// `None` if its history cannot be read now.
    async fn has_fitted(&self, topic: &Topic) -> Option<bool> {
        if let Some(known) = self.fit_state.lock().has_fitted {
            return Some(known);
        }
        let mut has_fitted = false;
        for partition in Vec::from_iter(partitions(topic)) {
            for start in
                partition.schema_starts(DEFINITIONS_MAX).into_iter().filter(|start| *start >= partition.copied_end())
            {
                if let Read::Block(block) = partition.read(start).await.ok()? {
                    has_fitted |= self.mismatch(block.batch.schema_ref()).is_none();
                }
            }
        }
        Some(*self.fit_state.lock().has_fitted.get_or_insert(has_fitted))
    }

    async fn transform_from_root(&self, stored: &SchemaRef, topic: &Topic) -> Result<Arc<Transform>, ReadError> {
        let base = match &self.parent {
            Some(parent) => Box::pin(parent.transform_from_root(stored, topic)).await?.compiled.schema().clone(),
            None => stored.clone(),
        };
        let transform = self.transform(&base, topic).await?;
        transform.compiled.mismatch().map(|mismatch| ReadError::Unfit(mismatch.to_owned())).map_or(Ok(transform), Err)
    }

    /// The transform for the base's record at `offset` of partition `number`, which has this schema.
    pub async fn transform_at(
        &self,
        base: &SchemaRef,
        topic: &Topic,
        (number, offset): (u32, Offset),
    ) -> Result<Arc<Transform>, ReadError> {
        let transform = self.transform(base, topic).await.inspect_err(|error| self.note_obstacle(error))?;
        let Some(mismatch) = transform.compiled.mismatch() else { return Ok(transform) };
        let is_history = || self.fit_state.lock().fitted_at.get(number as usize).is_some_and(|end| offset < *end);
        if !is_history() {
            self.review(topic).await;
        }
        if is_history() { Ok(transform) } else { Err(ReadError::Unfit(mismatch.to_owned())) }
    }

    pub fn note_obstacle(&self, error: &ReadError) {
        if let ReadError::Unfit(why) = error
            && self.fit_state.lock().obstacle.replace(why.clone()).is_none()
        {
            tracing::error!(view = self.config.name, "consumers stop before records that the view cannot take: {why}");
        }
    }

    async fn transform(&self, base: &SchemaRef, topic: &Topic) -> Result<Arc<Transform>, ReadError> {
        let address = Arc::as_ptr(base).addr();
        if let Some((_, transform)) = self.transforms.lock().get(&address) {
            return Ok(transform.clone());
        }
        if !self.config.options.masks.is_empty() {
            let read = async || {
                newest_block(topic).await?.inspect(|newest| self.learn_former_names(newest.batch.schema_ref()));
                Ok::<_, ReadError>(())
            };
            self.has_read_newest.get_or_try_init(read).await?;
        }
        let mut compiled = self.compile(base, &self.secret(topic)).map_err(ReadError::Unfit)?;
        self.register(&mut compiled).await?;
        let entry = || (base.clone(), Arc::new(Transform { compiled, serial: next_serial() }));
        Ok(self.transforms.lock().get_or_insert(address, entry).1.clone())
    }

    /// Its schemas go under the view's own subjects. The same text always gets the same id.
    async fn register(&self, compiled: &mut CompiledView) -> Result<(), ReadError> {
        let texts = SchemaTexts::of(compiled.schema(), None)?;
        if texts == SchemaTexts::default() {
            return Ok(());
        }
        let registered = self.registry.register_captured(texts.by_subject(&self.config.name)).await.map_err(
            |error| match error {
                registry::Error::Unavailable => ReadError::Unavailable,
                refused => ReadError::Unfit(format!("cannot register its schemas: {refused}; use another `format`")),
            },
        )?;
        Ok(compiled.set_schema_ids(registered)?)
    }
}
