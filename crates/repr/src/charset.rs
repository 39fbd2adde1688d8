//! PostgreSQL's encodings: the one place that knows their names and converts them.
//!
//! `iso-8859-1` names the [`Encoding`] `LATIN1`, number 8. `COPY` and `convert_from` get a [`Charset`]
//! of it and a staged file gets a [`Decoder`], and for both the byte 0x80 is U+0080.

use encoding_rs::DecoderResult;

use self::Conversion::{FilesOnly, Identity, Missing, SingleByte};
use crate::{Error, Result, bail, error};

/// With a label of the WHATWG's Encoding Standard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Conversion {
    Identity,
    /// Just as in PostgreSQL.
    SingleByte(&'static str),
    /// The standard's tables differ from PostgreSQL's in some characters, or only decode.
    FilesOnly(&'static str),
    Missing,
}

/// In the order of their numbers, each with its other names.
const ENCODINGS: [(&str, &str, Conversion); 42] = [
    ("SQL_ASCII", "", Identity),
    ("EUC_JP", "", FilesOnly("euc-jp")),
    ("EUC_CN", "", FilesOnly("gbk")),
    ("EUC_KR", "", FilesOnly("euc-kr")),
    ("EUC_TW", "", Missing),
    ("EUC_JIS_2004", "", Missing),
    ("UTF8", "unicode", Identity),
    ("MULE_INTERNAL", "", Missing),
    ("LATIN1", "iso88591", SingleByte("iso-8859-1")),
    ("LATIN2", "iso88592", SingleByte("iso-8859-2")),
    ("LATIN3", "iso88593", SingleByte("iso-8859-3")),
    ("LATIN4", "iso88594", SingleByte("iso-8859-4")),
    ("LATIN5", "iso88599", SingleByte("iso-8859-9")),
    ("LATIN6", "iso885910", SingleByte("iso-8859-10")),
    ("LATIN7", "iso885913", SingleByte("iso-8859-13")),
    ("LATIN8", "iso885914", SingleByte("iso-8859-14")),
    ("LATIN9", "iso885915", SingleByte("iso-8859-15")),
    ("LATIN10", "iso885916", SingleByte("iso-8859-16")),
    ("WIN1256", "windows1256", SingleByte("windows-1256")),
    ("WIN1258", "windows1258 abc tcvn tcvn5712 vscii", SingleByte("windows-1258")),
    ("WIN866", "windows866 alt", SingleByte("ibm866")),
    ("WIN874", "windows874", SingleByte("windows-874")),
    ("KOI8R", "koi8", SingleByte("koi8-r")),
    ("WIN1251", "windows1251 win", SingleByte("windows-1251")),
    ("WIN1252", "windows1252", SingleByte("windows-1252")),
    ("ISO_8859_5", "", SingleByte("iso-8859-5")),
    ("ISO_8859_6", "", SingleByte("iso-8859-6")),
    ("ISO_8859_7", "", SingleByte("iso-8859-7")),
    ("ISO_8859_8", "", SingleByte("iso-8859-8")),
    ("WIN1250", "windows1250", SingleByte("windows-1250")),
    ("WIN1253", "windows1253", SingleByte("windows-1253")),
    ("WIN1254", "windows1254", SingleByte("windows-1254")),
    ("WIN1255", "windows1255", FilesOnly("windows-1255")),
    ("WIN1257", "windows1257", SingleByte("windows-1257")),
    ("KOI8U", "", FilesOnly("koi8-u")),
    ("SJIS", "shiftjis mskanji win932 windows932", FilesOnly("shift_jis")),
    ("BIG5", "win950 windows950", FilesOnly("big5")),
    ("GBK", "win936 windows936", FilesOnly("gbk")),
    ("UHC", "win949 windows949", FilesOnly("euc-kr")),
    ("GB18030", "", FilesOnly("gb18030")),
    ("JOHAB", "", Missing),
    ("SHIFT_JIS_2004", "", Missing),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Encoding(usize);

impl Encoding {
    pub const SQL_ASCII: Encoding = Encoding(0);
    pub const UTF8: Encoding = Encoding(6);

    /// Only letters and digits count, in any case.
    pub fn named(name: &str) -> Option<Encoding> {
        let bare =
            |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_lowercase();
        let wanted = bare(name);
        let found = ENCODINGS.iter().position(|(name, others, _)| {
            bare(name) == wanted || others.split_whitespace().any(|other| other == wanted)
        });
        found.map(Encoding)
    }

    pub fn numbered(number: i32) -> Option<Encoding> {
        usize::try_from(number).ok().filter(|&number| number < ENCODINGS.len()).map(Encoding)
    }

    pub const fn number(self) -> i32 {
        self.0 as i32
    }

    pub fn name(self) -> &'static str {
        ENCODINGS[self.0].0
    }

    fn conversion(self) -> Conversion {
        ENCODINGS[self.0].2
    }
}

fn standard(label: &str) -> Option<&'static encoding_rs::Encoding> {
    encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
}

fn invalid(name: &str) -> Error {
    error!(INVALID_PARAMETER_VALUE, "invalid encoding name \"{name}\"")
}

