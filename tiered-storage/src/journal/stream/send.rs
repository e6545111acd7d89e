//! The leader's end of a stream.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::FutureExt;
use ids::NodeId;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

use super::ANSWER_LIFETIME;
use super::message::Message;
use super::rows::RowEncoder;
use crate::journal::tail::{Cursor, Tail, TailEvent};
use crate::journal::term::Term;
use crate::platform::first;
use crate::{Error, Result, Unavailable};

/// Messages that are ready together are written together, up to about this size.
const WRITE_BYTES: usize = 256 << 10;
/// Consumers that have just found a new leader are not sent on at once: some clients pause when they are.
const SETTLING_IN: Duration = Duration::from_secs(2);

/// The nodes that have a stream.
#[derive(Default)]
pub(in crate::journal) struct Followers(Mutex<BTreeMap<NodeId, KeptUp>>);

struct KeptUp {
    since: Instant,
    /// When the follower last showed that it does.
    shown_at: Instant,
}

impl Followers {
    pub fn in_step(&self, now: Instant) -> Vec<NodeId> {
        let is_in_step = |kept_up: &KeptUp| now >= kept_up.since + SETTLING_IN && kept_up.holds(now);
        self.0.lock().iter().filter(|(_, kept_up)| is_in_step(kept_up)).map(|(node, _)| *node).collect()
    }

    fn note(&self, node: NodeId, asked_at: Instant, now: Instant) {
        let mut followers = self.0.lock();
        let since = followers.get(&node).filter(|kept_up| kept_up.holds(now)).map_or(asked_at, |kept_up| kept_up.since);
        followers.insert(node, KeptUp { since, shown_at: asked_at });
    }
}

impl KeptUp {
    fn holds(&self, now: Instant) -> bool {
        now < self.shown_at + ANSWER_LIFETIME
    }
}

struct Question {
    number: u64,
    asked_at: Instant,
    ends: Result<(), Unavailable>,
    /// How many batches had been appended when it arrived.
    batches: u64,
    /// The last commit when those had been sent or passed over. It holds any that were passed over.
    commit: Option<u64>,
}

struct StreamSender<'a> {
    term: &'a Term,
    node: NodeId,
    cursor: Cursor,
    question: Option<Question>,
    rows: RowEncoder,
}

impl Drop for StreamSender<'_> {
    fn drop(&mut self) {
        self.term.followers.0.lock().remove(&self.node);
    }
}

pub(in crate::journal) async fn send(term: &Term, node: NodeId, stream: impl AsyncRead + AsyncWrite) -> Result<()> {
    let (mut input, output) = tokio::io::split(stream);
    let (asked, questions) = mpsc::channel(1);
    let listening = async {
        loop {
            asked.send(input.read_u64().await.map_err(Error::stream)?).await.map_err(Error::stream)?;
        }
    };
    let mut sender =
        StreamSender { term, node, cursor: Cursor::default(), question: None, rows: RowEncoder::default() };
    first(listening, sender.run(questions, output)).await
}

impl StreamSender<'_> {
    /// Returns once the writer has stopped and its last commit is sent.
    async fn run(&mut self, mut questions: mpsc::Receiver<u64>, mut output: impl AsyncWrite + Unpin) -> Result<()> {
        loop {
            let changed = self.term.tail_changed.notified();
            let is_running = self.term.is_running();
            if let Ok(number) = questions.try_recv() {
                self.hear(number);
            }
            let mut bytes = Vec::new();
            while bytes.len() < WRITE_BYTES
                && let Some(message) = self.next()?
            {
                message.write(&mut bytes)?;
            }
            if !bytes.is_empty() {
                output.write_all(&bytes).await.and(output.flush().await).map_err(Error::stream)?;
            } else if is_running {
                // `listening` holds the sender for as long as this runs.
                if let Some(number) = first(questions.recv(), changed.map(|()| None)).await {
                    self.hear(number);
                }
            } else {
                return output.shutdown().await.map_err(Error::stream);
            }
        }
    }

    fn hear(&mut self, number: u64) {
        let tail = self.term.tail.lock();
        let asked_at = self.term.platform.now();
        let ends = tail.knows_ends(asked_at);
        // A refusal promises nothing, so it need not wait for rows that are held back.
        let batches = if ends.is_ok() { tail.head().batches } else { 0 };
        self.question = Some(Question { number, asked_at, ends, batches, commit: None });
    }

    fn next(&mut self) -> Result<Option<Message>> {
        let tail = self.term.tail.lock();
        if let Some(answer) = self.answer(&tail) {
            return Ok(Some(answer));
        }
        let Some(event) = tail.next_event(&mut self.cursor) else { return Ok(self.answer(&tail)) };
        drop(tail);
        Ok(Some(match event {
            TailEvent::Behind => Message::CatchUp { epoch: self.term.epoch, number: self.cursor.commits },
            TailEvent::Commit(envelope) => Message::Commit(envelope),
            TailEvent::Rows(partition, block) => Message::Rows(self.rows.encode(partition, &block)?),
        }))
    }

    fn answer(&mut self, tail: &Tail) -> Option<Message> {
        let cursor = self.cursor;
        let question = self.question.take_if(|question| {
            cursor.batches >= question.batches && cursor.commits >= *question.commit.get_or_insert(tail.head().commits)
        })?;
        if question.ends.is_ok() {
            self.term.followers.note(self.node, question.asked_at, self.term.platform.now());
        }
        Some(Message::Answer { question: question.number, ends: question.ends })
    }
}
