//! The ring's members and layout.

use axum::Json;
use axum::body::Body;
use axum::http::Uri;
use longhaul_backend::Role;
use longhaul_formats::Rfc3339;
use longhaul_http::{Params, Problem};
use longhaul_ring::{Ring, Verified};
use serde::Deserialize;
use serde_json::{Map, json};

use super::admin::{Answer, parse};
use super::{Caller, problem};
use crate::member::Member;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewInvitation {
    name: String,
    dc: Option<String>,
    replaces: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Loss {
    lost: Vec<String>,
}

pub(super) async fn describe(caller: Caller) -> Answer {
    let ring = ring(&caller)?;
    let charter = ring.charter().map_err(problem)?;
    let (leader, voters) = ring.leader_and_voters(&charter);
    let mut members = Vec::from_iter(&charter.members);
    members.sort_by_key(|(_, member)| member.seat.order());
    let keyspaces = charter.catalog.keyspaces.keys();
    let shares = Vec::from_iter(keyspaces.map(|name| (name, charter.reading().placement(name).ownership())));
    let nodes = members.into_iter().map(|(&node, member)| {
        let ownership = shares.iter().map(|(name, shares)| (name.to_string(), shares.get(&node).map_or(0.0, |share| *share).into()));
        let (seat, raft) = (&member.seat, if leader == Some(node) { "leader" } else if voters.contains(&node) { "voter" } else { "learner" });
        json!({
            "name": seat.name, "dc": seat.dc, "rack": seat.rack, "capacity": seat.capacity, "address": seat.address,
            "state": charter.standing(node), "raft": raft, "ownership": Map::from_iter(ownership),
        })
    });
    let open =
        charter.invitations.iter().filter(|(_, invitation)| invitation.expires > longhaul_daemon::now());
    let invitations = open.map(|(name, invitation)| {
        json!({"name": name, "dc": invitation.dc, "replaces": invitation.replaces.map(|node| charter.name_of(node)), "expires": Rfc3339(invitation.expires)})
    });
    let layout = charter
        .next
        .as_ref()
        .map_or("settled", |next| if next.has_switched { "switched" } else { "fetching" });
    Ok(Json(json!({
        "epoch": charter.version.epoch.number, "version": charter.version.index, "layout": layout,
        "nodes": Vec::from_iter(nodes), "invitations": Vec::from_iter(invitations),
    })))
}

pub(super) async fn invite(caller: Caller, body: Body) -> Answer {
    let registrar = member(&caller)?.registrar.as_ref();
    let registrar = registrar.ok_or_else(|| {
        Problem::bad_request("this node cannot admit others: its config has no `ring.issuer`")
    })?;
    let NewInvitation { name, dc, replaces } = parse(body).await?;
    let (token, expires) =
        registrar.invite(&name, dc.as_deref(), replaces.as_deref()).await.map_err(problem)?;
    Ok(Json(json!({"name": name, "token": token, "expires": Rfc3339(expires)})))
}

pub(super) async fn decommission(caller: Caller, body: Body) -> Answer {
    ring(&caller)?.decommission(&parse::<Named>(body).await?.name).await.map_err(problem)?;
    describe(caller).await
}

pub(super) async fn remove(caller: Caller, body: Body) -> Answer {
    ring(&caller)?.remove(&parse::<Named>(body).await?.name).await.map_err(problem)?;
    describe(caller).await
}

pub(super) async fn replace(caller: Caller, body: Body) -> Answer {
    let (ring, Named { name }) = (ring(&caller)?, parse(body).await?);
    ring.invite(&name, None, Some(&name), None).await.map_err(problem)?;
    describe(caller).await
}

pub(super) async fn recover(caller: Caller, body: Body) -> Answer {
    let (ring, Loss { lost }) = (ring(&caller)?, parse(body).await?);
    if lost.is_empty() {
        return Err(Problem::bad_request("`lost` names no node or datacenter"));
    }
    let emptied = ring.recover(&lost).await.map_err(problem)?;
    let Json(mut answer) = describe(caller).await?;
    answer["emptied_keyspaces"] = json!(emptied);
    Ok(Json(answer))
}

pub(super) async fn repair(caller: Caller) -> Answer {
    let nodes = ring(&caller)?.repair().await.map_err(problem)?;
    Ok(Json(
        json!({"nodes": Vec::from_iter(nodes.into_iter().map(|(name, fetched)| json!({"name": name, "fetched": fetched})))}),
    ))
}

pub(super) async fn verify(caller: Caller, uri: Uri) -> Answer {
    caller.require(Role::Admin, None)?;
    let mut params = Params::of(&uri);
    let gives_up = params.optional("give_up")?.unwrap_or(false);
    params.finish()?;
    let nodes =
        ring(&caller)?.verify(gives_up).await.map_err(problem)?.into_iter().map(
            |(name, result)| match result {
                Ok(Verified { segments, bytes, damage }) => {
                    json!({"name": name, "segments": segments, "bytes": bytes, "damage": damage})
                }
                Err(error) => json!({"name": name, "error": error.to_string()}),
            },
        );
    Ok(Json(json!({"nodes": Vec::from_iter(nodes)})))
}

fn member(caller: &Caller) -> Result<&Member, Problem> {
    caller.require(Role::Admin, None)?;
    caller.node.member.as_ref().ok_or_else(|| {
        Problem::bad_request("this node stores in Cassandra, which has a ring and tools of its own")
    })
}

fn ring(caller: &Caller) -> Result<&Ring, Problem> {
    member(caller).map(|member| &member.ring)
}
