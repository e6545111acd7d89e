//! The bytes by which a collation compares text, from the server's `WEIGHT_STRING`.
//!
//! They depend on nothing but the text and the collation, so asking for them is no decision. Where the server shows that
//! the weights of ASCII text are those of its characters in a row, it is not asked for such text again.

use std::collections::HashMap;

use capture::SourceError;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Row};

use crate::catalog::quoted;
use crate::server::{Server, driver_error};

/// The most that is remembered of the server's answers, for each collation.
const CACHE_MAX_BYTES: usize = 4 << 20;
const CACHE_ENTRY_OVERHEAD_BYTES: usize = 96;

struct Collation {
    /// Whether trailing spaces are ignored.
    pads: bool,
    /// The weights of each ASCII character, if a text's are these in a row.
    ascii: Option<Vec<Vec<u8>>>,
    cache: HashMap<Vec<u8>, Vec<u8>>,
    cache_bytes: usize,
}

#[derive(Default)]
pub(crate) struct Weights {
    collations: HashMap<String, Collation>,
    conn: Option<Conn>,
}

/// An expression for UTF-8 text under a character set and its collation.
fn collated(text: &[u8], (charset, collation): &(String, String)) -> String {
    let hex: String = text.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("CONVERT(_utf8mb4 X'{hex}' USING {}) COLLATE {}", quoted(charset), quoted(collation))
}

async fn ask(conn: &mut Option<Conn>, server: &Server, expressions: &[String]) -> Result<Vec<Vec<u8>>, SourceError> {
    let conn = match conn {
        Some(conn) => conn,
        None => conn.insert(server.endpoint.connect().await?),
    };
    let row = conn.query_first::<Row, _>(format!("SELECT {}", expressions.join(", "))).await.map_err(driver_error)?;
    let values = row.and_then(|row| (0..expressions.len()).map(|index| row.get_opt(index)?.ok()).collect());
    values.ok_or_else(|| {
        SourceError::environment("the server gave no weights for a foreign key's text", "raise its max_allowed_packet")
    })
}

impl Collation {
    async fn learn(conn: &mut Option<Conn>, server: &Server, name: &(String, String)) -> Result<Self, SourceError> {
        let weigh = |text: &[u8]| format!("WEIGHT_STRING({})", collated(text, name));
        // Some languages sort a pair, such as `ch`, as one letter.
        let letters = || (b'A'..=b'Z').chain(b'a'..=b'z');
        let pairs = letters().flat_map(|first| letters().flat_map(move |second| [first, second]));
        let probe: Vec<u8> = (0..0x80).chain(pairs).collect();
        let mut expressions: Vec<_> = (0..0x80).map(|byte| weigh(&[byte])).collect();
        expressions.extend([weigh(&probe), format!("{} = {}", collated(b"a", name), collated(b"a ", name))]);
        let mut answers = ask(conn, server, &expressions).await?;
        let pads = answers.pop().is_some_and(|answer| answer == b"1");
        let of_probe = answers.pop().unwrap_or_default();
        let is_additive = probe.iter().flat_map(|byte| &answers[usize::from(*byte)]).eq(&of_probe);
        Ok(Self { pads, ascii: is_additive.then_some(answers), cache: HashMap::new(), cache_bytes: 0 })
    }
}

impl Weights {
    /// Appends bytes that are the same for exactly the texts that the collation takes as equal.
    pub async fn write(
        &mut self,
        server: &Server,
        name: &(String, String),
        mut text: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), SourceError> {
        let Self { collations, conn } = self;
        let collation = match collations.get_mut(&name.1) {
            Some(known) => known,
            None => collations.entry(name.1.clone()).or_insert(Collation::learn(conn, server, name).await?),
        };
        while let Some(shorter) = text.strip_suffix(b" ").filter(|_| collation.pads) {
            text = shorter;
        }
        let start = out.len();
        if name.1.ends_with("_bin") {
            out.extend_from_slice(text);
            return Ok(());
        } else if let Some(ascii) = collation.ascii.as_ref().filter(|_| text.is_ascii()) {
            text.iter().for_each(|byte| out.extend_from_slice(&ascii[usize::from(*byte)]));
        } else if let Some(weights) = collation.cache.get(text) {
            out.extend_from_slice(weights);
        } else {
            let weights = ask(conn, server, &[format!("WEIGHT_STRING({})", collated(text, name))]).await?.concat();
            out.extend_from_slice(&weights);
            collation.cache_bytes += text.len() + weights.len() + CACHE_ENTRY_OVERHEAD_BYTES;
            collation.cache.insert(text.to_vec(), weights);
            if collation.cache_bytes > CACHE_MAX_BYTES {
                (collation.cache, collation.cache_bytes) = (HashMap::new(), 0);
            }
        }
        // Other characters can weigh as much as a space.
        let space = collation.ascii.as_ref().map(|ascii| &ascii[usize::from(b' ')]);
        while let Some(space) =
            space.filter(|space| collation.pads && !space.is_empty() && out[start..].ends_with(space))
        {
            out.truncate(out.len() - space.len());
        }
        Ok(())
    }
}