/// An encoding that extends ASCII, with one byte to a character.
#[derive(Clone, Debug)]
pub struct Charset {
    name: &'static str,
    /// From byte 0x80 on.
    upper_half: Vec<Option<char>>,
}

impl Charset {
    /// `None` is a name that asks for no conversion.
    pub fn named(name: &str) -> Result<Option<Charset>> {
        let encoding = Encoding::named(name).ok_or_else(|| invalid(name))?;
        let label = match encoding.conversion() {
            Identity => return Ok(None),
            SingleByte(label) => label,
            FilesOnly(_) | Missing => {
                return Err(Error::unsupported(format_args!("encoding \"{name}\"")));
            }
        };
        let table = standard(label).ok_or_else(|| invalid(name))?;
        // Browsers read some ISO sets as Windows', and fill the gaps in those with control codes.
        let character = |byte: u8| match byte {
            0x80..0xa0 if label.starts_with("iso") => Some(char::from(byte)),
            _ => table
                .decode_without_bom_handling_and_without_replacement(&[byte])
                .and_then(|text| text.chars().next())
                .filter(|character| !character.is_control()),
        };
        let upper_half = (0x80..=0xff).map(character).collect();
        Ok(Some(Charset { name: encoding.name(), upper_half }))
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn decode(&self, bytes: &[u8]) -> Result<String> {
        let mut text = Vec::with_capacity(bytes.len());
        self.decode_into(bytes, &mut text)?;
        String::from_utf8(text).map_err(Error::internal)
    }

    fn decode_into(&self, mut bytes: &[u8], text: &mut Vec<u8>) -> Result<()> {
        loop {
            let (ascii, rest) = bytes.split_at(encoding_rs::Encoding::ascii_valid_up_to(bytes));
            text.extend_from_slice(ascii);
            let [byte, rest @ ..] = rest else { return Ok(()) };
            let character = self.upper_half[usize::from(byte - 0x80)]
                .ok_or_else(|| untranslatable(&[*byte], self.name, "UTF8"))?;
            text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            bytes = rest;
        }
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u8>> {
        let byte = |character: char| {
            if character.is_ascii() {
                return Ok(character as u8);
            }
            let index = self.upper_half.iter().position(|known| *known == Some(character));
            index
                .map(|index| 0x80 + index as u8)
                .ok_or_else(|| untranslatable(character.to_string().as_bytes(), "UTF8", self.name))
        };
        text.chars().map(byte).collect()
    }
}

fn untranslatable(bytes: &[u8], from: &str, to: &str) -> Error {
    let bytes = Vec::from_iter(bytes.iter().map(|byte| format!("{byte:#04x}"))).join(" ");
    error!(
        UNTRANSLATABLE_CHARACTER,
        "character with byte sequence {bytes} in encoding \"{from}\" has no equivalent in encoding \"{to}\""
    )
}

/// Converts a file to UTF-8, piece by piece. `None` in its place stands for a file in UTF-8.
pub enum Decoder {
    Charset(Charset),
    Standard(encoding_rs::Decoder),
}

impl Decoder {
    /// Files also come in encodings for which only the standard has a name, such as `UTF-16LE`.
    pub fn named(name: &str) -> Result<Option<Decoder>> {
        let label = match Encoding::named(name).map(Encoding::conversion) {
            Some(Identity | SingleByte(_) | Missing) => {
                return Ok(Charset::named(name)?.map(Decoder::Charset));
            }
            Some(FilesOnly(label)) => label.to_owned(),
            None => name.to_ascii_lowercase().replace("utf16", "utf-16"),
        };
        let found = standard(&label).or_else(|| standard(&label.replace('_', "-")));
        found.map(Decoder::of).ok_or_else(|| invalid(name))
    }

    /// For a file that starts with a byte-order mark, its decoder and the length of the mark.
    pub fn for_byte_order_mark(start: &[u8]) -> Option<(Option<Decoder>, usize)> {
        encoding_rs::Encoding::for_bom(start).map(|(marked, length)| (Decoder::of(marked), length))
    }

    fn of(encoding: &'static encoding_rs::Encoding) -> Option<Decoder> {
        (encoding != encoding_rs::UTF_8)
            .then(|| Decoder::Standard(encoding.new_decoder_without_bom_handling()))
    }

    /// Appends to `text`. After an error, that has all that came before the bad byte.
    pub fn decode(&mut self, bytes: &[u8], is_last: bool, text: &mut Vec<u8>) -> Result<()> {
        let decoder = match self {
            Decoder::Charset(charset) => return charset.decode_into(bytes, text),
            Decoder::Standard(decoder) => decoder,
        };
        let mut piece = String::with_capacity(3 * bytes.len() + 16);
        let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut piece, is_last);
        text.extend_from_slice(piece.as_bytes());
        if result != DecoderResult::InputEmpty {
            let name = decoder.encoding().name();
            bail!(CHARACTER_NOT_IN_REPERTOIRE, "invalid byte sequence for encoding \"{name}\"");
        }
        Ok(())
    }
}
