//! Stands between Burn's client and Burn's server, and has each request mended as it passes.

use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};

use super::mend::{Message, big_endian};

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
        let mut message = Message { mask: std::array::from_fn(|at| pending[2 + digits + at]), length, next: 0 };

        let mut received = 0;
        while received < length {
            let count = CHUNK.min(length - received);
            extend(&mut pending, count, &mut from).await?;
            received += count;
            message.mend(&mut pending, received);
            if received < length {
                // What has not been looked at may be the start of an op to mend.
                let done = pending.len() - received.saturating_sub(message.next);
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
