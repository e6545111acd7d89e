//! What a leader sends. A message is its length and CRC-32C, both 32 bits and big-endian, and then MessagePack.

use bytes::Bytes;
use ids::{Epoch, Offset};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::index::PartitionId;
use crate::{Error, Result, Unavailable};

/// What one Arrow column can hold.
const MESSAGE_MAX_BYTES: u32 = 1 << 31;
/// Beyond this, memory is taken only as the bytes arrive.
const RESERVED_MAX_BYTES: u32 = 4 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    /// The first message, and the next after the follower fell behind: the bucket has the commits up to `number`.
    CatchUp {
        epoch: Epoch,
        number: u64,
    },
    /// The next commit's envelope.
    Commit(Bytes),
    Rows(EncodedRows),
    Answer {
        question: u64,
        ends: Result<(), Unavailable>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct EncodedRows {
    pub partition: PartitionId,
    pub first: Offset,
    pub leader_epoch: Epoch,
    /// An IPC schema message, unless it is that of the last rows in the same lane.
    pub schema: Option<Bytes>,
    pub batch: Bytes,
}

impl Message {
    pub fn write(&self, out: &mut Vec<u8>) -> Result<()> {
        let body = rmp_serde::to_vec(self).map_err(Error::codec)?;
        let length = u32::try_from(body.len()).ok().filter(|&length| length <= MESSAGE_MAX_BYTES);
        out.extend(length.ok_or_else(too_large)?.to_be_bytes());
        out.extend(crc32c::crc32c(&body).to_be_bytes());
        out.extend_from_slice(&body);
        Ok(())
    }

    pub async fn read(input: &mut (impl AsyncRead + Unpin)) -> Result<Self> {
        let length = input.read_u32().await.map_err(Error::stream)?;
        let checksum = input.read_u32().await.map_err(Error::stream)?;
        if length > MESSAGE_MAX_BYTES {
            return Err(too_large());
        }
        let mut body = Vec::with_capacity(length.min(RESERVED_MAX_BYTES) as usize);
        input.take(length.into()).read_to_end(&mut body).await.map_err(Error::stream)?;
        if body.len() != length as usize || crc32c::crc32c(&body) != checksum {
            return Err(Error::stream("a message is cut short or does not match its checksum"));
        }
        rmp_serde::from_slice(&body).map_err(Error::stream)
    }
}

fn too_large() -> Error {
    Error::stream(format!("a message has more than {MESSAGE_MAX_BYTES} bytes"))
}
