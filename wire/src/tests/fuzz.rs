//! No bytes may panic the broker or make it allocate beyond the frame limit.
//!
//! `WIRE_FUZZ_SEED` and `WIRE_FUZZ_ROUNDS` give a longer or another run.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Message;
use rand::prelude::*;

use super::*;
use crate::api::{APIS, Api, is_flexible};
use crate::connection::frame::ConnectionError;
use crate::connection::guard::{self, Field, Kind, Violation};
use crate::net::limits::FRAME_MAX_BYTES;
use crate::records::batch::put_unsigned_varint;

thread_local! {
    /// The bytes that this thread holds, and their peak.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    let (held, peak) = HELD.get();
    HELD.set((held + bytes, peak.max(held + bytes)));
}

#[expect(unsafe_code, reason = "an allocator cannot be written without it; every call goes to the system's unchanged")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Answers one frame. Returns whether it was answered, and the most memory that this took.
async fn measure(fixture: &Fixture, frame: &[u8]) -> (bool, usize) {
    let session = fixture.session();
    HELD.set((0, 0));
    let answer = api::answer(&fixture.broker, Bytes::copy_from_slice(frame), &session);
    let outcome = tokio::time::timeout(Duration::from_secs(60), answer).await;
    assert!(!matches!(outcome, Ok(Err(ConnectionError::Encode(_)))), "the response to {frame:02x?} cannot be encoded");
    (matches!(outcome, Ok(Ok(_))), HELD.get().1 as usize)
}

/// Writes valid bodies from a layout, with values that the fixture knows.
struct Generator<'a> {
    rng: &'a mut StdRng,
    out: Vec<u8>,
    version: i16,
    is_flexible: bool,
    /// Gives the array of this name this many elements, and every other array one.
    flood: Option<(&'static str, usize)>,
}

impl Generator<'_> {
    fn body(rng: &mut StdRng, api: &Api, version: i16, flood: Option<(&'static str, usize)>) -> Vec<u8> {
        let mut generator =
            Generator { rng, out: Vec::new(), version, is_flexible: is_flexible(api.key, version), flood };
        generator.fields(api.layout);
        generator.out
    }

    fn fields(&mut self, fields: &[Field]) {
        let (tagged, plain): (Vec<&Field>, Vec<_>) =
            fields.iter().filter(|field| field.is_in(self.version)).partition(|field| field.tag.is_some());
        plain.into_iter().for_each(|field| self.value(field.name, field.kind));
        if !self.is_flexible {
            return;
        }
        // Low tags that the layout does not list, so that one that only the decoder knows would show.
        let unknown = (0..4).filter(|tag| self.flood.is_none() && fields.iter().all(|field| field.tag != Some(*tag)));
        let mut tags: Vec<_> = unknown.map(|tag| (tag, "", Kind::Fixed(3))).collect();
        tags.extend(tagged.iter().map(|field| (field.tag.unwrap(), field.name, field.kind)));
        tags.retain(|_| self.flood.is_none() && self.rng.random_bool(0.3));
        self.out.push(tags.len() as u8);
        for (tag, name, kind) in tags {
            self.out.extend([tag as u8, 0]);
            let start = self.out.len();
            self.value(name, kind);
            self.out[start - 1] = (self.out.len() - start) as u8;
        }
    }

    fn value(&mut self, name: &str, kind: Kind) {
        match kind {
            Kind::Fixed(16) => self.out.put_slice(TOPIC_ID.as_bytes()),
            Kind::Fixed(size) => {
                let value = *[0, 0, 1, 1, 2, 4, -1, -1, -2, 9000, i64::MAX, i32::MAX.into(), i32::MIN.into()]
                    .choose(self.rng)
                    .unwrap();
                self.out.put_int(value, size);
            }
            Kind::Text | Kind::Blob => {
                let text = [TOPIC, TOPIC, "", "consumer"].choose(self.rng).unwrap();
                self.length(text.len(), if matches!(kind, Kind::Text) { 2 } else { 4 });
                self.out.put_slice(text.as_bytes());
            }
            Kind::Values(element) => (0..self.count(name)).for_each(|_| self.value("", *element)),
            Kind::Structs(fields) => (0..self.count(name)).for_each(|_| self.fields(fields)),
            Kind::Struct(fields) => self.fields(fields),
            Kind::Nullable(_) if self.rng.random() => self.out.put_i8(-1),
            Kind::Nullable(fields) => {
                self.out.put_i8(1);
                self.fields(fields);
            }
        }
    }

    fn count(&mut self, name: &str) -> usize {
        let count = match self.flood {
            Some((flooded, count)) if flooded == name => count,
            Some(_) => 1,
            None => self.rng.random_range(0..4),
        };
        self.length(count, 4);
        count
    }

    fn length(&mut self, length: usize, fixed_bytes: usize) {
        if self.is_flexible {
            put_unsigned_varint(&mut self.out, length as u64 + 1);
        } else {
            self.out.put_uint(length as u64, fixed_bytes);
        }
    }
}

