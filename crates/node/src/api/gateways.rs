//! Adding, listing and revoking gateways.

use std::collections::BTreeMap;

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{StatusCode, Uri};
use longhaul_backend::{Change, GatewayChange, GatewayReport, Role, Standing, require_plain_name};
use longhaul_codec::greeting::HEALTH_EVERY_SECONDS;
use longhaul_core::{Keyspaces, MICROS_PER_SECOND, Timestamp, Ttl};
use longhaul_daemon::{now, split_addresses};
use longhaul_formats::Rfc3339;
use longhaul_http::{Params, Problem};
use longhaul_tls::Token;
use serde::Deserialize;
use serde_json::{Value, json};

use super::admin::{Answer, change, parse};
use super::{Caller, problem};

const TOKEN_MICROS: i64 = 7 * 86_400 * MICROS_PER_SECOND;
const MOST_ADDRESSES: usize = 32;
/// Three reports have been missed.
const SILENCE_MICROS: i64 = 3 * HEALTH_EVERY_SECONDS as i64 * MICROS_PER_SECOND;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewGateway {
    name: String,
    keyspace: Option<Keyspaces>,
    #[serde(default)]
    nodes: Vec<String>,
    ttl: Option<Ttl>,
}

pub(super) struct Listed {
    pub(super) name: String,
    keyspace: Keyspaces,
    pub(super) state: &'static str,
    pub(super) report: Option<GatewayReport>,
}

pub(super) async fn add(caller: Caller, body: Body) -> Result<(StatusCode, Json<Value>), Problem> {
    caller.require(Role::Admin, None)?;
    let NewGateway { name, keyspace, mut nodes, ttl } = parse(body).await?;
    let own = caller.node.mqtt_address;
    nodes.extend((nodes.is_empty() && !own.ip().is_unspecified()).then(|| own.to_string()));
    if !(1..=MOST_ADDRESSES).contains(&nodes.len()) {
        return Err(Problem::bad_request(format!(
            "name 1 to {MOST_ADDRESSES} `nodes` that the gateway dials, as host:port"
        )));
    }
    split_addresses("nodes", &nodes).map_err(Problem::bad_request)?;
    require_plain_name("gateway", &name).map_err(problem)?;
    let life = ttl
        .map_or(Some(TOKEN_MICROS), Ttl::micros)
        .ok_or_else(|| Problem::bad_request("a token's `ttl` must have an end"))?;
    let (token, hash) =
        caller.node.gateway_issuer().and_then(|issuer| issuer.token(&name)).map_err(problem)?;
    let expires = now().plus_micros(life);
    change(
        &caller,
        Change::Gateway(name.clone(), GatewayChange::Invite { keyspace, token: hash.0, expires }),
    )
    .await?;
    let token = Token { addresses: nodes, ..token }.text(Token::FOR_GATEWAY);
    Ok((StatusCode::CREATED, Json(json!({"name": name, "token": token, "expires": Rfc3339(expires)}))))
}

pub(super) async fn revoke(
    caller: Caller,
    Path(name): Path<String>,
    uri: Uri,
) -> Result<StatusCode, Problem> {
    caller.require(Role::Admin, None)?;
    let mut params = Params::of(&uri);
    let even_if_unknown = params.optional("unknown")?.unwrap_or(false);
    params.finish()?;
    change(&caller, Change::Gateway(name, GatewayChange::Revoke { even_if_unknown }))
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

pub(super) async fn list(caller: Caller) -> Answer {
    let describe = |Listed { name, keyspace, state, report }| {
        let mut described =
            report.map_or(json!({}), |GatewayReport { node, heard, certificate_ends, health, .. }| {
                let mut described = json!(health);
                described["node"] = node.into();
                described["heard"] = json!(Rfc3339(heard));
                described["silent_seconds"] = json!((state == "silent").then(|| seconds_since(heard)));
                described["certificate_ends"] = json!(Rfc3339(certificate_ends));
                described
            });
        (described["name"], described["keyspace"], described["state"]) =
            (name.into(), json!(keyspace), state.into());
        described
    };
    Ok(Json(json!({"gateways": Value::from_iter(listed(&caller).await?.into_iter().map(describe))})))
}

/// Those of the keyspaces that the caller may read.
pub(super) async fn listed(caller: &Caller) -> Result<Vec<Listed>, Problem> {
    let mut reports = caller.node.backend.gateway_reports().await.map_err(problem)?;
    reports.sort_by_key(GatewayReport::rank);
    let mut newest = BTreeMap::new();
    newest.extend(reports.into_iter().map(|report| (report.name.clone(), report)));
    let catalog = caller.catalog()?;
    let visible = catalog.gateways.0.iter().filter(|(_, gateway)| {
        gateway.keyspace.iter().all(|keyspace| caller.grant.allows(Role::Read, Some(keyspace)))
    });
    let is_heard =
        |report: &GatewayReport| report.is_connected && now() < report.heard.plus_micros(SILENCE_MICROS);
    let list = visible.map(|(name, gateway)| {
        let report = newest.remove(name);
        let (state, report) = match gateway.standing {
            Standing::Invited { .. } => ("invited", None),
            Standing::Revoked => ("revoked", None),
            _ => (if report.as_ref().is_some_and(is_heard) { "connected" } else { "silent" }, report),
        };
        Listed { name: name.clone(), keyspace: gateway.keyspace.clone(), state, report }
    });
    Ok(list.collect())
}

pub(super) fn seconds_since(time: Timestamp) -> i64 {
    (now().micros() - time.micros()).max(0) / MICROS_PER_SECOND
}
