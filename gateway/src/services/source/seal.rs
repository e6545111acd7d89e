//! Encrypts the parts of a source's state that hold values of rows, since a rule may hide those.

use bytes::Bytes;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;

/// No JSON starts with it.
const SEALED: u8 = 0;

fn key(secret: &[u8]) -> Option<LessSafeKey> {
    let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), b"source state");
    UnboundKey::new(&CHACHA20_POLY1305, derived.as_ref()).ok().map(LessSafeKey::new)
}

pub(super) fn seal(secret: &[u8], value: &[u8]) -> Option<Bytes> {
    let nonce = rand::random::<[u8; NONCE_LEN]>();
    let mut body = value.to_vec();
    key(secret)?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut body).ok()?;
    Some([&[SEALED][..], &nonce, &body].concat().into())
}

/// `None` for a value that is not sealed, or is damaged.
pub(super) fn open(secret: &[u8], value: &[u8]) -> Option<Bytes> {
    let (nonce, body) = value.strip_prefix(&[SEALED])?.split_first_chunk()?;
    let mut body = body.to_vec();
    let plain = key(secret)?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut body).ok()?;
    Some(Bytes::copy_from_slice(plain))
}
