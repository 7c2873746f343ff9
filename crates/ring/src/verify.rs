//! Finding damage in a node's files, and mending it from other replicas.
//!
//! What is damaged is fetched again before it is dropped. Until then a read of it fails and goes to another
//! replica, so this node never counts towards a level without readings that it has acknowledged.

use std::sync::Arc;
use std::time::Duration;

use longhaul_backend::Error;
use longhaul_core::TimeRange;
use longhaul_store::{Damage, Loss, Part, Reach, Table};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::message::{Context, Failure};
use crate::node::Node;
use crate::repair::Scope;
use crate::{Charter, NodeId, Placement, Range, Ring};

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Each try reads the damaged segments again.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const TASK: &str = "mend a damaged file";
const GIVE_UP: &str = "`longhaul verify --give-up` goes on without what is damaged";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Verify {
    gives_up: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Verified {
    pub segments: u64,
    pub bytes: u64,
    pub damage: Vec<Finding>,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    /// It names the file.
    pub cause: String,
    pub fate: Fate,
    /// Why it was not mended.
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Mended,
    GivenUp,
    Remains,
}

impl Ring {
    /// Has every node check and mend its files. With `gives_up`, they drop what no replica gives back.
    pub async fn verify(&self, gives_up: bool) -> Result<Vec<(String, Result<Verified, Error>)>, Error> {
        let charter = self.charter()?;
        let answers = self.0.call_each(&charter, charter.nodes(), Verify { gives_up }).await;
        let mut named =
            Vec::from_iter(answers.into_iter().map(|(node, answer)| {
                (charter.name_of(node).to_owned(), answer.map_err(Failure::into_error))
            }));
        named.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(named)
    }
}

impl Verify {
    pub(crate) async fn serve(self, Context { node, .. }: Context) -> Result<Verified, Error> {
        // The memtable has all that the commit log has, so flushing makes any damage there harmless.
        node.flush().await?;
        let mut verified = node.verify(Reach::AllFiles, self.gives_up).await?;
        let own = node.clone();
        let rewritten = node.tasks.on_disk(move || Ok([own.record.scrub()?, own.consensus.scrub()?])).await?;
        verified.damage.extend(rewritten.into_iter().flatten().map(Finding::mended));
        Ok(verified)
    }
}

impl Finding {
    fn mended(cause: String) -> Self {
        tracing::warn!("mended: {cause}");
        Self { cause, fate: Fate::Mended, obstacle: None }
    }
}

impl Node {
    pub(crate) async fn keep_mending(self: Arc<Self>) {
        let mut pause = LOOK_EVERY;
        loop {
            sleep(pause).await;
            if self.replica.store.has_suspects()
                && let Err(error) = self.verify(Reach::Suspects, false).await
            {
                self.tasks.report(TASK, Err::<(), _>(error));
            }
            pause = if self.replica.store.has_suspects() { LONGEST_PAUSE.min(2 * pause) } else { LOOK_EVERY };
        }
    }

    async fn verify(self: &Arc<Self>, reach: Reach, gives_up: bool) -> Result<Verified, Error> {
        let _alone = self.verifying.lock().await;
        let scrub = self.in_store(move |store| store.scrub(reach)).await?;
        let (mut findings, mut repaired) =
            (Vec::from_iter(scrub.rewritten.into_iter().map(Finding::mended)), None);
        for damage in scrub.damage {
            let fetched = match (&damage.loss, &repaired) {
                (Loss::Parts(parts), _) => self.fetch_again(parts).await,
                (Loss::Unknown, None) => repaired.insert(self.fetch_all_that_is_missing().await).clone(),
                (Loss::Unknown, Some(repaired)) => repaired.clone(),
            };
            let (cause, now) = (describe(&damage), self.clock.now()?);
            if fetched.is_ok() || gives_up {
                // What other replicas have of it is synced here by now, or the operator has let it go.
                self.in_store(move |store| store.drop_damaged(&damage, now)).await?;
            }
            findings.push(match fetched {
                Ok(()) => Finding::mended(cause),
                Err(error) if gives_up => {
                    tracing::error!("given up: {cause}");
                    Finding { cause, fate: Fate::GivenUp, obstacle: Some(error.to_string()) }
                }
                Err(error) => {
                    Finding { cause, fate: Fate::Remains, obstacle: Some(format!("{error}. {GIVE_UP}")) }
                }
            });
        }
        let remaining = findings.iter().find(|finding| finding.fate == Fate::Remains);
        let problem = remaining.map(|Finding { cause, obstacle, .. }| {
            format!("{cause}: {}", obstacle.as_deref().unwrap_or_default())
        });
        self.tasks.report(TASK, problem.map_or(Ok(()), Err));
        Ok(Verified { segments: scrub.segments, bytes: scrub.bytes, damage: findings })
    }

    async fn fetch_again(self: &Arc<Self>, parts: &[Part]) -> Result<(), Error> {
        for part in parts {
            self.planning(|charter| async move { self.fetch_part(&charter, part).await }).await?;
        }
        Ok(())
    }

    async fn fetch_part(self: &Arc<Self>, charter: &Arc<Charter>, part: &Part) -> Result<(), Failure> {
        let (placed, written) =
            (charter.reading().placement(&part.keyspace), charter.writing(&part.keyspace));
        let (is_own, mut sources) =
            (|range| written.iter().any(|placed| placed.owns(self.id, range)), Sources::default());
        for source in placed.nodes().filter(|&node| node != self.id && charter.seat(node).is_some()) {
            let ranges = Arc::new(placed.ranges_where(|range| is_own(range) && placed.owns(source, range)));
            if !ranges.is_empty() {
                let Part { keyspace, table, devices, times } = part.clone();
                let scope = Scope { keyspace, table, ranges, times, lapsed_by: TimeRange::EMPTY.last };
                sources.note(source, charter, self.pull_unseen(charter, source, scope, &devices).await)?;
            }
        }
        sources.require_for(&placed, is_own)
    }

    /// For a file that may have held anything.
    async fn fetch_all_that_is_missing(self: &Arc<Self>) -> Result<(), Error> {
        self.planning(|charter| async move {
            let mut sources = Sources::default();
            for peer in self.repair_peers(&charter) {
                sources.note(peer, &charter, self.repair_from(peer, true).await.map(drop))?;
            }
            let mut placements = charter.reading().placements();
            placements
                .try_for_each(|(_, placed)| sources.require_for(&placed, |range| placed.owns(self.id, range)))
        })
        .await
    }
}

/// Every other owner is fetched from, since a write at a quorum may be on any one of them. One that has damage
/// itself is passed over, or two nodes would wait for each other. Repair brings what that one has later.
#[derive(Default)]
struct Sources {
    sound: Vec<NodeId>,
    damaged: Option<Error>,
}

impl Sources {
    fn note(
        &mut self,
        source: NodeId,
        charter: &Charter,
        fetched: Result<(), Failure>,
    ) -> Result<(), Failure> {
        match fetched {
            Ok(()) => self.sound.push(source),
            Err(Failure::Outdated) => return Err(Failure::Outdated),
            Err(broken @ Failure::Failed(Error::Broken(_))) => {
                self.damaged = Some(broken.at(source, charter))
            }
            Err(failure) => return Err(failure.at(source, charter).into()),
        }
        Ok(())
    }

    /// Fails unless each range that `is_own` picks has had a sound source.
    fn require_for(&self, placed: &Placement<'_>, is_own: impl Fn(Range) -> bool) -> Result<(), Failure> {
        let has_source = |range| self.sound.iter().any(|&source| placed.owns(source, range));
        if placed.all_ranges().all(|range| !is_own(range) || has_source(range)) {
            return Ok(());
        }
        let alone = || Error::Broken("what it held may be on no other replica".into());
        Err(self.damaged.clone().unwrap_or_else(alone).into())
    }
}

/// Says what an operator stands to lose.
fn describe(Damage { cause, loss, .. }: &Damage) -> String {
    let Loss::Parts(parts) = loss else { return cause.clone() };
    let mut history = parts.iter().filter(|part| part.table == Table::History);
    let Some(first) = history.next() else { return cause.clone() };
    let (last, times) =
        history.fold((first, first.times), |(_, times), part| (part, times.union(part.times)));
    let [from, to] = [times.first, times.last]
        .map(|time| jiff::Timestamp::from_microsecond(time.micros()).unwrap_or_default());
    let (keyspace, first, last) = (&first.keyspace, &**first.devices.start(), &**last.devices.end());
    format!(
        "{cause}, among the readings of {keyspace} from {from} to {to}, of the devices {first:?} to {last:?}"
    )
}
