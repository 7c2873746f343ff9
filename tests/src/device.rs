//! A blocking MQTT client that spells its packets out, so that it shares no code with the server and
//! can break the rules.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, ClientConnection, StreamOwned};

use crate::PATIENCE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V311 = 4,
    V5 = 5,
}

trait Duplex: Read + Write + Send {}
impl<T: Read + Write + Send> Duplex for T {}

pub struct Device {
    stream: BufReader<Box<dyn Duplex>>,
    pub socket: TcpStream,
    version: Version,
    last_id: u16,
    pub session_present: bool,
}

impl Device {
    pub fn connect(address: &str, version: Version, client_id: &str, clean: bool) -> Self {
        Self::try_connect(address, None, version, client_id, clean).unwrap()
    }

    pub fn try_connect(
        address: &str,
        tls: Option<Arc<ClientConfig>>,
        version: Version,
        client_id: &str,
        clean: bool,
    ) -> io::Result<Self> {
        Self::log_in(address, tls, version, (client_id, clean), None)
    }

    /// `login` is a user name and a password.
    pub fn log_in(
        address: &str,
        tls: Option<Arc<ClientConfig>>,
        version: Version,
        (client_id, clean): (&str, bool),
        login: Option<(&str, &str)>,
    ) -> io::Result<Self> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let stream: Box<dyn Duplex> = match tls {
            Some(tls) => Box::new(StreamOwned::new(
                ClientConnection::new(tls, socket.peer_addr()?.ip().into()).unwrap(),
                socket.try_clone()?,
            )),
            None => Box::new(socket.try_clone()?),
        };
        let mut device =
            Self { stream: BufReader::new(stream), socket, version, last_id: 0, session_present: false };
        device.send(&connect_packet(version, (client_id, clean), login))?;
        match device.receive()? {
            (0x20, body) if body[1] == 0 => Ok(Self { session_present: body[0] == 1, ..device }),
            (_, body) => Err(io::Error::other(format!("refused: {}", String::from_utf8_lossy(&body)))),
        }
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes).and_then(|()| self.stream.get_mut().flush())
    }

    /// The next packet's first byte and body.
    pub fn receive(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let mut byte = || {
            self.stream.by_ref().bytes().next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
        };
        let (kind, mut len) = (byte()?, 0);
        for shift in [0, 7, 14, 21] {
            let digit = byte()?;
            len |= usize::from(digit & 0x7f) << shift;
            if digit < 0x80 {
                break;
            }
        }
        let mut body = vec![0; len];
        self.stream.read_exact(&mut body).map(|()| (kind, body))
    }

    /// Waits until the server closes the connection, with no ack before that.
    pub fn expect_close(&mut self) {
        loop {
            match self.receive() {
                Ok((kind, _)) => assert_eq!(kind, 0xe0, "only a DISCONNECT may come"),
                Err(error) => return assert_ne!(error.kind(), io::ErrorKind::WouldBlock),
            }
        }
    }

    /// Whether nothing comes for a while. A fault may slip past this, but it cannot fail without one.
    pub fn stays_silent(&mut self) -> bool {
        self.socket.set_read_timeout(Some(Duration::from_millis(500))).unwrap();
        let is_silent = self.receive().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        self.socket.set_read_timeout(Some(PATIENCE)).unwrap();
        is_silent
    }

    /// Sends a PUBLISH, and returns its packet id.
    pub fn start_publish(
        &mut self,
        qos: u8,
        topic: &str,
        payload: impl AsRef<[u8]>,
        properties: &[(&str, &str)],
    ) -> io::Result<u16> {
        self.last_id = self.last_id % u16::MAX + 1;
        self.send(&publish_packet(self.version, qos, self.last_id, topic, payload.as_ref(), properties))
            .map(|()| self.last_id)
    }

    /// Awaits an ack of this kind for this packet, and returns its reason code.
    pub fn expect_ack(&mut self, kind: u8, id: u16) -> io::Result<u8> {
        let (found, body) = self.receive()?;
        assert_eq!((found, &body[..2]), (kind, &id.to_be_bytes()[..]), "{}", String::from_utf8_lossy(&body));
        Ok(body.get(2).copied().unwrap_or(0))
    }

    /// Publishes at QoS 1, and returns the PUBACK's reason code.
    pub fn publish(&mut self, topic: &str, payload: impl AsRef<[u8]>, properties: &[(&str, &str)]) -> u8 {
        self.start_publish(1, topic, payload, properties).and_then(|id| self.expect_ack(0x40, id)).unwrap()
    }

    /// PUBREL, and its PUBCOMP.
    pub fn release(&mut self, id: u16) {
        self.send(&packet(0x62, &[&id.to_be_bytes()])).and_then(|()| self.expect_ack(0x70, id)).unwrap();
    }

    /// Publishes at QoS 1 with `window` in flight until the messages or the connection end, and returns
    /// how many were acknowledged.
    pub fn publish_all(
        &mut self,
        messages: impl IntoIterator<Item = (String, String)>,
        window: usize,
    ) -> usize {
        let (mut messages, mut in_flight, mut acknowledged) =
            (messages.into_iter(), std::collections::VecDeque::new(), 0);
        loop {
            for (topic, payload) in messages.by_ref().take(window - in_flight.len()) {
                let Ok(id) = self.start_publish(1, &topic, payload, &[]) else { return acknowledged };
                in_flight.push_back(id);
            }
            let Some(Ok(code)) = in_flight.pop_front().map(|id| self.expect_ack(0x40, id)) else {
                return acknowledged;
            };
            assert_eq!(code, 0);
            acknowledged += 1;
        }
    }

    /// Returns the SUBACK's code.
    pub fn subscribe(&mut self, filter: &str, qos: u8) -> u8 {
        let properties = &[0][..usize::from(self.version == Version::V5)];
        self.send(&packet(0x82, &[&[0, 1], properties, &string(filter), &[qos]])).unwrap();
        let (kind, body) = self.receive().unwrap();
        assert_eq!(kind, 0x90);
        *body.last().unwrap()
    }

    /// Publishes at QoS 1 with the retain flag, and returns the PUBACK's reason code.
    pub fn retain(&mut self, topic: &str, payload: impl AsRef<[u8]>) -> u8 {
        let mut packet = publish_packet(self.version, 1, 1, topic, payload.as_ref(), &[]);
        packet[0] |= 1;
        self.send(&packet).and_then(|()| self.expect_ack(0x40, 1)).unwrap()
    }

    /// The next message, as `TOPIC PAYLOAD`. It is acknowledged, and must be at QoS 0 or 1 with no properties.
    pub fn delivery(&mut self) -> String {
        let (kind, body) = self.receive().unwrap();
        assert_eq!(kind & 0xf4, 0x30, "{}", String::from_utf8_lossy(&body));
        let (topic, rest) = body[2..].split_at(u16::from_be_bytes([body[0], body[1]]).into());
        let (id, rest) = rest.split_at(usize::from(kind & 2));
        if !id.is_empty() {
            self.send(&packet(0x40, &[id])).unwrap();
        }
        String::from_utf8_lossy(&[topic, b" ", &rest[usize::from(self.version == Version::V5)..]].concat())
            .into()
    }

    /// An MQTT 3.1.1 connection that has a retained will.
    pub fn with_will(address: &str, topic: &str, payload: &str) -> TcpStream {
        let mut socket = TcpStream::connect(address).unwrap();
        let connect =
            packet(0x10, &[&string("MQTT"), &[4, 0x26, 0, 0], &string(""), &string(topic), &string(payload)]);
        socket.write_all(&connect).and_then(|()| socket.read_exact(&mut [0; 4])).unwrap();
        socket
    }
}

