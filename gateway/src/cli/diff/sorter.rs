//! Sorts more byte strings than fit in memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

pub(super) const NO_ROOM: &str = "cannot use a temporary file; set TMPDIR to a folder with 300 bytes for each record";
const RUN_BYTES: usize = if cfg!(test) { 1 << 10 } else { 24 << 20 };
const BUFFER_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Sorter {
    bytes: Vec<u8>,
    /// Each with its first bytes, which decide most comparisons.
    items: Vec<(u128, Range<u32>)>,
    file: Option<Arc<File>>,
    runs: Vec<Run>,
}

struct Run {
    file: Arc<File>,
    rest: Range<u64>,
}

impl Read for Run {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = buffer.len().min((self.rest.end - self.rest.start) as usize);
        self.file.read_at(&mut buffer[..wanted], self.rest.start).inspect(|count| self.rest.start += *count as u64)
    }
}

impl Sorter {
    pub fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let start = self.bytes.len();
        write(&mut self.bytes);
        let mut head = [0; 16];
        head.iter_mut().zip(&self.bytes[start..]).for_each(|(to, from)| *to = *from);
        self.items.push((u128::from_be_bytes(head), start as u32..self.bytes.len() as u32));
        if self.bytes.len() + size_of_val(&self.items[..]) >= RUN_BYTES { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let item = |range: &Range<u32>| &self.bytes[range.start as usize..range.end as usize];
        self.items.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| item(&a.1).cmp(item(&b.1))));
        let file = self.file.take().map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
        let mut out = BufWriter::with_capacity(16 * BUFFER_BYTES, &*file);
        let start = out.stream_position()?;
        for (_, range) in self.items.drain(..) {
            out.write_all(&(range.end - range.start).to_le_bytes())?;
            out.write_all(item(&range))?;
        }
        self.runs.push(Run { file: file.clone(), rest: start..out.stream_position()? });
        self.file = Some(file.clone());
        self.bytes.clear();
        Ok(())
    }

    /// Visits the items of all, in order.
    pub fn merge(
        sorters: impl IntoIterator<Item = Self>,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut runs = Vec::new();
        for mut sorter in sorters {
            sorter.spill()?;
            runs.extend(sorter.runs.into_iter().map(|run| BufReader::with_capacity(BUFFER_BYTES, run)));
        }
        let mut heads = BinaryHeap::new();
        for (number, run) in runs.iter_mut().enumerate() {
            let mut item = Vec::new();
            heads.extend(next(run, &mut item)?.then_some(Reverse((item, number))));
        }
        while let Some(mut head) = heads.peek_mut() {
            let Reverse((item, number)) = &mut *head;
            visit(item)?;
            if !next(&mut runs[*number], item)? {
                PeekMut::pop(head);
            }
        }
        Ok(())
    }
}

fn next(run: &mut BufReader<Run>, item: &mut Vec<u8>) -> io::Result<bool> {
    if run.fill_buf()?.is_empty() {
        return Ok(false);
    }
    let mut length = [0; 4];
    run.read_exact(&mut length)?;
    item.resize(u32::from_le_bytes(length) as usize, 0);
    run.read_exact(item).map(|()| true)
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn items_of_many_runs_come_in_order() {
        let mut random = StdRng::seed_from_u64(1);
        let mut sorters = [Sorter::default(), Sorter::default(), Sorter::default()];
        let mut all = Vec::new();
        for _ in 0..3000 {
            let item: Vec<u8> = (0..random.random_range(0..24)).map(|_| u8::from(random.random_ratio(1, 9))).collect();
            sorters[random.random_range(0..2)].push(|out| out.extend(&item)).unwrap();
            all.push(item);
        }
        all.sort();
        let mut merged = Vec::new();
        Sorter::merge(sorters, |item| {
            merged.push(item.to_vec());
            Ok(())
        })
        .unwrap();
        assert_eq!(merged, all);
    }
}
