//! Taking the partitions that a node no longer owns out of its files.

use std::collections::BTreeSet;
use std::io;

use longhaul_codec::Series;
use longhaul_core::{DeviceId, KeyspaceName, Timestamp, Token};

use crate::Store;
use crate::segment::Home;

type Owns = Box<dyn Fn(&KeyspaceName, Token) -> bool + Send>;

pub(crate) struct Shedding {
    owns: Owns,
    /// The segments that there were at the start. Any that a merge has written since holds no strays.
    suspects: BTreeSet<u64>,
}

impl Store {
    /// Until [`Self::stop_shedding`], every merge drops the partitions that `owns` disowns.
    pub fn begin_shedding(
        &self,
        owns: impl Fn(&KeyspaceName, Token) -> bool + Send + 'static,
        now: Timestamp,
    ) -> io::Result<()> {
        self.flush(now)?;
        let mut passes = self.merging.lock();
        let suspects = self.state().segments.iter().map(|segment| segment.number).collect();
        passes.shedding = Some(Shedding { owns: Box::new(owns), suspects });
        Ok(())
    }

    /// Rewrites one segment, and says whether there was one left.
    pub fn shed_once(&self, now: Timestamp) -> io::Result<bool> {
        let passes = self.merging.lock();
        let is_suspect =
            |number| passes.shedding.as_ref().is_some_and(|shedding| shedding.suspects.contains(&number));
        let suspect = self.state().segments.iter().find(|segment| is_suspect(segment.number)).cloned();
        suspect.map_or(Ok(false), |segment| self.merge(&[segment], &passes.shedding, now).map(|()| true))
    }

    /// Once this returns, no merge drops anything for not being owned.
    pub fn stop_shedding(&self) {
        self.merging.lock().shedding = None;
    }
}

impl Shedding {
    pub(crate) fn sift(&self, home: &Home, device: &DeviceId, series: &mut Vec<Series>) {
        let token = Token::of_device(&home.keyspace, device);
        series.retain_mut(|Series { cells, .. }| {
            let owned = home
                .table
                .partitions(token, cells, home.bucket)
                .filter(|(token, _)| (self.owns)(&home.keyspace, *token));
            *cells = owned.flat_map(|(_, cells)| cells).cloned().collect();
            !cells.is_empty()
        });
    }
}
