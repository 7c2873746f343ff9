//! An operator who changes the layout while all that goes on.

use std::collections::BTreeMap;

use longhaul_backend::{Backend, Change, Error};
use longhaul_core::Consistency::{All, Any, EachQuorum, LocalOne, LocalQuorum, One, Quorum};
use longhaul_core::{KeyspaceName, Timestamp};
use longhaul_log::FakeDisk;
use longhaul_ring::{Charter, Ring, State};

use crate::clients::Clients;
use crate::history::Call;
use crate::world::{World, pass};

const MOST_MACHINES: usize = 9;
/// Longer than the faults last.
const PATIENCE_SECONDS: u64 = 400;

pub(crate) struct Operator {
    pub(crate) clients: Clients,
    /// Whether machines are lost for good. Then each datacenter keeps three replicas, so that a quorum outlives one.
    pub(crate) has_losses: bool,
    pub(crate) may_add_datacenter: bool,
}

impl Operator {
    pub(crate) async fn run(self, calm: Timestamp) -> Result<(), String> {
        let world = &self.clients.world;
        while world.now() < calm {
            pass(fastrand::u64(1000..9000)).await;
            let (Some(node), Some(charter)) = (fastrand::choice(world.members()), world.newest_charter())
            else {
                continue;
            };
            let (_, seat) = fastrand::choice(Vec::from_iter(charter.seats())).expect("a member");
            let result = match fastrand::u8(..6) {
                0 | 1 => self.join(&node.ring, &seat.dc).await,
                // A node that is left alone has nobody to tell it that its clock is wrong.
                2 if charter.members.values().filter(|member| member.state == State::Active).count() > 2 => {
                    node.ring.decommission(&seat.name).await
                }
                _ if !self.has_losses => alter(&node.ring, &charter).await,
                _ => Ok(self.lose(&charter, &seat.name, &seat.dc).await?),
            };
            world.log(format!("the operator, at {} about {}: {result:?}", node.seat.name, seat.name));
        }
        Ok(())
    }

    async fn join(&self, ring: &Ring, dc: &str) -> Result<(), Error> {
        let (world, dc) =
            (&self.clients.world, if self.may_add_datacenter && fastrand::u8(..3) == 0 { "ap" } else { dc });
        let number = world.state().machines.len() + 1;
        if number <= MOST_MACHINES {
            ring.invite(&format!("{dc}-{number}"), Some(dc), None, None).await?;
            world.add_joiner(&format!("{dc}-{number}"), dc).await;
        }
        Ok(())
    }

    /// Wipes a node or destroys a datacenter, and sees the cluster through it.
    async fn lose(&self, charter: &Charter, name: &str, dc: &str) -> Result<(), String> {
        let world = &self.clients.world;
        let is_joining = world
            .running()
            .iter()
            .any(|node| node.ring.charter().is_err() && charter.invitations.contains_key(&node.seat.name));
        if !is_settled(charter)
            || is_joining
            || !charter.invitations.is_empty()
            || world.members().len() < charter.members.len()
        {
            return Ok(());
        }
        let is_whole_dc = charter.seats().any(|(_, seat)| seat.dc != dc) && fastrand::u8(..3) > 0;
        let is_lost = |index: &usize| {
            let seat = &world.state().machines[*index].settings.seat;
            seat.name == name || (is_whole_dc && seat.dc == dc)
        };
        let count = world.state().machines.len();
        let removes = charter.seats().filter(|(_, seat)| seat.dc == dc).count() > 3 && fastrand::bool();
        for index in (0..count).filter(is_lost) {
            world.power_off(index);
            let machine = &mut world.state().machines[index];
            (machine.disk, machine.is_retired) = (FakeDisk::default(), is_whole_dc || removes);
            machine.settings.seeds = charter.seats().map(|(_, seat)| seat.address.clone()).collect();
        }
        world.log(format!("{name} is lost, and its datacenter too: {is_whole_dc}"));
        let lost = charter.named(name).expect("a member");
        let outlives = |call: &Call| match call.level {
            All | EachQuorum | Quorum => true,
            LocalQuorum if is_whole_dc => call.dc.as_ref().is_some_and(|written| written != dc),
            Any | One | LocalOne => false,
            _ => !is_whole_dc,
        };
        self.clients.history().calls.iter_mut().for_each(|call| call.is_void |= !outlives(call));
        let mended = world.wait_until(PATIENCE_SECONDS, async || {
            for index in (0..count).filter(is_lost) {
                world.power_on(index).await;
            }
            let Some((node, charter)) = fastrand::choice(world.members()).zip(world.newest_charter()) else {
                return false;
            };
            if charter.seat(lost).is_some() && !charter.invitations.contains_key(name) {
                let result = match (is_whole_dc, removes) {
                    (true, _) => node.ring.recover(&[dc.into()]).await.map(drop),
                    (_, true) => node.ring.remove(name).await,
                    _ => node.ring.invite(name, None, Some(name), None).await.map(drop),
                };
                world.log(format!("the operator mends the loss at {}: {result:?}", node.seat.name));
            }
            !charter.members.contains_key(&lost) && is_settled(&charter)
        });
        if mended.await {
            Ok(())
        } else {
            Err(format!("the loss of {name} is never mended: {}", describe(world).await))
        }
    }
}

async fn alter(ring: &Ring, charter: &Charter) -> Result<(), Error> {
    let mut nodes = BTreeMap::<String, u32>::new();
    charter.seats().for_each(|(_, seat)| *nodes.entry(seat.dc.clone()).or_default() += 1);
    let replicas = nodes
        .into_iter()
        .map(|(dc, nodes)| (dc, fastrand::u32(1..=nodes.min(4))))
        .filter(|_| fastrand::u8(..8) > 0)
        .collect();
    ring.change(Change::AlterKeyspace {
        name: KeyspaceName::default(),
        ttl: None,
        consistency: None,
        replicas: Some(replicas),
    })
    .await
}

pub(crate) fn is_settled(charter: &Charter) -> bool {
    charter.next.is_none() && charter.members.values().all(|member| member.state == State::Active)
}

pub(crate) async fn describe(world: &World) -> String {
    let mut text = String::new();
    for node in world.running() {
        let own = node.ring.status().await.into_iter().find(|status| status.name == node.seat.name);
        let view = node.ring.charter().map(|charter| {
            (
                charter.version,
                charter.next.as_ref().map(|next| next.has_switched),
                node.ring.leader_and_voters(&charter),
            )
        });
        text += &format!("\n  {}: {view:?} {:?}", node.seat.name, own.map(|own| (own.ring, own.problems)));
    }
    text
}
