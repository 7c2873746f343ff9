//! Servers that are not the device's gateway get nothing from it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use ::ring::{aead, agreement, digest, hmac};
use longhaul::DeviceFiles;
use longhaul_sensor::host::{OsRng, Tcp};
use longhaul_sensor::{LinkError, Plain, Tls};

use super::firmware::{Board, counted};
use super::*;

const CERTIFICATE: u8 = 11;
const CERTIFICATE_VERIFY: u8 = 15;

fn send_one(files: &DeviceFiles, address: &str, name: &str) -> Result<(), LinkError> {
    Board::new().boot(&counted(0..1), Tls::new(Tcp(address.into()), OsRng, files.credentials(name)).unwrap())
}

/// Serves one connection on loopback.
fn serve<T: Send + 'static>(
    server: impl FnOnce(TcpStream) -> T + Send + 'static,
) -> (String, thread::JoinHandle<T>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (listener.local_addr().unwrap().to_string(), thread::spawn(move || server(listener.accept().unwrap().0)))
}

#[test]
fn a_gateway_with_the_wrong_certificate_or_no_tls_gets_no_data() {
    let (cluster, stranger) = (cluster(), cluster());
    let (files, entry) = (DeviceFiles::read(&cluster.path("")).unwrap(), &cluster.file.gateways[0]);
    let read = |name| std::fs::read_to_string(cluster.path(name)).unwrap();
    std::fs::write(cluster.path("chain.pem"), read("gateway-1/mqtts.pem") + &read("gateway-ca.pem")).unwrap();
    let wrong = [
        (stranger.path("gateway-1/mqtts.pem"), stranger.path("gateway-1/mqtts.key"), "gateway-1"),
        (cluster.path("gateway-2/mqtts.pem"), cluster.path("gateway-2/mqtts.key"), "gateway-1"),
        (cluster.path("device.pem"), cluster.path("device.key"), "device"),
        (cluster.path("chain.pem"), cluster.path("gateway-1/mqtts.key"), "gateway-1"),
    ];
    for (cert, key, name) in wrong {
        let _gateway = cluster.start_gateway(&[
            "trust_clock=true",
            &format!("mqtts.cert={cert:?}"),
            &format!("mqtts.key={key:?}"),
        ]);
        assert_eq!(send_one(&files, &entry.mqtts, name), Err(LinkError::Untrusted), "{cert:?}");
    }
    let _gateway = cluster.start_gateway(&["trust_clock=true"]);
    assert_eq!(send_one(&files, &entry.mqtt, "gateway-1"), Err(LinkError::Handshake));
    assert_eq!(cluster.gateway.ledger()["accepted"], 0);
    assert_eq!(send_one(&files, &entry.mqtts, "gateway-1"), Ok(()));
    assert_eq!(cluster.gateway.ledger()["accepted"], 1);
}

#[test]
fn a_server_that_leaves_out_its_certificate_or_its_signature_gets_no_data() {
    let cluster = cluster();
    let files = DeviceFiles::read(&cluster.path("")).unwrap();
    let public = longhaul_tls::first_der(&cluster.path("gateway-1/mqtts.pem")).unwrap();
    let certificate =
        message(CERTIFICATE, &[vec![0], sized(3, &[sized(3, &public), vec![0, 0]].concat())].concat());
    let signature =
        message(CERTIFICATE_VERIFY, &[vec![4, 3], sized(2, &[0x30, 6, 2, 1, 1, 2, 1, 1])].concat());
    let empty = message(CERTIFICATE, &[0, 0, 0, 0]);
    // With no proof at all, the handshake itself succeeds, and ends with the client's Finished.
    let cases = [
        (vec![], 1),
        (certificate.clone(), 1),
        (signature.clone(), 0),
        (empty, 0),
        ([certificate, signature].concat(), 0),
    ];
    for (proof, finishes) in cases {
        let (address, server) = serve(move |stream| handshake_with(stream, &proof));
        assert_eq!(send_one(&files, &address, "gateway-1"), Err(LinkError::Untrusted));
        const FINISHED_BYTES: usize = 5 + 4 + 32 + 1 + 16;
        let heard = server.join().unwrap();
        assert!(heard.len() <= FINISHED_BYTES && heard.len() / FINISHED_BYTES == finishes, "{heard:?}");
    }
}

