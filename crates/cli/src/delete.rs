//! `longhaul delete`.

use anyhow::{Result, ensure};

use crate::client;
use crate::selection::{Target, Times, Untimed};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The device whose readings go
    device: String,
    #[command(flatten)]
    times: Times,
    #[command(flatten)]
    untimed: Untimed,
    /// Delete the readings of all times, and the untimed ones
    #[arg(long, conflicts_with_all = ["from", "to", "untimed"])]
    all: bool,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    client: client::Args,
}

pub(crate) fn run(Args { device, times, untimed, all, target, client }: &Args) -> Result<()> {
    let mut params = [times.params()?, untimed.params()].concat();
    ensure!(
        *all || !params.is_empty(),
        "a delete cannot be undone: give --from or --to, or --all for all times"
    );
    params.extend(target.params().into_iter().chain([("device", device.clone())]));
    client.node()?.delete("/v1/readings", &params)
}
