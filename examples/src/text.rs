//! Text as a sequence of character tokens.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Six plays, in the public domain. `data/README.md` gives their source.
pub const SHAKESPEARE: &str = include_str!("../data/shakespeare.txt");

/// A text in which each distinct character is one token.
#[derive(Debug, PartialEq, Eq)]
pub struct Corpus {
    /// Sorted. A token is an index into this.
    alphabet: Vec<char>,
    tokens: Vec<i32>,
}

impl Corpus {
    /// Reads a UTF-8 file as [`Corpus::new`] reads a string.
    pub fn read(path: &Path, seq: usize) -> Result<Self> {
        let read = || Self::new(&std::fs::read_to_string(path)?, seq);
        read().with_context(|| format!("cannot train on {}", path.display()))
    }

    /// Tokenizes a text that holds at least one window of `seq` characters and the character after it.
    /// A byte-order mark and the kind of line ends make no difference.
    pub fn new(text: &str, seq: usize) -> Result<Self> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n");
        ensure!(!text.is_empty(), "the text is empty");
        // UTF-16 without a byte-order mark often passes for UTF-8.
        ensure!(!text.contains('\0'), "the text has NUL bytes: save it as UTF-8");
        let alphabet = Vec::from_iter(text.chars().collect::<BTreeSet<_>>());
        let tokens: Vec<_> = text.chars().map(|c| alphabet.partition_point(|&other| other < c) as i32).collect();
        let length = tokens.len();
        ensure!(length > seq, "the text is too short: this model needs {} characters, and it has {length}", seq + 1);
        Ok(Self { alphabet, tokens })
    }

    pub fn tokens(&self) -> &[i32] {
        &self.tokens
    }

    /// The number of distinct tokens.
    pub fn vocab(&self) -> usize {
        self.alphabet.len()
    }

    pub fn decode(&self, tokens: &[i32]) -> String {
        tokens.iter().map(|&token| self.alphabet[token as usize]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Corpus> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, bytes)?;
        Corpus::read(file.path(), 4)
    }

    #[test]
    fn tokens_decode_to_the_text() {
        let corpus = read("añb 🙂\nba".as_bytes()).unwrap();
        assert_eq!(corpus.tokens(), [2, 4, 3, 1, 5, 0, 3, 2]);
        assert_eq!(corpus.vocab(), 6);
        assert_eq!(corpus.decode(corpus.tokens()), "añb 🙂\nba");
    }

    #[test]
    fn a_byte_order_mark_and_crlf_make_no_difference() {
        assert_eq!(read(b"\xef\xbb\xbfto be\r\nor not\r\n").unwrap(), read(b"to be\nor not\n").unwrap());
    }

    #[test]
    fn one_window_and_its_target_are_enough() {
        assert_eq!(read(b"abcde").unwrap().tokens().len(), 5);
    }

    #[test]
    fn an_unusable_file_is_refused_with_the_cause() {
        let cases: [(&[u8], &str); 6] = [
            (b"", "empty"),
            (b"\xef\xbb\xbf", "empty"),
            (b"abcd", "needs 5 characters, and it has 4"),
            (b"caf\xe9 au lait", "UTF-8"),
            (b"\xff\xfet\0o\0 \0b\0e\0", "UTF-8"),
            (b"t\0o\0 \0b\0e\0", "UTF-8"),
        ];
        for (bytes, cause) in cases {
            let message = format!("{:#}", read(bytes).unwrap_err());
            assert!(message.contains(cause), "{bytes:?} gave: {message}");
        }
    }

    #[test]
    fn a_missing_file_is_named() {
        let folder = tempfile::tempdir().unwrap();
        let error = Corpus::read(&folder.path().join("absent.txt"), 4).unwrap_err();
        assert!(error.to_string().contains("absent.txt"), "{error}");
    }
}
