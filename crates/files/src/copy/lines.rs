//! Finding the end of each line of text or CSV, and the marker `\.` that ends the data.

use freshet_catalog::load::{CopyFormat, CopyOptions};
use freshet_repr::{Error, Result, bail, error};

use super::input::Input;

pub struct Lines {
    /// The line being read, from 1. Line breaks inside quotes count.
    pub number: u64,
    /// The quote and the escape, for CSV.
    quoting: Option<(u8, u8)>,
    /// That of the first line, which all others must share.
    ending: Option<&'static [u8]>,
}

impl Lines {
    pub fn new(options: &CopyOptions) -> Lines {
        let is_csv = options.format == CopyFormat::Csv;
        let quoting = is_csv.then_some((options.quote, options.escape));
        Lines { number: 0, quoting, ending: None }
    }

    /// The next line, without its ending.
    pub fn next<'a>(&mut self, input: &'a mut Input<'_>) -> Result<Option<&'a [u8]>> {
        self.number += 1;
        if self.quoting.is_some() && input.peek(0)? == Some(b'\\') && self.is_marker(input, 0)? {
            input.end_after(0)?;
        }
        let (mut at, mut quoted) = (0, false);
        loop {
            let rest = input.available().get(at..).unwrap_or_default();
            let Some(skipped) = self.find_special(rest) else {
                at += rest.len();
                if input.fill(at + 1)? {
                    continue;
                }
                let length = input.available().len();
                return Ok((length > 0).then(|| input.take(length)));
            };
            let byte = rest[skipped];
            at += skipped;
            match (byte, self.quoting) {
                (b'\n' | b'\r', _) if !quoted => {
                    let ending = self.read_ending(input, at)?;
                    return Ok(Some(&input.take(at + ending)[..at]));
                }
                (_, None) if self.is_marker(input, at)? => input.end_after(at)?,
                (_, None) => at += 2,
                (_, Some((quote, escape))) => {
                    at += 1;
                    if quoted && byte == escape && escape != quote {
                        at += usize::from([Some(quote), Some(escape)].contains(&input.peek(at)?));
                    } else if byte == quote {
                        quoted = !quoted;
                    } else if byte == self.ending.map_or(b'\r', |ending| ending[0]) {
                        self.number += 1;
                    }
                }
            }
        }
    }

    /// The first line break, quote or escape.
    fn find_special(&self, text: &[u8]) -> Option<usize> {
        let (quote, escape) = self.quoting.unwrap_or((b'\\', b'\\'));
        match quote == escape {
            true => memchr::memchr3(b'\n', b'\r', quote, text),
            false => text.iter().position(|byte| [b'\n', b'\r', quote, escape].contains(byte)),
        }
    }

    /// Returns the length of the line ending at `at`.
    fn read_ending(&mut self, input: &mut Input<'_>, at: usize) -> Result<usize> {
        let found: &[u8] = match (input.available()[at], self.ending) {
            (b'\n', _) => b"\n",
            (_, None | Some(b"\r\n")) if input.peek(at + 1)? == Some(b'\n') => b"\r\n",
            _ => b"\r",
        };
        if *self.ending.get_or_insert(found) != found {
            return Err(self.stray(found[0]));
        }
        Ok(found.len())
    }

    fn stray(&self, byte: u8) -> Error {
        let (name, escape) =
            if byte == b'\n' { ("newline", "\\n") } else { ("carriage return", "\\r") };
        let (kind, remedy) = match self.quoting {
            Some(_) => ("unquoted", "quoted CSV field".to_owned()),
            None => ("literal", format!("\"{escape}\"")),
        };
        error!(BAD_COPY_FILE_FORMAT, "{kind} {name} found in data")
            .with_hint(format!("Use {remedy} to represent {name}."))
    }

    /// Whether the backslash at `at` begins the end marker. In CSV, a near miss is data.
    fn is_marker(&self, input: &mut Input<'_>, at: usize) -> Result<bool> {
        const CORRUPT: &str = "end-of-copy marker corrupt";
        const MISMATCH: &str = "end-of-copy marker does not match previous newline style";
        let near_miss = |message| match self.quoting {
            Some(_) => Ok(false),
            None => bail!(BAD_COPY_FILE_FORMAT, "{message}"),
        };
        if input.peek(at + 1)? != Some(b'.') {
            return Ok(false);
        }
        let mut last = at + 2;
        if self.ending == Some(b"\r\n") {
            match input.peek(last)? {
                Some(b'\r') => last += 1,
                Some(b'\n') => return near_miss(MISMATCH),
                _ => return near_miss(CORRUPT),
            }
        }
        match input.peek(last)? {
            Some(byte @ (b'\r' | b'\n')) => match self.ending {
                Some(ending) if !ending.ends_with(&[byte]) => {
                    bail!(BAD_COPY_FILE_FORMAT, "{MISMATCH}")
                }
                _ => Ok(true),
            },
            _ => near_miss(CORRUPT),
        }
    }
}
