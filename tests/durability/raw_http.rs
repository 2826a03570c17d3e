//! A raw HTTP connection, for clients that stall, disconnect or send headers that a library would normalize.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::support::DaemonProcess;

pub struct RawConnection(TcpStream);

impl RawConnection {
    pub fn open(daemon: &DaemonProcess, first_bytes: &str) -> Self {
        let stream = TcpStream::connect(daemon.address()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut connection = Self(stream);
        connection.write(first_bytes);
        connection
    }

    /// Returns once the daemon has read the headers and waits for the body.
    pub fn begin_post(daemon: &DaemonProcess, body_bytes: usize) -> Self {
        let head = format!(
            "POST /v1/events HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\
             Expect: 100-continue\r\nContent-Length: {body_bytes}\r\n\r\n"
        );
        let mut connection = Self::open(daemon, &head);
        assert!(connection.read_head().starts_with("HTTP/1.1 100"));
        connection
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.write_all(bytes.as_ref()).unwrap();
    }

    /// Reads the next response's status line and headers. Returns an empty string if the daemon closed the connection.
    pub fn read_head(&mut self) -> String {
        let mut head = Vec::new();
        let mut byte = [0];
        while !head.ends_with(b"\r\n\r\n") && self.0.read(&mut byte).unwrap() == 1 {
            head.push(byte[0]);
        }
        String::from_utf8(head).unwrap()
    }

    pub fn read_status(&mut self) -> u16 {
        self.read_head().split(' ').nth(1).expect("a response").parse().unwrap()
    }
}
