//! ApiVersions 0–4. Its features tell clients that they may use the newer protocols.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};

use super::{APIS, Answer, Api, encode};
use crate::connection::frame::ResponseWriter;
use crate::connection::guard::Kind::Text;
use crate::connection::guard::field;

const FEATURES: [(&str, i16); 3] = [("group.version", 1), ("share.version", 1), ("transaction.version", 2)];

pub(super) const API: Api = Api {
    key: ApiKey::ApiVersions,
    versions: 0..=4,
    layout: &[field("client_software_name", Text).since(3), field("client_software_version", Text).since(3)],
    handle: |_, request| Box::pin(async move { request.respond(&served_versions()) }),
};

/// A client newer than the broker is answered in version 0, which all can read, and asks again.
pub(super) fn refuse_version(correlation_id: i32) -> Answer {
    let response = served_versions().with_error_code(ResponseError::UnsupportedVersion.code());
    encode(ResponseWriter::new(correlation_id, false), &response, 0)
}

fn served_versions() -> ApiVersionsResponse {
    let versions = APIS.iter().map(|api| {
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(*api.versions.start())
            .with_max_version(*api.versions.end())
    });
    let supported = FEATURES.map(|(name, level)| {
        SupportedFeatureKey::default().with_name(name.into()).with_min_version(1).with_max_version(level)
    });
    let finalized = FEATURES.map(|(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(name.into())
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    ApiVersionsResponse::default()
        .with_api_keys(versions.collect())
        .with_supported_features(supported.into())
        .with_finalized_features_epoch(0)
        .with_finalized_features(finalized.into())
}
