//! DescribeUserScramCredentials 0 and AlterUserScramCredentials 0. A user of the configuration is not changed this way.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, ApiKey, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{Answer, Api, Request, text};
use crate::administered::Administered;
use crate::broker::Broker;
use crate::connection::guard::Kind::{Blob, Structs, Text};
use crate::connection::guard::{Field, I8, I32, field};
use crate::net::access::{Operation, Resource};
use crate::net::login::{Credential, Hash, ITERATIONS, check_user_name};
use crate::produce::TopicError;

const UPSERTION: &[Field] = &[
    field("name", Text),
    field("mechanism", I8),
    field("iterations", I32),
    field("salt", Blob),
    field("salted_password", Blob),
];

pub(super) const DESCRIBE: Api = Api {
    key: ApiKey::DescribeUserScramCredentials,
    versions: 0..=0,
    layout: &[field("users", Structs(&[field("name", Text)]))],
    handle: |broker, request| Box::pin(describe(broker, request)),
};

pub(super) const ALTER: Api = Api {
    key: ApiKey::AlterUserScramCredentials,
    versions: 0..=0,
    layout: &[
        field("deletions", Structs(&[field("name", Text), field("mechanism", I8)])),
        field("upsertions", Structs(UPSERTION)),
    ],
    handle: |broker, request| Box::pin(alter(broker, request)),
};

async fn describe(broker: &Broker, request: Request) -> Answer {
    let body: DescribeUserScramCredentialsRequest = request.decode()?;
    let response = DescribeUserScramCredentialsResponse::default().with_error_message(None);
    if let Err(error) = request.authorize(Operation::Describe, Resource::Cluster) {
        return request.respond(&response.with_error_code(error.code()));
    }
    let known = credentials(broker);
    let mut times_asked = BTreeMap::<_, usize>::new();
    match body.users.filter(|users| !users.is_empty()) {
        Some(users) => users.into_iter().for_each(|user| *times_asked.entry(user.name).or_default() += 1),
        None => times_asked.extend(known.keys().map(|name| (text(name), 1))),
    }
    let results = times_asked.into_iter().map(|(name, times)| {
        let result = DescribeUserScramCredentialsResult::default().with_error_message(None);
        let info = |(hash, iterations): &(Hash, NonZeroU32)| {
            CredentialInfo::default().with_mechanism(hash.code()).with_iterations(iterations.get() as i32)
        };
        let result = match known.get(name.as_str()) {
            _ if times > 1 => result.with_error_code(ResponseError::DuplicateResource.code()),
            Some(all) => result.with_credential_infos(all.iter().map(info).collect()),
            None => result.with_error_code(ResponseError::ResourceNotFound.code()),
        };
        result.with_user(name)
    });
    request.respond(&response.with_results(results.collect()))
}

/// Of every user that can log in by SCRAM.
fn credentials(broker: &Broker) -> BTreeMap<String, Vec<(Hash, NonZeroU32)>> {
    let administered = broker.administration.current();
    let stored = administered
        .credentials
        .iter()
        .map(|(name, all)| (name.clone(), all.iter().map(|it| (it.hash, it.iterations)).collect()));
    let mut known: BTreeMap<_, Vec<_>> = stored.collect();
    for user in broker.users.declared() {
        let name = user.principal.name().to_owned();
        match user.password {
            Some(_) => known.insert(name, Hash::ALL.map(|hash| (hash, ITERATIONS)).into()),
            None => known.remove(&name),
        };
    }
    known
}

/// For each hash, the new credential or `None` to delete it.
type Edits = Result<Vec<(Hash, Option<Credential>)>, TopicError>;

async fn alter(broker: &Broker, request: Request) -> Answer {
    let body: AlterUserScramCredentialsRequest = request.decode()?;
    let allowed = request.authorize(Operation::Alter, Resource::Cluster);
    let unacceptable = |why: StrBytes| TopicError::new(ResponseError::UnacceptableCredential, why);
    let mut by_user = BTreeMap::<StrBytes, Edits>::new();
    let deletions = body.deletions.iter().map(|sent| (&sent.name, sent.mechanism, None));
    for (name, mechanism, sent) in
        deletions.chain(body.upsertions.iter().map(|sent| (&sent.name, sent.mechanism, Some(sent))))
    {
        let earlier = by_user.remove(name).unwrap_or(Ok(Vec::new()));
        let edits = earlier.and_then(|mut edits| {
            allowed?;
            check_user_name(name).map_err(|why| unacceptable(why.into()))?;
            if broker.users.is_declared(name) {
                let message = "This user is in logweir's configuration: change `users` there.";
                return Err(TopicError::new(ResponseError::PolicyViolation, message));
            }
            let hash = Hash::ALL
                .into_iter()
                .find(|hash| hash.code() == mechanism)
                .ok_or(ResponseError::UnsupportedSaslMechanism)?;
            if edits.iter().any(|(earlier, _)| *earlier == hash) {
                return Err(TopicError::new(
                    ResponseError::DuplicateResource,
                    "A request alters a credential only once.",
                ));
            }
            let credential =
                sent.map(|sent| Credential::sent(hash, sent.iterations, &sent.salt, &sent.salted_password));
            edits.push((hash, credential.transpose().map_err(|why| unacceptable(why.into()))?));
            Ok(edits)
        });
        by_user.insert(name.clone(), edits);
    }
    let apply_all =
        |all: &mut Administered| Vec::from_iter(by_user.iter().map(|(name, edits)| apply(all, name, edits)));
    let outcomes = match allowed {
        Ok(()) => broker.administration.change(apply_all).await,
        Err(error) => Err(error.into()),
    };
    let outcomes = outcomes.unwrap_or_else(|refusal| vec![Err(refusal); by_user.len()]);
    let results = by_user.into_keys().zip(outcomes).map(|(name, outcome)| {
        if outcome.is_ok() {
            request.principal.log_change(format_args!("changed the SCRAM credentials of the user {:?}", name.as_str()));
        }
        let (code, message) = TopicError::fields(&outcome);
        AlterUserScramCredentialsResult::default().with_user(name).with_error_code(code).with_error_message(message)
    });
    request.respond(&AlterUserScramCredentialsResponse::default().with_results(results.collect()))
}

fn apply(all: &mut Administered, name: &str, edits: &Edits) -> Result<(), TopicError> {
    let mut credentials = all.credentials.get(name).cloned().unwrap_or_default();
    for (hash, new) in edits.as_ref().map_err(TopicError::clone)? {
        if credentials.extract_if(.., |old| old.hash == *hash).count() == 0 && new.is_none() {
            return Err(TopicError::new(ResponseError::ResourceNotFound, "The user has no such credential."));
        }
        credentials.extend(new.clone());
    }
    credentials.sort_by_key(|credential| credential.hash.code());
    if credentials.is_empty() {
        all.credentials.remove(name);
    } else {
        all.credentials.insert(name.to_owned(), credentials);
    }
    Ok(())
}
