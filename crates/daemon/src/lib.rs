//! What the gateway and the node share as servers.

mod address;
mod config;
mod data_dir;
mod listener;
mod process;
mod reloading;
mod size;

pub use address::split_addresses;
pub use config::{ConfigArgs, ConfigError, read_password};
pub use data_dir::DataDir;
pub use listener::{Clients, Listener, ListenerConfig, Peer, Stream};
pub use longhaul_tls::wall_clock as now;
pub use process::{
    announce_ready, become_daemon, exit_code, spawn_vital, turns_to_compute, uptime_micros, vital,
};
pub use reloading::Reloading;
pub use size::Size;
