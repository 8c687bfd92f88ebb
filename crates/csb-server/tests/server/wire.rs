//! One HTTP/1.1 connection, for tests that choose when each byte is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub(crate) struct Wire(BufReader<TcpStream>);

impl Wire {
    pub(crate) fn to(url: &str) -> Self {
        let stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
        let patience = Duration::from_secs(30);
        stream.set_read_timeout(Some(patience)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Sends the start of a POST. Each of `headers` ends its own line.
    pub(crate) fn post(&mut self, path: &str, headers: &str) {
        self.send(&format!(
            "POST {path} HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n"
        ));
    }

    #[track_caller]
    pub(crate) fn send(&mut self, text: &str) {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
    }

    /// Sends what the server takes of `text` before it closes.
    pub(crate) fn offer(&mut self, text: &str) {
        _ = self.0.get_mut().write_all(text.as_bytes());
    }

    /// The next answer's status and body.
    #[track_caller]
    pub(crate) fn answer(&mut self) -> (u16, String) {
        let lines = self.0.by_ref().lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        assert!(!head.is_empty(), "the server closed the connection");
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.unwrap_or("0").parse().unwrap()];
        self.0.read_exact(&mut body).unwrap();
        let status = head[0].split(' ').nth(1).unwrap().parse().unwrap();
        (status, String::from_utf8(body).unwrap())
    }

    /// The statuses of two calls, each of which sends its body only after its answer.
    #[track_caller]
    pub(crate) fn post_late_twice(&mut self, path: &str, headers: &str) -> [u16; 2] {
        [(); 2].map(|()| {
            self.post(path, &format!("{headers}content-length: 2\r\n"));
            let (status, _) = self.answer();
            self.send("{}");
            status
        })
    }
}
