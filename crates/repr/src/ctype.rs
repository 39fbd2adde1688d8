//! Which characters are letters, and what their other case is.

/// A database's `LC_CTYPE`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ctype {
    /// The locale `C`.
    #[default]
    Ascii,
    Unicode,
}

impl Ctype {
    pub fn locale(self) -> &'static str {
        if self == Ctype::Ascii { "C" } else { "C.UTF-8" }
    }

    /// One character gives one, as in the C library.
    #[inline]
    pub fn lower(self, c: char) -> char {
        if self == Ctype::Ascii || c.is_ascii() {
            return c.to_ascii_lowercase();
        }
        c.to_lowercase().next().unwrap_or(c)
    }

    #[inline]
    pub fn upper(self, c: char) -> char {
        if self == Ctype::Ascii || c.is_ascii() {
            return c.to_ascii_uppercase();
        }
        let mut upper = c.to_uppercase();
        if upper.len() == 1 { upper.next().unwrap_or(c) } else { c }
    }

    pub fn lowered(self, text: &str) -> String {
        if text.is_ascii() {
            text.to_ascii_lowercase()
        } else {
            text.chars().map(|c| self.lower(c)).collect()
        }
    }

    pub fn is_alphanumeric(self, c: char) -> bool {
        c.is_ascii_alphanumeric() || (self == Ctype::Unicode && c.is_alphanumeric())
    }
}