#[test]
fn a_broker_that_acknowledges_anything_gets_no_frame() {
    let (address, broker) = serve(|mut stream| {
        let (mut heard, mut packet) = (Vec::new(), [0; 2048]);
        for answer in [&[0x20, 3, 0, 0, 0][..], &[0x40, 2, 0, 1]] {
            let len = stream.read(&mut packet).unwrap();
            heard.extend(&packet[..len]);
            stream.write_all(answer).unwrap();
        }
        stream.read_to_end(&mut heard).unwrap();
        String::from_utf8_lossy(&heard).into_owned()
    });
    assert_eq!(Board::new().boot(&counted(0..1), Plain(Tcp(address))), Err(LinkError::Protocol));
    assert!(!broker.join().unwrap().contains("frames"));
}

/// A server's half of TLS 1.3 (RFC 8446), with `proof` in place of its certificate and signature. Returns
/// all that the client sends after its hello.
fn handshake_with(mut stream: TcpStream, proof: &[u8]) -> Vec<u8> {
    let mut header = [0; 5];
    stream.read_exact(&mut header).unwrap();
    let mut hello = vec![0; u16::from_be_bytes([header[3], header[4]]).into()];
    stream.read_exact(&mut hello).unwrap();
    const P256_SHARE: [u8; 4] = [0, 0x17, 0, 65];
    let theirs = &hello.windows(4 + 65).rfind(|share| share.starts_with(&P256_SHARE)).unwrap()[4..];
    let own =
        agreement::EphemeralPrivateKey::generate(&agreement::ECDH_P256, &::ring::rand::SystemRandom::new())
            .unwrap();
    let extensions =
        [&[0, 43, 0, 2, 3, 4, 0, 51, 0, 69][..], &P256_SHARE, own.compute_public_key().unwrap().as_ref()]
            .concat();
    let answer = message(2, &[&[3, 3][..], &[7; 32], &[0, 0x13, 1, 0], &sized(2, &extensions)].concat());
    let theirs = agreement::UnparsedPublicKey::new(&agreement::ECDH_P256, theirs);
    let shared = agreement::agree_ephemeral(own, &theirs, <[u8]>::to_vec).unwrap();

    let hash = |parts: &[&[u8]]| digest::digest(&digest::SHA256, &parts.concat()).as_ref().to_vec();
    let mac =
        |key: &[u8], data: &[u8]| hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), data).as_ref().to_vec();
    let expand = |secret: &[u8], label: &str, context: &[u8], len: u8| {
        let info = [vec![0, len], sized(1, format!("tls13 {label}").as_bytes()), sized(1, context), vec![1]];
        mac(secret, &info.concat())[..len.into()].to_vec()
    };
    let handshake = mac(&expand(&mac(&[0; 32], &[0; 32]), "derived", &hash(&[]), 32), &shared);
    let traffic = expand(&handshake, "s hs traffic", &hash(&[&hello, &answer]), 32);
    let flight = [&message(8, &[0, 0]), proof].concat();
    let finished =
        message(20, &mac(&expand(&traffic, "finished", &[], 32), &hash(&[&hello, &answer, &flight])));
    let mut sealed = [flight, finished, vec![22]].concat();
    let header = [&[23, 3, 3][..], &(sealed.len() as u16 + 16).to_be_bytes()].concat();
    let key = aead::LessSafeKey::new(
        aead::UnboundKey::new(&aead::AES_128_GCM, &expand(&traffic, "key", &[], 16)).unwrap(),
    );
    let nonce = aead::Nonce::try_assume_unique_for_key(&expand(&traffic, "iv", &[], 12)).unwrap();
    key.seal_in_place_append_tag(nonce, aead::Aad::from(&header), &mut sealed).unwrap();
    stream.write_all(&[vec![22, 3, 3], sized(2, &answer), header, sealed].concat()).unwrap();

    let mut heard = Vec::new();
    let _ = stream.read_to_end(&mut heard);
    heard
}

fn message(kind: u8, body: &[u8]) -> Vec<u8> {
    [vec![kind], sized(3, body)].concat()
}

/// Led by its length, in `width` bytes.
fn sized(width: usize, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes()[4 - width..], body].concat()
}
