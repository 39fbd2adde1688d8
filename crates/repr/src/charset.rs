//! PostgreSQL's character sets that have one byte to a character. All of them extend ASCII.

use encoding_rs::Encoding;

use crate::{Error, Result, bail, error};

/// PostgreSQL's name, and the standard's.
const NAMES: [(&str, &str); 24] = [
    ("LATIN1", "ISO-8859-1"),
    ("LATIN2", "ISO-8859-2"),
    ("LATIN3", "ISO-8859-3"),
    ("LATIN4", "ISO-8859-4"),
    ("LATIN5", "ISO-8859-9"),
    ("LATIN6", "ISO-8859-10"),
    ("LATIN7", "ISO-8859-13"),
    ("LATIN8", "ISO-8859-14"),
    ("LATIN9", "ISO-8859-15"),
    ("LATIN10", "ISO-8859-16"),
    ("ISO_8859_5", "ISO-8859-5"),
    ("ISO_8859_6", "ISO-8859-6"),
    ("ISO_8859_7", "ISO-8859-7"),
    ("ISO_8859_8", "ISO-8859-8"),
    ("KOI8R", "KOI8-R"),
    ("WIN866", "IBM866"),
    ("WIN874", "windows-874"),
    ("WIN1250", "windows-1250"),
    ("WIN1251", "windows-1251"),
    ("WIN1252", "windows-1252"),
    ("WIN1253", "windows-1253"),
    ("WIN1254", "windows-1254"),
    ("WIN1256", "windows-1256"),
    ("WIN1257", "windows-1257"),
];

const MULTI_BYTE_OR_RARE: &str = "big5 euccn eucjis2004 eucjp euckr euctw gb18030 gbk johab koi8u \
    muleinternal shiftjis shiftjis2004 sjis uhc win1255 win1258";

#[derive(Clone, Debug)]
pub struct Charset {
    name: &'static str,
    /// From byte 0x80 on.
    upper_half: Vec<Option<char>>,
}

impl Charset {
    /// `None` is a name that asks for no conversion.
    pub fn named(name: &str) -> Result<Option<Charset>> {
        let bare = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
        let wanted = bare(name);
        if matches!(&*wanted, "utf8" | "unicode" | "sqlascii") {
            return Ok(None);
        }
        if MULTI_BYTE_OR_RARE.split(' ').any(|known| known == wanted) {
            return Err(Error::unsupported(format_args!("encoding \"{name}\"")));
        }
        let found =
            NAMES.into_iter().find(|names| [bare(names.0), bare(names.1)].contains(&wanted));
        let Some(((name, label), encoding)) =
            found.and_then(|names| Some((names, Encoding::for_label(names.1.as_bytes())?)))
        else {
            bail!(INVALID_PARAMETER_VALUE, "invalid encoding name \"{name}\"");
        };
        // Browsers read some ISO sets as Windows', and fill the gaps in those with control codes.
        let character = |byte: u8| match byte {
            0x80..0xa0 if label.starts_with("ISO") => Some(char::from(byte)),
            _ => encoding
                .decode_without_bom_handling_and_without_replacement(&[byte])
                .and_then(|text| text.chars().next())
                .filter(|character| !character.is_control()),
        };
        Ok(Some(Charset { name, upper_half: (0x80..=0xff).map(character).collect() }))
    }

    pub fn decode(&self, bytes: &[u8]) -> Result<String> {
        let character = |byte: &u8| match byte.checked_sub(0x80) {
            None => Ok(char::from(*byte)),
            Some(index) => self.upper_half[usize::from(index)]
                .ok_or_else(|| untranslatable(&[*byte], self.name, "UTF8")),
        };
        bytes.iter().map(character).collect()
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
