//! Stands between Burn's client and Burn's server, to mend the one op that the client sends and the server panics on:
//! a cast from one integer type to another.
//!
//! Requests are MessagePack in WebSocket frames. The cast becomes one "from bool", which has the same fields and a name
//! of the same length. The server does not look at an operand's kind, and the engine goes by its type.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};

const FATAL: [u8; 15] = *b"\x81\xa7BaseInt\x81\xa4Cast";
const HARMLESS: [u8; 15] = *b"\x81\xa4Bool\x81\xa7IntoInt";
/// How much is passed on at a time.
const CHUNK: usize = 256 << 10;
/// The longest HTTP request that may open a connection.
const LONGEST_OPENING: u64 = 16 << 10;

/// Joins each client of `listener` to the server, which still checks its token.
pub async fn serve(listener: std::net::TcpListener, server: SocketAddr) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    loop {
        tokio::spawn(join(listener.accept().await?.0, server));
    }
}

async fn join(mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((requests, mut to_client), (responses, to_server)) = (client.split(), server.split());
    let mut responses = BufReader::with_capacity(CHUNK, responses);
    tokio::select! {
        ended = pass_requests(BufReader::with_capacity(CHUNK, requests), to_server) => ended,
        ended = tokio::io::copy_buf(&mut responses, &mut to_client) => ended.map(drop),
    }
}

async fn pass_requests(mut from: BufReader<ReadHalf<'_>>, mut to: WriteHalf<'_>) -> io::Result<()> {
    let (mut pending, mut opening) = (Vec::new(), (&mut from).take(LONGEST_OPENING));
    while !pending.ends_with(b"\r\n\r\n") {
        if opening.read_until(b'\n', &mut pending).await? == 0 {
            return Ok(());
        }
    }
    loop {
        to.write_all(&pending).await?;
        pending.clear();
        // A client masks each frame, and Burn's sends each message as one.
        extend(&mut pending, 2, &mut from).await?;
        let short = usize::from(pending[1] & 0x7f);
        let digits = [2, 8].get(short.wrapping_sub(126)).copied().unwrap_or(0);
        extend(&mut pending, digits + 4, &mut from).await?;
        let length = if digits == 0 { short } else { big_endian(&pending[2..2 + digits]) };
        let mut frame = Frame { mask: std::array::from_fn(|at| pending[2 + digits + at]), next: 0 };

        let mut received = 0;
        while received < length {
            let count = CHUNK.min(length - received);
            extend(&mut pending, count, &mut from).await?;
            received += count;
            frame.mend(&mut pending, received);
            if received < length {
                // What has not been looked at may be the start of a cast.
                let done = pending.len() - received.saturating_sub(frame.next);
                to.write_all(&pending[..done]).await?;
                pending.drain(..done);
            }
        }
    }
}

async fn extend(bytes: &mut Vec<u8>, count: usize, from: &mut BufReader<ReadHalf<'_>>) -> io::Result<usize> {
    let start = bytes.len();
    bytes.resize(start + count, 0);
    from.read_exact(&mut bytes[start..]).await
}

struct Frame {
    mask: [u8; 4],
    /// Where in the frame the next value starts. Going from value to value steps over the data of tensors.
    next: usize,
}

impl Frame {
    /// `bytes` end with the frame's bytes up to `end`.
    fn mend(&mut self, bytes: &mut [u8], end: usize) {
        while end.saturating_sub(self.next) >= FATAL.len() {
            let start = bytes.len() - (end - self.next);
            let ahead = &mut bytes[start..start + FATAL.len()];
            let plain = |at: usize| ahead[at] ^ self.mask[(self.next + at) % 4];
            let size = size_of_value(plain);
            if (0..FATAL.len()).all(|at| plain(at) == FATAL[at]) {
                (0..FATAL.len()).for_each(|at| ahead[at] ^= FATAL[at] ^ HARMLESS[at]);
                self.next += FATAL.len();
            } else {
                self.next += size;
            }
        }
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

fn big_endian(digits: &[u8]) -> usize {
    digits.iter().fold(0, |number, &digit| number << 8 | usize::from(digit))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cast_is_mended_wherever_a_chunk_ends() {
        let mask = [1, 2, 3, 4];
        let message = |op: [u8; 15]| -> Vec<u8> {
            let plain = [&[0x93, 0xcd, 0xc6, 0xc6, 0xc4, 15][..], &FATAL, &op, &[0x92, 0, 0]].concat();
            plain.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect()
        };
        for cut in 0..message(FATAL).len() {
            let (mut bytes, mut frame) = (message(FATAL), Frame { mask, next: 0 });
            frame.mend(&mut bytes[..cut], cut);
            let (kept, end) = (frame.next.min(cut), bytes.len());
            frame.mend(&mut bytes[kept..], end);
            assert_eq!(bytes, message(HARMLESS), "cut at {cut}");
        }
    }
}
