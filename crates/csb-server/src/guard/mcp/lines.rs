//! The framing of stdio: one message to a line.

use std::io;

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The longest message that is read at all, from a client or a server.
pub(super) const MAX_LINE_BYTES: usize = 64 << 20;

pub(super) enum Line {
    Whole(Vec<u8>),
    TooLong,
}

/// The next line that is not blank, or `None` at the end.
pub(super) async fn read(input: &mut (impl AsyncBufRead + Unpin)) -> Option<Line> {
    let mut is_too_long = false;
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut *input).take(MAX_LINE_BYTES as u64);
        match limited.read_until(b'\n', &mut line).await.ok()? {
            0 => return None,
            MAX_LINE_BYTES if !line.ends_with(b"\n") => is_too_long = true,
            _ if is_too_long => return Some(Line::TooLong),
            _ if line.trim_ascii().is_empty() => {}
            _ => return Some(Line::Whole(line)),
        }
    }
}

pub(super) async fn write(
    output: &mut (impl AsyncWrite + Unpin),
    mut line: Vec<u8>,
) -> io::Result<()> {
    line.push(b'\n');
    output.write_all(&line).await?;
    output.flush().await
}
