//! Renames the ops that Burn's client sends and Burn's server panics on. Requests are MessagePack, and each new name is
//! as long as the old one.

use super::foreign::{LONGEST_NAME, blank_if_unknown};

/// A cast between integer types becomes one "from bool", which has the same fields. The server does not look at an
/// operand's kind, and the engine goes by its type.
const CAST: &[u8] = b"\x81\xa7BaseInt\x81\xa4Cast";
const MENDED_CAST: &[u8] = b"\x81\xa4Bool\x81\xa7IntoInt";
/// The op's name follows.
const CUSTOM: &[u8] = b"\x81\xa6Custom\x94";
const LOOKAHEAD: usize = CUSTOM.len() + 2 + LONGEST_NAME;

/// The payload of a WebSocket frame.
pub struct Message {
    pub mask: [u8; 4],
    pub length: usize,
    /// Where the next value starts. Going from value to value steps over the data of tensors.
    pub next: usize,
}

impl Message {
    /// `bytes` end with the message up to `end`. What lies before `next` afterwards is done with.
    pub fn mend(&mut self, bytes: &mut [u8], end: usize) {
        while self.next < end && (end == self.length || end - self.next >= LOOKAHEAD) {
            let start = bytes.len() - (end - self.next);
            self.next += self.mend_value(&mut bytes[start..]);
        }
    }

    /// Gives the distance to the next value.
    fn mend_value(&self, ahead: &mut [u8]) -> usize {
        let mask = |at: usize| self.mask[(self.next + at) % 4];
        let plain = |at: usize| ahead.get(at).map_or(0, |byte| byte ^ mask(at));
        let starts_with = |text: &[u8]| text.iter().enumerate().all(|(at, &byte)| plain(at) == byte);
        let (start, mended) = if starts_with(CAST) {
            (0, MENDED_CAST.to_vec())
        } else if starts_with(CUSTOM) && matches!(plain(CUSTOM.len()), 0xa0..=0xbf | 0xd9) {
            let start = CUSTOM.len() + 1 + usize::from(plain(CUSTOM.len()) == 0xd9);
            let end = CUSTOM.len() + size_of_value(|at| plain(CUSTOM.len() + at));
            let mut name: Vec<u8> = (start..end).map(plain).collect();
            blank_if_unknown(&mut name);
            (start, name)
        } else {
            return size_of_value(plain);
        };
        ahead.iter_mut().enumerate().skip(start).zip(&mended).for_each(|((at, byte), new)| *byte = new ^ mask(at));
        start + mended.len()
    }
}

/// The bytes of a MessagePack value, without the elements if it is an array or a map.
fn size_of_value(byte: impl Fn(usize) -> u8) -> usize {
    let counted = |digits: usize| 1 + digits + big_endian(&[1, 2, 3, 4].map(&byte)[..digits]);
    match byte(0) {
        short_text @ 0xa0..=0xbf => 1 + usize::from(short_text & 0x1f),
        binary @ 0xc4..=0xc6 => counted(1 << (binary - 0xc4)),
        extension @ 0xc7..=0xc9 => 1 + counted(1 << (extension - 0xc7)),
        float @ 0xca..=0xcb => 1 + (4 << (float - 0xca)),
        integer @ 0xcc..=0xd3 => 1 + (1 << (integer % 4)),
        short_extension @ 0xd4..=0xd8 => 2 + (1 << (short_extension - 0xd4)),
        text @ 0xd9..=0xdb => counted(1 << (text - 0xd9)),
        collection @ 0xdc..=0xdf => 1 + (2 << (collection % 2)),
        _ => 1,
    }
}

pub fn big_endian(digits: &[u8]) -> usize {
    digits.iter().fold(0, |number, &digit| number << 8 | usize::from(digit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ops_are_mended_wherever_a_chunk_ends() {
        let mask = [1, 2, 3, 4];
        let masked = |cast: &[u8], name: &[u8]| -> Vec<u8> {
            let data = [&[0x93, 0xcd, 0xc6, 0xc6, 0xc4, 15], CAST].concat();
            let plain = [&data, cast, CUSTOM, &[0xd9, 200], &name.repeat(200), &[0; 100], cast].concat();
            plain.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()
        };
        let length = masked(CAST, b"x").len();
        for cut in 0..length {
            let (mut bytes, mut message) = (masked(CAST, b"x"), Message { mask, length, next: 0 });
            message.mend(&mut bytes[..cut], cut);
            let done = message.next.min(cut);
            message.mend(&mut bytes[done..], length);
            assert_eq!(bytes, masked(MENDED_CAST, b" "), "cut at {cut}");
        }
    }
}