pub fn connect_packet(
    version: Version,
    (client_id, clean): (&str, bool),
    login: Option<(&str, &str)>,
) -> Vec<u8> {
    let properties: &[u8] = match (version, clean) {
        (Version::V311, _) => &[],
        (Version::V5, true) => &[0],
        // A session expiry of an hour.
        (Version::V5, false) => &[5, 0x11, 0, 0, 0x0e, 0x10],
    };
    let flags = u8::from(clean) << 1 | if login.is_some() { 0xc0 } else { 0 };
    let login = login.map_or_else(Vec::new, |(name, password)| [string(name), string(password)].concat());
    packet(0x10, &[&string("MQTT"), &[version as u8, flags, 0, 0], properties, &string(client_id), &login])
}

pub fn publish_packet(
    version: Version,
    qos: u8,
    id: u16,
    topic: &str,
    payload: &[u8],
    properties: &[(&str, &str)],
) -> Vec<u8> {
    let properties: Vec<u8> = properties
        .iter()
        .flat_map(|(name, value)| [vec![0x26], string(name), string(value)].concat())
        .collect();
    let properties = if version == Version::V5 {
        [varint(properties.len() as u64), properties].concat()
    } else {
        Vec::new()
    };
    packet(
        0x30 | qos << 1,
        &[&string(topic), &id.to_be_bytes()[..if qos > 0 { 2 } else { 0 }], &properties, payload],
    )
}

fn packet(first_byte: u8, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [vec![first_byte], varint(body.len() as u64), body].concat()
}

pub(crate) fn varint(value: u64) -> Vec<u8> {
    if value < 0x80 { vec![value as u8] } else { [vec![value as u8 | 0x80], varint(value >> 7)].concat() }
}

fn string(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}
