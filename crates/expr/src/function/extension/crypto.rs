//! `pgcrypto`: hashes, passwords and random bytes.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use freshet_repr::{Error, Result, bail, error};
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use rand::{Rng, RngCore};

use crate::declaration::marker::*;
use crate::declaration::{Declaration, functions};

/// One hash cannot be cancelled, and each further step doubles its time.
const MAX_BLOWFISH_COST: u32 = 18;
const MAX_RANDOM_BYTES: i32 = 1024;
const CRYPT_DIGITS: &[u8; 64] = b"./0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
const BLOWFISH_DIGITS: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::BCRYPT,
    GeneralPurposeConfig::new()
        .with_encode_padding(false)
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(base64::engine::DecodePaddingMode::Indifferent),
);

pub(super) fn declare(list: &mut Vec<Declaration>) {
    functions! { list, call;
        "digest" for T in [Text, Bytea] (data: T, algorithm: Text) -> Result<Bytea> {
            Ok(call.bytes(hash(algorithm, data, None)?))
        }
        "hmac" for T in [Text, Bytea] (data: T, key: T, algorithm: Text) -> Result<Bytea> {
            Ok(call.bytes(hash(algorithm, data, Some(key))?))
        }
        "crypt" (password: Text, salt: Text) -> Result<Text> { Ok(call.text(crypt(password, salt)?)) }
        volatile defaults("0") "gen_salt" (algorithm: Text, iterations: Int4) -> Result<Text> {
            Ok(call.text(salt(algorithm, iterations)?))
        }
        volatile "gen_random_bytes" (count: Int4) -> Result<Bytea> {
            if !(1..=MAX_RANDOM_BYTES).contains(&count) {
                bail!(EXTERNAL_ROUTINE_INVOCATION_EXCEPTION, "Length not in range");
            }
            let mut bytes = vec![0; count as usize];
            rand::rng().fill_bytes(&mut bytes);
            Ok(call.bytes(bytes))
        }
    }
}

fn hash<T: AsRef<[u8]>>(algorithm: &str, data: T, key: Option<T>) -> Result<Vec<u8>> {
    macro_rules! with {
        ($digest:ty) => {
            Ok(match key {
                None => <$digest>::digest(data).to_vec(),
                Some(key) => Hmac::<$digest>::new_from_slice(key.as_ref())
                    .map_err(Error::internal)?
                    .chain_update(data)
                    .finalize()
                    .into_bytes()
                    .to_vec(),
            })
        };
    }
    match &*algorithm.to_ascii_lowercase() {
        "md5" => with!(Md5),
        "sha1" | "sha-1" => with!(sha1::Sha1),
        "sha224" | "sha-224" => with!(sha2::Sha224),
        "sha256" | "sha-256" => with!(sha2::Sha256),
        "sha384" | "sha-384" => with!(sha2::Sha384),
        "sha512" | "sha-512" => with!(sha2::Sha512),
        _ => bail!(INVALID_PARAMETER_VALUE, "Cannot use \"{algorithm}\": No such hash algorithm"),
    }
}

fn salt(algorithm: &str, iterations: i32) -> Result<String> {
    let digit = |_| char::from(CRYPT_DIGITS[rand::rng().random_range(0..64)]);
    match (&*algorithm.to_ascii_lowercase(), iterations) {
        ("bf", 0 | 4..=31) => Ok(format!(
            "$2a${:02}${}",
            if iterations == 0 { 6 } else { iterations },
            BLOWFISH_DIGITS.encode(rand::random::<[u8; 16]>())
        )),
        ("md5", _) => Ok(format!("$1${}", String::from_iter((0..8).map(digit)))),
        ("bf", _) => bail!(INVALID_PARAMETER_VALUE, "gen_salt: Incorrect number of rounds"),
        ("des" | "xdes", _) => Err(Error::unsupported("crypt with DES")),
        _ => bail!(INVALID_PARAMETER_VALUE, "gen_salt: Unknown salt algorithm"),
    }
}

fn crypt(password: &str, salt: &str) -> Result<String> {
    let invalid = || error!(INVALID_PARAMETER_VALUE, "invalid salt");
    if let Some(rest) = salt.strip_prefix("$1$") {
        let own = rest.split('$').next().unwrap_or_default();
        return Ok(md5_crypt(password.as_bytes(), &own[..own.floor_char_boundary(8)]));
    }
    // PostgreSQL knows the later names of the same scheme only from other programs' hashes.
    let Some(rest) = ["$2a$", "$2b$", "$2y$"].iter().find_map(|it| salt.strip_prefix(it)) else {
        return Err(if salt.len() < 2 { invalid() } else { Error::unsupported("crypt with DES") });
    };
    let (cost, digits) = rest.split_once('$').filter(|it| it.0.len() == 2).ok_or_else(invalid)?;
    let bytes = digits.get(..22).and_then(|it| BLOWFISH_DIGITS.decode(it).ok()?.try_into().ok());
    let (cost, bytes) =
        cost.parse().ok().filter(|it| (4..=31).contains(it)).zip(bytes).ok_or_else(invalid)?;
    if cost > MAX_BLOWFISH_COST {
        bail!(PROGRAM_LIMIT_EXCEEDED, "the cost of crypt must be at most {MAX_BLOWFISH_COST}");
    }
    let hashed = bcrypt::hash_with_salt(password, cost, bytes).map_err(Error::internal)?;
    Ok(format!("{}{}", &salt[..4], &hashed.to_string()[4..]))
}

/// FreeBSD's scheme `$1$`.
fn md5_crypt(password: &[u8], salt: &str) -> String {
    let of = |parts: &[&[u8]]| <[u8; 16]>::from(Md5::digest(parts.concat()));
    let filler = Vec::from_iter(
        of(&[password, salt.as_bytes(), password]).into_iter().cycle().take(password.len()),
    );
    let halvings =
        std::iter::successors(Some(password.len()), |it| Some(it / 2)).take_while(|it| *it > 0);
    let by_length = Vec::from_iter(halvings.map(|it| if it % 2 == 1 { 0 } else { password[0] }));
    let sum = (0..1000).fold(
        of(&[password, b"$1$", salt.as_bytes(), &filler, &by_length]),
        |sum, round| {
            let (first, last) =
                if round % 2 == 1 { (password, &sum[..]) } else { (&sum[..], password) };
            of(&[
                first,
                if round % 3 > 0 { salt.as_bytes() } else { &[] },
                if round % 7 > 0 { password } else { &[] },
                last,
            ])
        },
    );
    let shuffled = u128::from_le_bytes(
        [12, 6, 0, 13, 7, 1, 14, 8, 2, 15, 9, 3, 5, 10, 4, 11].map(|at| sum[at]),
    );
    format!(
        "$1${salt}${}",
        String::from_iter(
            (0..22).map(|at| char::from(CRYPT_DIGITS[(shuffled >> (6 * at)) as usize % 64]))
        )
    )
}
