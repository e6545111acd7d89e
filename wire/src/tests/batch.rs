use kafka_protocol::records::RecordBatchDecoder;
use rand::prelude::*;

use super::*;

/// Lengths on both sides of each width of a varint.
fn random_bytes(rng: &mut StdRng) -> Option<Vec<u8>> {
    let around = [0, 50, 60, 8180].choose(rng).unwrap();
    rng.random_bool(0.8).then(|| vec![rng.random(); around + rng.random_range(0..16)])
}

#[test]
fn an_independent_decoder_reads_back_random_records() {
    let rng = &mut StdRng::seed_from_u64(1);
    for _ in 0..200 {
        let mut writer = BatchWriter::with_capacity(0);
        let mut offset = rng.random_range(0..1 << 50);
        let mut written = Vec::new();
        for _ in 0..rng.random_range(1..20) {
            offset += rng.random_range(1..300);
            let (timestamp, key, value) = (rng.random_range(0..1 << 30), random_bytes(rng), random_bytes(rng));
            let header_count = *[0, 0, 2, 70].choose(rng).unwrap();
            let headers: Vec<_> = (0..header_count).map(|n| (format!("h{n}"), (n != 1).then(|| vec![n]))).collect();
            writer.push(
                Offset(offset),
                timestamp,
                &TestRecord { key: key.as_deref(), value: value.as_deref(), headers: &headers },
            );
            written.push((offset, timestamp, key, value, headers));
        }
        let batch = writer.finish(EPOCH).unwrap().unwrap();
        assert_eq!((batch.first_offset(), batch.next_offset()), (Offset(written[0].0), Offset(offset + 1)));

        let records = RecordBatchDecoder::decode(&mut batch.bytes.clone()).unwrap().records;
        let read = records.into_iter().map(|record| {
            let headers = record.headers.into_iter().map(|(name, value)| (name.to_string(), value.map(Vec::from)));
            (record.offset, record.timestamp, record.key.map(Vec::from), record.value.map(Vec::from), headers.collect())
        });
        assert_eq!(read.collect::<Vec<_>>(), written);
    }
}

#[test]
fn a_batch_is_never_empty_and_never_spans_more_offsets_than_it_can_say() {
    assert!(BatchWriter::with_capacity(0).finish(EPOCH).unwrap().is_none());
    let mut writer = BatchWriter::with_capacity(0);
    writer.push(Offset(5), 0, &TestRecord { key: None, value: None, headers: &[] });
    assert!(writer.accepts(Offset(6)) && !writer.accepts(Offset(5)) && !writer.accepts(Offset(1 << 32)));
}

#[test]
fn a_marker_is_one_control_record() {
    let records = RecordBatchDecoder::decode(&mut Batch::marker(Offset(9), EPOCH).bytes).unwrap().records;
    assert_eq!(records.iter().map(|record| (record.offset, record.control)).collect::<Vec<_>>(), [(9, true)]);
}
