//! The opening of a connection: its CONNECT, and the answer.

use std::sync::Arc;
use std::time::Duration;

use longhaul_daemon::Peer;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::incoming::Connect;
use crate::protocol::{Protocol, Refusal};
use crate::wire::Wire;
use crate::{Hello, Limits, MAX_CLIENT_ID_BYTES, Service, Welcome, topic};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

pub(crate) struct Greeted<S> {
    pub(crate) protocol: Protocol,
    pub(crate) session: S,
    /// For the log.
    pub(crate) shown_id: String,
    /// How long the client may stay silent.
    pub(crate) patience: Option<Duration>,
}

/// Reads the CONNECT and answers it.
pub(crate) async fn greet<S: Service>(
    wire: &mut Wire,
    peer: &Peer,
    service: Arc<S>,
    limits: Limits,
    close: &CancellationToken,
) -> Option<Greeted<S::Session>> {
    let mut protocol = Protocol::oldest();
    let refuse = |protocol: &mut Protocol, wire: &mut Wire, refusal: Option<Refusal>, reason: &str| {
        tracing::warn!("refused {}: {reason}", peer.address);
        refusal.inspect(|&refusal| protocol.connack(Err((refusal, reason)), None, limits, &mut wire.output));
    };
    let connect = timeout(CONNECT_TIMEOUT, wire.read_connect(&mut protocol, limits)).await.ok()?;
    let connect = connect.inspect_err(|bye| refuse(&mut protocol, wire, bye.refusal, &bye.reason)).ok()??;
    let assigned_id = connect.client_id.is_empty().then(|| format!("longhaul-{:032x}", fastrand::u128(..)));
    let client_id = assigned_id.as_ref().unwrap_or(&connect.client_id);
    let Connect { clean_start, session_expiry_seconds, keep_alive_seconds, receive_max, .. } = connect;
    let (username, password) = (connect.username.as_deref(), connect.password.as_deref());
    let has_reason_codes = protocol.has_reason_codes();
    let hello = Hello {
        peer,
        client_id,
        is_id_assigned: assigned_id.is_some(),
        username,
        password,
        has_reason_codes,
        clean_start,
        session_expiry_seconds,
        will: connect.will.as_ref(),
        receive_max,
        close,
    };
    let welcome = if client_id.len() > MAX_CLIENT_ID_BYTES || client_id.contains('\0') {
        Err((
            Refusal::ClientId,
            format!("the client id is longer than {MAX_CLIENT_ID_BYTES} bytes, or holds a NUL"),
        ))
    } else if connect.has_auth_method {
        Err((
            Refusal::AuthMethod,
            "log in with a password or a certificate, and no authentication method".into(),
        ))
    } else if hello.will.is_some_and(|will| !topic::is_name(&will.publish.topic)) {
        Err((Refusal::WillTopic, "the will's topic is empty, or holds a wildcard or a NUL".into()))
    } else {
        let welcome = timeout(CONNECT_TIMEOUT, service.connect(&hello)).await.ok()?;
        welcome.map_err(|reason| (Refusal::NotAuthorized, reason))
    };
    let Welcome { session, session_present } =
        welcome.inspect_err(|(refusal, reason)| refuse(&mut protocol, wire, Some(*refusal), reason)).ok()?;
    protocol.connack(Ok(session_present), assigned_id.as_deref(), limits, &mut wire.output);
    let patience =
        (keep_alive_seconds > 0).then(|| Duration::from_millis(u64::from(keep_alive_seconds) * 1500));
    // Some devices give a secret token as both.
    let is_secret = username == Some(client_id) && password.is_none_or(<[u8]>::is_empty);
    let shown_id = if is_secret { "a client".into() } else { client_id.clone() };
    Some(Greeted { protocol, session, shown_id, patience })
}
