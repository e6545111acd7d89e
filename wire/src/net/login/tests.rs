use std::net::{Ipv4Addr, Ipv6Addr};

use tokio::time::Instant;

use super::scram::Hash;
use super::*;

const HERE: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

fn users(failed_logins_per_minute: u32) -> Users {
    let user = |name: &str, password: Option<&str>| User {
        principal: Arc::new(Principal::new(name.into(), Vec::new(), None)),
        password: password.map(str::to_owned),
        certificate: None,
        claims: Vec::new(),
    };
    Users::new(vec![user("ann", Some("right")), user("certified", None)], failed_logins_per_minute)
}

#[tokio::test(start_paused = true)]
async fn every_wrong_login_is_refused_alike_and_equally_late() {
    let users = users(10);
    for (name, password) in [("ann", "wrong"), ("ann", ""), ("unknown", "right"), ("certified", "")] {
        let start = Instant::now();
        let refusal = users.log_in(HERE, name, password.as_bytes()).await.err();
        assert_eq!((refusal, start.elapsed()), (Some(LoginError::Wrong), REFUSAL_DELAY));
    }
}

#[tokio::test(start_paused = true)]
async fn guessing_at_many_names_locks_out_that_network_alone_for_a_minute() {
    let users = users(1);
    let host = |network, host| IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, network, 0, 0, 0, host));
    for guess in 0..10 {
        assert_eq!(users.log_in(host(1, guess), &guess.to_string(), b"x").await.err(), Some(LoginError::Wrong));
    }
    assert_eq!(users.log_in(host(1, 99), "ann", b"right").await.err(), Some(LoginError::TooMany));
    assert!(users.log_in(host(2, 99), "ann", b"right").await.is_ok());
    tokio::time::sleep(Duration::from_secs(60)).await;
    assert!(users.log_in(host(1, 99), "ann", b"right").await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_scram_proof_is_good_only_for_its_own_challenge() {
    let (users, client) = (users(10), ScramClient::new(Hash::Sha256, "ann"));
    let challenge = async || {
        let first = Exchange::ScramFirst(Hash::Sha256).step(&users, HERE, client.first_message().as_bytes()).await;
        let Ok((server_first, Step::Continue(exchange))) = first else { panic!("no challenge") };
        (server_first, exchange)
    };
    let ((server_first, own), (_, other)) = (challenge().await, challenge().await);
    let (proof, expected) = client.final_messages("right", server_first.as_bytes()).unwrap();
    assert_eq!(own.step(&users, HERE, proof.as_bytes()).await.ok().map(|(reply, _)| reply), Some(expected));
    assert!(other.step(&users, HERE, proof.as_bytes()).await.is_err());
}
