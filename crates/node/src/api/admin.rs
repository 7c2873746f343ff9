//! Status, compaction, keyspaces and tokens.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::StatusCode;
use longhaul_backend::{Change, Grant, Keyspace, NodeStatus, Role};
use longhaul_core::{BucketWidth, Consistency, KeyspaceName, Ttl};
use longhaul_formats::Rfc3339;
use longhaul_http::Problem;
use longhaul_tls::{SecretHash, new_secret};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::body::collect;
use super::{Caller, problem};

const MAX_BODY_BYTES: usize = 64 << 10;

pub(super) type Answer = Result<Json<Value>, Problem>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewKeyspace {
    name: KeyspaceName,
    replicas: Option<BTreeMap<String, u32>>,
    bucket: Option<BucketWidth>,
    ttl: Option<Ttl>,
    consistency: Option<Consistency>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyspaceChange {
    replicas: Option<BTreeMap<String, u32>>,
    ttl: Option<Ttl>,
    consistency: Option<Consistency>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewToken {
    name: String,
    role: Role,
    #[serde(default)]
    keyspaces: BTreeSet<KeyspaceName>,
}

pub(super) async fn status(caller: Caller) -> Json<Value> {
    Json(json!({"version": env!("CARGO_PKG_VERSION"), "nodes": nodes(&caller).await}))
}

pub(super) async fn nodes(caller: &Caller) -> Vec<NodeStatus> {
    let mut nodes = caller.node.backend.status().await;
    for node in &mut nodes {
        let visible =
            node.keyspace_problems.drain(..).filter(|(name, _)| caller.grant.allows(Role::Read, Some(name)));
        node.problems.extend(visible.map(|(_, problem)| problem));
    }
    nodes
}

pub(super) async fn compact(caller: Caller) -> Answer {
    caller.require(Role::Admin, None)?;
    caller.node.backend.compact().await.map_err(problem)?;
    Ok(status(caller).await)
}

pub(super) async fn list_keyspaces(caller: Caller) -> Answer {
    let catalog = caller.catalog()?;
    let visible = catalog.keyspaces.values().filter(|keyspace| caller.grant.covers(Some(&keyspace.name)));
    Ok(Json(json!({"keyspaces": visible.collect::<Vec<_>>()})))
}

pub(super) async fn create_keyspace(
    caller: Caller,
    body: Body,
) -> Result<(StatusCode, Json<Value>), Problem> {
    caller.require(Role::Admin, None)?;
    let new: NewKeyspace = parse(body).await?;
    let replicas =
        new.replicas.map_or_else(|| caller.node.backend.default_replicas(), Ok).map_err(problem)?;
    let plain = Keyspace::new(new.name, replicas);
    let keyspace = Keyspace {
        bucket: new.bucket.unwrap_or(plain.bucket),
        ttl: new.ttl.unwrap_or(plain.ttl),
        consistency: new.consistency.unwrap_or(plain.consistency),
        ..plain
    };
    change(&caller, Change::CreateKeyspace(keyspace.clone())).await?;
    Ok((StatusCode::CREATED, Json(json!(keyspace))))
}

pub(super) async fn alter_keyspace(caller: Caller, Path(name): Path<String>, body: Body) -> Answer {
    let name: KeyspaceName = name.parse().map_err(Problem::bad_request)?;
    caller.require(Role::Admin, Some(&name))?;
    let KeyspaceChange { ttl, consistency, replicas } = parse(body).await?;
    if replicas.is_some() {
        // It moves data between nodes that other keyspaces share.
        caller.require(Role::Admin, None)?;
    }
    change(&caller, Change::AlterKeyspace { name: name.clone(), ttl, consistency, replicas }).await?;
    Ok(Json(json!(caller.catalog()?.keyspace(&name).map_err(problem)?)))
}

pub(super) async fn list_tokens(caller: Caller) -> Answer {
    caller.require(Role::Admin, None)?;
    let catalog = caller.catalog()?;
    let by_name: BTreeMap<_, _> =
        catalog.tokens.values().map(|grant| (&grant.name, describe(grant))).collect();
    Ok(Json(json!({"tokens": by_name.into_values().collect::<Vec<_>>()})))
}

pub(super) async fn create_token(caller: Caller, body: Body) -> Result<(StatusCode, Json<Value>), Problem> {
    caller.require(Role::Admin, None)?;
    let NewToken { name, role, keyspaces } = parse(body).await?;
    let (secret, grant) = (new_secret(), Grant { name, role, keyspaces, created: longhaul_daemon::now() });
    let mut answer = describe(&grant);
    change(&caller, Change::CreateToken { hash: SecretHash::of(&secret).0, grant }).await?;
    answer["token"] = secret.into();
    Ok((StatusCode::CREATED, Json(answer)))
}

pub(super) async fn revoke_token(caller: Caller, Path(name): Path<String>) -> Result<StatusCode, Problem> {
    caller.require(Role::Admin, None)?;
    change(&caller, Change::RevokeToken { name }).await.map(|()| StatusCode::NO_CONTENT)
}

fn describe(Grant { name, role, keyspaces, created }: &Grant) -> Value {
    json!({"name": name, "role": role, "keyspaces": keyspaces, "created": Rfc3339(*created)})
}

pub(super) async fn change(caller: &Caller, change: Change) -> Result<(), Problem> {
    caller.node.backend.change(change).await.map_err(problem)
}

pub(super) async fn parse<T: DeserializeOwned>(body: Body) -> Result<T, Problem> {
    serde_json::from_slice(&collect(body, MAX_BODY_BYTES).await?).map_err(Problem::bad_request)
}
