//! One client's connection. Requests are answered one at a time and in order, as Kafka does.

use std::net::IpAddr;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{sleep, timeout};

use crate::api;
use crate::broker::Broker;
use crate::frame::{Hangup, Response, read_frame};

/// How long a client may send no request, or read nothing of a response. Kafka's default; clients reconnect.
const IDLE_MAX: Duration = Duration::from_secs(600);
/// How long a client may read nothing while another fetch needs the memory that its response holds.
const STALL_MAX: Duration = Duration::from_secs(1);

pub(crate) async fn serve(
    broker: &Broker,
    reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    peer: IpAddr,
) -> Result<(), Hangup> {
    let mut reader = BufReader::new(reader);
    loop {
        let Ok(frame) = timeout(IDLE_MAX, read_frame(&mut reader)).await else { return Ok(()) };
        let Some(frame) = frame? else { return Ok(()) };
        let response = tokio::select! {
            biased;
            response = api::answer(broker, frame, peer) => response?,
            () = closed(&mut reader) => return Ok(()),
        };
        send(broker, response, &mut writer).await?;
    }
}

/// Resolves if the client goes away with no further request, so that its long poll does not outlive it.
async fn closed(reader: &mut BufReader<impl AsyncRead + Unpin>) {
    if reader.fill_buf().await.is_ok_and(|next_request| !next_request.is_empty()) {
        std::future::pending().await
    }
}

async fn send(broker: &Broker, mut response: Response, writer: &mut (impl AsyncWrite + Unpin)) -> Result<(), Hangup> {
    let holds_fetch_memory = response.holds_fetch_memory();
    while !response.is_sent() {
        let in_the_way = async {
            sleep(STALL_MAX).await;
            broker.fetch_memory.wanted().await;
        };
        tokio::select! {
            biased;
            sent = timeout(IDLE_MAX, response.send_some(writer)) => sent.map_err(|_| Hangup::Stalled)??,
            () = in_the_way, if holds_fetch_memory => return Err(Hangup::Stalled),
        }
    }
    Ok(writer.flush().await?)
}
