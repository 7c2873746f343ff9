//! `longhaul delete`.

use anyhow::{Result, ensure};

use crate::client;
use crate::read::{Target, Times};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The device whose readings go
    device: String,
    #[command(flatten)]
    times: Times,
    /// Delete the readings of all times, and the untimed ones
    #[arg(long, conflicts_with_all = ["from", "to", "untimed"])]
    all: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    client: client::Args,
}

pub(crate) fn run(Args { device, times, all, target, client }: &Args) -> Result<()> {
    let mut params: Vec<_> = times.params().collect();
    ensure!(
        *all || !params.is_empty(),
        "a delete cannot be undone: give --from or --to, or --all for all times"
    );
    params.extend(target.params().chain([("device", device.clone())]));
    client.node()?.delete("/v1/readings", &params)
}
