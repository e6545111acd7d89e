//! The requests that the client makes, each with its versions and the layout of its response for the guard.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{
    ApiVersionsRequest, CreatePartitionsRequest, CreateTopicsRequest, DescribeConfigsRequest, FetchRequest,
    FindCoordinatorRequest, InitProducerIdRequest, ListGroupsRequest, ListOffsetsRequest, MetadataRequest,
    OffsetFetchRequest, ProduceRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::Request;

use crate::connection::guard::Kind::{Blob, Structs, Text, Values};
use crate::connection::guard::{Field, I8, I16, I32, I64, UUID, field};

pub(super) trait Call: Request + Sync {
    const USED_VERSIONS: RangeInclusive<i16>;
    const RESPONSE: &[Field];
}

impl Call for ApiVersionsRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 0..=0;
    const RESPONSE: &[Field] =
        &[field("error", I16), field("apis", Structs(&[field("key", I16), field("min", I16), field("max", I16)]))];
}

impl Call for SaslHandshakeRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 1..=1;
    const RESPONSE: &[Field] = &[field("error", I16), field("mechanisms", Values(&Text))];
}

impl Call for SaslAuthenticateRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 0..=1;
    const RESPONSE: &[Field] =
        &[field("error", I16), field("message", Text), field("bytes", Blob), field("lifetime", I64).since(1)];
}

impl Call for MetadataRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 4..=10;
    const RESPONSE: &[Field] = &[
        field("throttle", I32),
        field("brokers", Structs(&[field("id", I32), field("host", Text), field("port", I32), field("rack", Text)])),
        field("cluster", Text),
        field("controller", I32),
        field(
            "topics",
            Structs(&[
                field("error", I16),
                field("name", Text),
                field("id", UUID).since(10),
                field("internal", I8),
                field(
                    "partitions",
                    Structs(&[
                        field("error", I16),
                        field("index", I32),
                        field("leader", I32),
                        field("epoch", I32).since(7),
                        field("replicas", Values(&I32)),
                        field("in_sync", Values(&I32)),
                        field("offline", Values(&I32)).since(5),
                    ]),
                ),
                field("operations", I32).since(8),
            ]),
        ),
        field("operations", I32).since(8),
    ];
}

impl Call for ListOffsetsRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 2..=5;
    const RESPONSE: &[Field] = &[
        field("throttle", I32),
        field(
            "topics",
            Structs(&[
                field("name", Text),
                field(
                    "partitions",
                    Structs(&[
                        field("index", I32),
                        field("error", I16),
                        field("timestamp", I64),
                        field("offset", I64),
                        field("epoch", I32).since(4),
                    ]),
                ),
            ]),
        ),
    ];
}

impl Call for FetchRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 10..=11;
    const RESPONSE: &[Field] = &[
        field("throttle", I32),
        field("error", I16),
        field("session", I32),
        field(
            "topics",
            Structs(&[
                field("name", Text),
                field(
                    "partitions",
                    Structs(&[
                        field("index", I32),
                        field("error", I16),
                        field("high_watermark", I64),
                        field("last_stable", I64),
                        field("start", I64),
                        field("aborted", Structs(&[field("producer", I64), field("first", I64)])),
                        field("replica", I32).since(11),
                        field("records", Blob),
                    ]),
                ),
            ]),
        ),
    ];
}

impl Call for ProduceRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 7..=7;
    const RESPONSE: &[Field] = &[
        field(
            "topics",
            Structs(&[
                field("name", Text),
                field(
                    "partitions",
                    Structs(&[
                        field("index", I32),
                        field("error", I16),
                        field("offset", I64),
                        field("time", I64),
                        field("start", I64),
                    ]),
                ),
            ]),
        ),
        field("throttle", I32),
    ];
}

impl Call for InitProducerIdRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 0..=1;
    const RESPONSE: &[Field] = &[field("throttle", I32), field("error", I16), field("id", I64), field("epoch", I16)];
}

impl Call for CreateTopicsRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 4..=4;
    const RESPONSE: &[Field] = &[
        field("throttle", I32),
        field("topics", Structs(&[field("name", Text), field("error", I16), field("message", Text)])),
    ];
}

impl Call for CreatePartitionsRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 0..=1;
    const RESPONSE: &[Field] = &[
        field("throttle", I32),
        field("topics", Structs(&[field("name", Text), field("error", I16), field("message", Text)])),
    ];
}

impl Call for ListGroupsRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 1..=2;
    const RESPONSE: &[Field] = &[
        field("throttle", I32),
        field("error", I16),
        field("groups", Structs(&[field("id", Text), field("protocol", Text)])),
    ];
}

impl Call for FindCoordinatorRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 1..=2;
    const RESPONSE: &[Field] = &[
        field("throttle", I32),
        field("error", I16),
        field("message", Text),
        field("node", I32),
        field("host", Text),
        field("port", I32),
    ];
}

impl Call for OffsetFetchRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 3..=4;
    const RESPONSE: &[Field] = &[
        field("throttle", I32),
        field(
            "topics",
            Structs(&[
                field("name", Text),
                field(
                    "partitions",
                    Structs(&[field("index", I32), field("offset", I64), field("metadata", Text), field("error", I16)]),
                ),
            ]),
        ),
        field("error", I16),
    ];
}

impl Call for DescribeConfigsRequest {
    const USED_VERSIONS: RangeInclusive<i16> = 1..=2;
    const RESPONSE: &[Field] = &[
        field("throttle", I32),
        field(
            "results",
            Structs(&[
                field("error", I16),
                field("message", Text),
                field("kind", I8),
                field("name", Text),
                field(
                    "configs",
                    Structs(&[
                        field("name", Text),
                        field("value", Text),
                        field("read_only", I8),
                        field("source", I8),
                        field("sensitive", I8),
                        field("synonyms", Structs(&[field("name", Text), field("value", Text), field("source", I8)])),
                    ]),
                ),
            ]),
        ),
    ];
}
