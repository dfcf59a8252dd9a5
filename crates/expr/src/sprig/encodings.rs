//! Sprig's encodings, checksums and cipher.

use aes::Aes256;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use data_encoding::{BASE32, HEXLOWER};
use sha1::Sha1;
use sha2::{Digest, Sha256, Sha512};

use crate::error::{Error, Result};
use crate::function::{Function, Invocation, function};
use crate::go::json;
use crate::value::Value;

const BLOCK_BYTES: usize = 16;

// As in Sprig, a decoder's complaint is its result.
pub(super) const FUNCTIONS: &[Function] = &[
    function("b64enc", 1..=1, |call| Ok(json::base64(call.text(0)?.as_bytes()).into())),
    function("b64dec", 1..=1, |call| {
        Ok(json::decode_base64(call.text(0)?)
            .map_or_else(|error| error.to_string().into(), |bytes| Value::from_utf8(&bytes)))
    }),
    function("b32enc", 1..=1, |call| Ok(BASE32.encode(call.text(0)?.as_bytes()).into())),
    function("b32dec", 1..=1, |call| match BASE32.decode(call.text(0)?.replace(['\r', '\n'], "").as_bytes()) {
        Ok(bytes) => Ok(Value::from_utf8(&bytes)),
        Err(error) => Ok(format!("illegal base32 data at input byte {}", error.position).into()),
    }),
    function("sha1sum", 1..=1, checksum::<Sha1>),
    function("sha256sum", 1..=1, checksum::<Sha256>),
    function("sha512sum", 1..=1, checksum::<Sha512>),
    function("adler32sum", 1..=1, |call| Ok(adler2::adler32_slice(call.text(0)?.as_bytes()).to_string().into())),
    function("encryptAES", 2..=2, encrypt),
    function("decryptAES", 2..=2, decrypt),
];

fn checksum<Hash: Digest>(call: &mut Invocation<'_>) -> Result<Value> {
    Ok(HEXLOWER.encode(&Hash::digest(call.text(0)?)).into())
}

/// Sprig uses the password itself as the key, cut or padded with zeros.
fn key(call: &Invocation<'_>) -> Result<[u8; 32]> {
    let password = call.text(0)?.as_bytes();
    Ok(std::array::from_fn(|index| password.get(index).copied().unwrap_or(0)))
}

fn encrypt(call: &mut Invocation<'_>) -> Result<Value> {
    let (key, plain) = (key(call)?, call.text(1)?.as_bytes());
    if plain.is_empty() {
        return Ok("".into());
    }
    let vector: [u8; BLOCK_BYTES] = std::array::from_fn(|_| call.context.random() as u8);
    let sealed = cbc::Encryptor::<Aes256>::new(&key.into(), &vector.into()).encrypt_padded_vec::<Pkcs7>(plain);
    Ok(json::base64(&[&vector[..], &sealed].concat()).into())
}

fn decrypt(call: &mut Invocation<'_>) -> Result<Value> {
    let (key, bytes) = (key(call)?, json::decode_base64(call.text(1)?)?);
    if bytes.is_empty() {
        return Ok("".into());
    }
    let plain = bytes.split_first_chunk::<BLOCK_BYTES>().and_then(|(vector, sealed)| {
        cbc::Decryptor::<Aes256>::new(&key.into(), vector.into()).decrypt_padded_vec::<Pkcs7>(sealed).ok()
    });
    let plain = plain.ok_or_else(|| Error::new("cannot decrypt: wrong password or damaged text"))?;
    Ok(Value::from_utf8(&plain))
}