fn mutate(rng: &mut StdRng, frame: &mut Vec<u8>) {
    const LENGTHS: [&[u8]; 5] =
        [b"\x7f\xff\xff\xff", b"\xff\xff\xff\xff\x07", b"\xff\xff", b"\0\x01\xff\0", b"\xff\xff\x07"];
    let at = rng.random_range(0..=frame.len());
    let end = frame.len().min(at + rng.random_range(0..5));
    match rng.random_range(0..4) {
        0 => frame.truncate(at),
        1 => frame[at..end].fill_with(|| rng.random()),
        2 => frame[at..end].fill(0),
        _ => drop(frame.splice(at..end, LENGTHS.choose(rng).unwrap().iter().copied())),
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[tokio::test(start_paused = true)]
async fn mutated_requests_never_panic_or_allocate_much() {
    let rng = &mut StdRng::seed_from_u64(setting("WIRE_FUZZ_SEED", 1));
    let mut answered = 0;
    let rounds = setting("WIRE_FUZZ_ROUNDS", 300);
    for _ in 0..rounds {
        let fixture = Fixture::new();
        fixture.log(0).append(3, 10);
        for _ in 0..100 {
            let api = APIS.choose(rng).unwrap();
            let version = rng.random_range(api.versions.clone());
            let mut frame = [header(api.key, version), Generator::body(rng, api, version, None)].concat();
            (0..rng.random_range(0..4)).for_each(|_| mutate(rng, &mut frame));
            let (is_answered, peak_bytes) = measure(&fixture, &frame).await;
            assert!(peak_bytes < (64 << 10) + 512 * frame.len(), "{frame:02x?} took {peak_bytes} bytes");
            answered += u64::from(is_answered);
        }
    }
    assert!(answered > 25 * rounds, "only {answered} requests reached a handler");
}

fn array_names(fields: &[Field], version: i16) -> Vec<&'static str> {
    let names = fields.iter().filter(|field| field.is_in(version)).flat_map(|field| match field.kind {
        Kind::Values(_) => vec![field.name],
        Kind::Structs(fields) => [vec![field.name], array_names(fields, version)].concat(),
        _ => Vec::new(),
    });
    names.collect()
}

/// Memory is linear in the elements, so a sixty-fourth of the most that the guard lets through shows the rate.
#[tokio::test(start_paused = true)]
async fn floods_of_tiny_elements_take_no_more_memory_than_the_guard_charges() {
    let rng = &mut StdRng::seed_from_u64(1);
    for api in APIS {
        for version in [*api.versions.start(), *api.versions.end()] {
            for name in array_names(api.layout, version) {
                let frame = [header(api.key, version), Generator::body(rng, api, version, Some((name, 2048)))].concat();
                let (_, peak_bytes) = measure(&Fixture::new(), &frame).await;
                let charged = 1 + nested_below(api.layout, name, version);
                assert!(peak_bytes < charged * FRAME_MAX_BYTES / 64, "{:?} {version} {name}: {peak_bytes}", api.key);
            }
        }
    }
}

/// How many arrays lie inside each element of the array called `name`.
fn nested_below(fields: &[Field], name: &str, version: i16) -> usize {
    let counts = fields.iter().filter(|field| field.is_in(version)).map(|field| match field.kind {
        Kind::Structs(inner) if field.name == name => array_names(inner, version).len(),
        Kind::Structs(inner) => nested_below(inner, name, version),
        _ => 0,
    });
    counts.max().unwrap_or(0)
}

#[test]
fn too_many_elements_or_tagged_fields_and_a_known_tag_of_the_wrong_size_are_refused() {
    let layout = |key| APIS.iter().find(|api| api.key == key).unwrap().layout;
    let violation = |bytes: &[u8], key, version| {
        guard::check(bytes, layout(key), version, is_flexible(key, version)).err().map(|refusal| refusal.violation)
    };
    let empty_names = |count: u32| [&count.to_be_bytes()[..], &vec![0; 2 * count as usize]].concat();
    assert_eq!(violation(&empty_names(130_000), ApiKey::Metadata, 1), None);
    assert_eq!(violation(&empty_names(131_072), ApiKey::Metadata, 1), Some(Violation::TooLarge));
    let header_tags = [&b"\x80\x80\x10"[..], &[0; 2 << 18]].concat();
    assert_eq!(violation(&header_tags, ApiKey::Metadata, 12), Some(Violation::TooLarge));
    let fetch = |cluster_id: &[u8]| [&[0; 26][..], b"\x01\x01\x01\x01\0", cluster_id].concat();
    assert_eq!(violation(&fetch(b"\x02\x02c"), ApiKey::Fetch, 12), None);
    assert_eq!(violation(&fetch(b"\x03\x02cc"), ApiKey::Fetch, 12), Some(Violation::Length));
}

#[tokio::test(start_paused = true)]
async fn a_claimed_frame_length_costs_nothing_until_its_bytes_arrive() {
    for claimed in [FRAME_MAX_BYTES as u32, FRAME_MAX_BYTES as u32 + 1, u32::MAX] {
        let mut client = Fixture::new().connect();
        HELD.set((0, 0));
        client.0.write_u32(claimed).await.unwrap();
        assert_eq!(client.receive().await, None);
        assert!(HELD.get().1 < 1 << 20);
    }
}

async fn agrees_with_the_codec<R: Request>() {
    let api = APIS.iter().find(|api| api.key as i16 == R::KEY).unwrap();
    let rng = &mut StdRng::seed_from_u64(1);
    for version in api
        .versions
        .clone()
        .filter(|version| (<R as Message>::VERSIONS.min..=<R as Message>::VERSIONS.max).contains(version))
    {
        for _ in 0..30 {
            let body = Generator::body(rng, api, version, None);
            let mut rest = Bytes::from(body.clone());
            R::decode(&mut rest, version).unwrap_or_else(|error| panic!("{:?} {version}: {error}", api.key));
            assert!(rest.is_empty(), "the layout of {:?} {version} has more than the decoder reads", api.key);

            let mut client = Fixture::new().connect();
            client.send(&[header(api.key, version), body].concat()).await;
            match client.receive().await {
                Some(response) => drop(decode_response::<R::Response>(response, version)),
                // A write without acks is not answered.
                None => assert_eq!(api.key, ApiKey::Produce, "version {version} was not answered"),
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_layout_and_every_response_agrees_with_the_codec_in_every_version() {
    macro_rules! check {
        ($($request:ty),*) => {
            assert_eq!([$(agrees_with_the_codec::<$request>().await),*].len(), APIS.len(), "an API is not checked")
        };
    }
    check! {
        CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
        ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, DeleteGroupsRequest, DescribeClusterRequest,
        DescribeLogDirsRequest, OffsetDeleteRequest,
        AlterConfigsRequest, CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
        DescribeConfigsRequest, IncrementalAlterConfigsRequest,
        ApiVersionsRequest, DescribeGroupsRequest, FetchRequest, FindCoordinatorRequest, HeartbeatRequest,
        InitProducerIdRequest, JoinGroupRequest, LeaveGroupRequest, ListGroupsRequest, ListOffsetsRequest,
        MetadataRequest, OffsetCommitRequest, OffsetFetchRequest, OffsetForLeaderEpochRequest, ProduceRequest,
        SyncGroupRequest,
        AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeProducersRequest, DescribeTransactionsRequest, EndTxnRequest,
        ListTransactionsRequest, TxnOffsetCommitRequest,
        AlterShareGroupOffsetsRequest, DeleteShareGroupOffsetsRequest, DescribeShareGroupOffsetsRequest, ShareAcknowledgeRequest,
        ShareFetchRequest, ShareGroupDescribeRequest, ShareGroupHeartbeatRequest,
        AlterPartitionReassignmentsRequest, AlterReplicaLogDirsRequest, AlterUserScramCredentialsRequest, DescribeQuorumRequest, DescribeTopicPartitionsRequest,
        DescribeUserScramCredentialsRequest, ElectLeadersRequest, ListConfigResourcesRequest, ListPartitionReassignmentsRequest
    }
}
