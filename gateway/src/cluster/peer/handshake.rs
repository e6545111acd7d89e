//! How two nodes agree on a version, and each proves that it belongs to the cluster.
//!
//! Each sends a hello: `LWPEER`, its newest and its oldest version (16 bits each), its id (32 bits) and 32 random
//! bytes. Then the caller, and after it the called, sends an HMAC-SHA-256 of its role and both hellos. The key comes
//! from `cluster.secret` and the called node's token, which is in the coordinator. Neither is ever sent, and a caller
//! that lacks them is given nothing to guess them from.

use bytes::{Buf, BufMut};
use change::Secret;
use ids::NodeId;
use ring::hmac::{self, HMAC_SHA256, Key};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use wire::Stream;

use super::PeerError;

const MAGIC: &[u8] = b"LWPEER";
const NEWEST_VERSION: u16 = 1;
const OLDEST_VERSION: u16 = 1;
const NONCE_BYTES: usize = 32;
const HELLO_BYTES: usize = MAGIC.len() + 8 + NONCE_BYTES;
const PROOF_BYTES: usize = 32;
const CALLER: &[u8] = b"caller";
const CALLED: &[u8] = b"called";

#[derive(Clone)]
pub(super) struct Credentials(Key);

impl Credentials {
    pub fn new(secret: Option<&Secret>) -> Self {
        Self(Key::new(HMAC_SHA256, secret.map_or("", Secret::reveal).as_bytes()))
    }

    /// Greets the node whose token this is.
    pub async fn call(&self, stream: &mut dyn Stream, node: NodeId, token: &str) -> Result<(), PeerError> {
        let own = hello(node);
        send(stream, &own).await?;
        let theirs = receive_hello(stream).await?;
        check_versions(&theirs)?;
        let key = self.key(token);
        send(stream, hmac::sign(&key, &[CALLER, &own, &theirs].concat()).as_ref()).await?;
        verify(stream, &key, &[CALLED, &own, &theirs].concat()).await
    }

    /// Answers with this node's own token, and gives the caller's id.
    pub async fn answer(&self, stream: &mut dyn Stream, node: NodeId, token: &str) -> Result<NodeId, PeerError> {
        let theirs = receive_hello(stream).await?;
        let own = hello(node);
        send(stream, &own).await?;
        let caller = check_versions(&theirs)?;
        let key = self.key(token);
        if let Err(error) = verify(stream, &key, &[CALLER, &theirs, &own].concat()).await {
            // A wrong proof tells the caller that it is refused, where silence would look like a lost connection.
            send(stream, &[0; PROOF_BYTES]).await?;
            return Err(error);
        }
        send(stream, hmac::sign(&key, &[CALLED, &theirs, &own].concat()).as_ref()).await?;
        Ok(caller)
    }

    fn key(&self, token: &str) -> Key {
        Key::new(HMAC_SHA256, hmac::sign(&self.0, token.as_bytes()).as_ref())
    }
}

fn hello(node: NodeId) -> Vec<u8> {
    let mut hello = MAGIC.to_vec();
    hello.put_u16(NEWEST_VERSION);
    hello.put_u16(OLDEST_VERSION);
    hello.put_i32(node.0);
    hello.put_slice(&rand::random::<[u8; NONCE_BYTES]>());
    hello
}

async fn receive_hello(stream: &mut dyn Stream) -> Result<[u8; HELLO_BYTES], PeerError> {
    let mut hello = [0; HELLO_BYTES];
    let (magic, rest) = hello.split_at_mut(MAGIC.len());
    stream.read_exact(magic).await.map_err(PeerError::connection)?;
    if magic != MAGIC {
        return Err(PeerError::NotAPeer);
    }
    stream.read_exact(rest).await.map_err(PeerError::connection)?;
    Ok(hello)
}

/// Gives the sender's id, if it has a version in common with this node.
fn check_versions(hello: &[u8; HELLO_BYTES]) -> Result<NodeId, PeerError> {
    let mut fields = &hello[MAGIC.len()..];
    match (fields.get_u16(), fields.get_u16()) {
        (newest, _) if newest < OLDEST_VERSION => Err(PeerError::Version(newest)),
        (_, oldest) if oldest > NEWEST_VERSION => Err(PeerError::Version(oldest)),
        _ => Ok(NodeId(fields.get_i32())),
    }
}

async fn verify(stream: &mut dyn Stream, key: &Key, message: &[u8]) -> Result<(), PeerError> {
    let mut proof = [0; PROOF_BYTES];
    stream.read_exact(&mut proof).await.map_err(PeerError::connection)?;
    hmac::verify(key, message, &proof).map_err(|_| PeerError::Untrusted)
}

async fn send(stream: &mut dyn Stream, bytes: &[u8]) -> Result<(), PeerError> {
    stream.write_all(bytes).await.map_err(PeerError::connection)?;
    stream.flush().await.map_err(PeerError::connection)
}
