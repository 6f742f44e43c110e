//! The patterns of `LIKE`.

use smallvec::SmallVec;

/// Stand for `%` and `_`. UTF-8 has neither byte.
const MANY: u8 = 0xff;
const ONE: u8 = 0xfe;

/// A pattern as bytes, with its escapes resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct Like(SmallVec<[u8; 16]>);

impl Like {
    /// The most bytes of a pattern. A match takes at most that many steps for each byte of text.
    pub const MAX: usize = 256;

    /// A backslash takes the meaning off the next character, so it may not be last.
    pub fn new(pattern: &str) -> Option<Self> {
        let (mut input, mut bytes) = (pattern.bytes(), Vec::new());
        while let Some(byte) = input.next() {
            bytes.push(match byte {
                b'%' => MANY,
                b'_' => ONE,
                b'\\' => input.next()?,
                _ => byte,
            });
        }
        Some(Self(SmallVec::from_slice(&bytes)))
    }

    pub fn first(&self) -> Option<u8> {
        self.0.first().copied()
    }

    /// What all its matches start with.
    pub fn prefix(&self) -> &[u8] {
        self.0.split(|byte| *byte >= ONE).next().unwrap_or_default()
    }

    /// Whether it asks for no more than that.
    pub fn is_prefix(&self) -> bool {
        self.0[self.prefix().len()..] == [MANY]
    }

    pub fn matches(&self, mut text: &[u8]) -> bool {
        // Only the last `%` is ever tried again, one character further on.
        let (mut pattern, mut retry) = (&self.0[..], None);
        loop {
            match (pattern, text) {
                ([], []) | ([MANY], _) => return true,
                ([MANY, rest @ ..], _) => (pattern, retry) = (rest, Some((rest, text))),
                ([ONE, rest @ ..], [_, ..]) => (pattern, text) = (rest, past_character(text)),
                ([byte, rest @ ..], [found, more @ ..]) if byte == found => {
                    (pattern, text) = (rest, more);
                }
                _ => {
                    let Some((rest, from @ [_, ..])) = retry else { return false };
                    (pattern, text) = (rest, past_character(from));
                    retry = Some((pattern, text));
                }
            }
        }
    }
}

fn past_character(text: &[u8]) -> &[u8] {
    &text[1 + text[1..].iter().take_while(|byte| **byte & 0xc0 == 0x80).count()..]
}
