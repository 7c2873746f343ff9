//! A whole gateway inside this process, with a fake disk under its spool, and perhaps fake clocks.

use std::sync::Arc;

use longhaul_daemon::ConfigArgs;
use longhaul_gateway::{Board, Config, Gateway, RealBoard};
use longhaul_log::FakeDisk;
use longhaul_tests::Cluster;
use tokio_util::sync::CancellationToken;

pub(crate) struct InProcess {
    runtime: tokio::runtime::Runtime,
    stop: CancellationToken,
    task: Option<tokio::task::JoinHandle<bool>>,
}

impl InProcess {
    pub(crate) fn start(cluster: &Cluster, disk: &FakeDisk) -> Self {
        Self::on(cluster, disk, Arc::new(RealBoard), &[])
    }

    pub(crate) fn on(cluster: &Cluster, disk: &FakeDisk, board: Arc<dyn Board>, set: &[&str]) -> Self {
        let (runtime, stop) = (tokio::runtime::Runtime::new().unwrap(), CancellationToken::new());
        let set = set.iter().map(|&setting| setting.into()).collect();
        let config =
            Config::load(&ConfigArgs { config: cluster.file.gateways[0].config.clone(), set }).unwrap();
        let serving = runtime
            .block_on(async { Gateway::open(Arc::new(disk.clone()), board, config) })
            .unwrap()
            .run(stop.clone());
        Self { task: Some(runtime.spawn(async { serving.await.is_ok() })), runtime, stop }
    }
}

impl Drop for InProcess {
    fn drop(&mut self) {
        self.stop.cancel();
        assert!(self.runtime.block_on(self.task.take().unwrap()).unwrap());
    }
}
