//! The trigger's messages. Any role can write one, so each is signed together with its transaction's id.

use change::TableName;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::Trigger;
use crate::client::{Client, Error};
use crate::structure::Structure;

/// SHA-256, in hexadecimal.
const SIGNATURE_BYTES: usize = 64;

/// A table as a command left it.
#[derive(Deserialize)]
pub(crate) struct Announcement {
    pub oid: u32,
    pub name: TableName,
    pub is_logged: bool,
    pub trigger: Option<String>,
    /// Its entries in publications, if it has had no row yet.
    pub born: Vec<String>,
    pub structure: Structure,
}

#[derive(Deserialize)]
pub(crate) struct SigningKey {
    inner_key: String,
    outer_key: String,
}

impl SigningKey {
    pub async fn load(client: &mut Client) -> Result<Option<Self>, Error> {
        // Anyone can make a schema of that name, but only an admin an event trigger.
        let trigger = Trigger::find(client).await?;
        if !trigger.is_installed {
            return Ok(None);
        }
        match client.select(&format!("SELECT inner_key, outer_key FROM {}.secret", trigger.name), &[]).await {
            Ok(mut rows) => Ok(rows.pop()),
            Err(Error::Server(_)) if trigger.stamp.is_none() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// `None` unless the trigger wrote the message, in this transaction.
    pub fn open(&self, xid: u32, message: &[u8]) -> Option<Announcement> {
        let (signature, body) = message.split_at_checked(SIGNATURE_BYTES)?;
        let inner = Sha256::new().chain_update(&self.inner_key).chain_update(u64::from(xid).to_be_bytes());
        let outer = Sha256::new().chain_update(&self.outer_key).chain_update(inner.chain_update(body).finalize());
        let expected: String = outer.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        // Digests are compared, so that the time taken says nothing about the signature.
        (Sha256::digest(expected) == Sha256::digest(signature)).then(|| serde_json::from_slice(body).ok())?
    }
}
