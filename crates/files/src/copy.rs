//! The text, CSV and binary formats of PostgreSQL's `COPY`.
//!
//! The chunks `1,"a` and `,b"\n` are joined by `input`. `lines` finds the line's end, `fields` splits
//! it into `1` and `a,b`, and `parse` reads those by the types of their columns.
//!
//! A quote opens anywhere in a field and may span any number of lines, and `\.` ends the data. The
//! files of stages follow other rules, and so have a reader of their own in `csv.rs`.

mod ahead;
mod decode;
mod encode;
mod fields;
mod input;
mod lines;
mod parse;

pub use self::decode::CopyDecoder;
pub use self::encode::CopyEncoder;
pub use self::input::Chunks;

const BINARY_SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
