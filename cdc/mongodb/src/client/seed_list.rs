//! The hosts and the options that DNS has for a `mongodb+srv` URL.

use capture::{DatabaseUrl, Host, SourceError};
use hickory_resolver::TokioResolver;
use hickory_resolver::proto::rr::RData;

use crate::url::{AUTH_SOURCE, REPLICA_SET, SRV_SERVICE};

/// The URL with those in it. Any other stays as it is.
pub(super) async fn resolved(url: &DatabaseUrl) -> Result<DatabaseUrl, SourceError> {
    if url.parameter(SRV_SERVICE).is_none() {
        return Ok(url.clone());
    }
    let resolver = TokioResolver::builder_tokio().and_then(|builder| builder.build());
    look_up(&resolver.map_err(|error| failure("DNS cannot be used", &error))?, url).await
}

fn failure(what: &str, error: &dyn std::fmt::Display) -> SourceError {
    SourceError::environment(
        format!("{what}: {error}"),
        "check the URL's host, or list the members in a `mongodb://` URL",
    )
}

async fn look_up(resolver: &TokioResolver, url: &DatabaseUrl) -> Result<DatabaseUrl, SourceError> {
    let name = url.hosts.first().map(|host| host.name.trim_end_matches('.').to_ascii_lowercase()).unwrap_or_default();
    let service = format!("_{}._tcp.{name}.", url.parameter(SRV_SERVICE).unwrap_or_default());
    let found =
        resolver.srv_lookup(&service).await.map_err(|error| failure(&format!("{service} was not found"), &error))?;
    let host = |data: &RData| match data {
        RData::SRV(srv) => {
            Some(Host { name: srv.target.to_ascii().trim_end_matches('.').to_ascii_lowercase(), port: srv.port })
        }
        _ => None,
    };
    let mut url =
        DatabaseUrl { hosts: found.answers().iter().filter_map(|record| host(&record.data)).collect(), ..url.clone() };

    // A forged answer must not send the login to another's host, whose certificate would be valid.
    let domain = name.split_once('.').map(|(_, rest)| rest).filter(|rest| rest.contains('.')).unwrap_or(&name);
    if let Some(foreign) = url.hosts.iter().find(|host| !host.name.ends_with(&format!(".{domain}"))) {
        return Err(failure(&format!("{service} names a host outside {domain}"), foreign));
    }
    let texts = match resolver.txt_lookup(format!("{name}.")).await {
        Ok(found) => found.answers().to_vec(),
        Err(error) if error.is_no_records_found() => Vec::new(),
        Err(error) => return Err(failure(&format!("the options of {name} were not found"), &error)),
    };
    for record in texts {
        let RData::TXT(text) = record.data else { continue };
        for (option, value) in ::url::form_urlencoded::parse(&text.txt_data.concat()) {
            let known = [AUTH_SOURCE, REPLICA_SET].into_iter().find(|known| known.eq_ignore_ascii_case(&option));
            known.map(|known| url.parameters.entry(known).or_insert_with(|| value.into_owned()));
        }
    }
    Ok(url)
}

#[cfg(test)]
mod tests {
    use hickory_resolver::config::{NameServerConfig, ResolverConfig};
    use hickory_resolver::net::runtime::TokioRuntimeProvider;
    use hickory_resolver::proto::op::Message;
    use hickory_resolver::proto::rr::rdata::{SRV, TXT};
    use hickory_resolver::proto::rr::{Record, RecordType};
    use tokio::net::UdpSocket;

    use super::*;

    /// It asks a name server on loopback, which names one member.
    async fn resolver(member: &'static str) -> TokioResolver {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let mut server = NameServerConfig::udp(socket.local_addr().unwrap().ip());
        server.connections[0].port = socket.local_addr().unwrap().port();
        tokio::spawn(async move {
            let mut packet = [0; 1500];
            while let Ok((length, asker)) = socket.recv_from(&mut packet).await {
                let mut message = Message::from_vec(&packet[..length]).unwrap().into_response();
                let query = message.queries[0].clone();
                let data = match query.query_type() {
                    RecordType::SRV => RData::SRV(SRV::new(0, 0, 27018, member.parse().unwrap())),
                    _ => RData::TXT(
                        TXT::try_new(["authSource=admin&", "replicaSet=rs0"].map(str::as_bytes).into_iter()).unwrap(),
                    ),
                };
                message.add_answer(Record::from_rdata(query.name().clone(), 60, data));
                socket.send_to(&message.to_vec().unwrap(), asker).await.unwrap();
            }
        });
        let config = ResolverConfig::from_parts(None, Vec::new(), vec![server]);
        TokioResolver::builder_with_config(config, TokioRuntimeProvider::default()).build().unwrap()
    }

    #[tokio::test]
    async fn dns_gives_the_members_and_options_that_the_url_lacks_but_no_host_of_another_domain() {
        let url = crate::url::parse("mongodb+srv://c0.db.example/?authSource=app", None, "").unwrap();
        let found = look_up(&resolver("m1.db.example.").await, &url).await.unwrap();
        assert_eq!(found.hosts, [Host { name: "m1.db.example".into(), port: 27018 }]);
        assert_eq!([AUTH_SOURCE, REPLICA_SET].map(|name| found.parameter(name)), [Some("app"), Some("rs0")]);
        let refusal = look_up(&resolver("m1.otherdb.example.").await, &url).await.unwrap_err();
        assert!(refusal.problem().cause.contains("outside db.example"));
    }
}
