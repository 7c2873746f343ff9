//! What both command lines share.

mod files;
mod output;
mod server;

pub use files::{Files, LOOPBACK_HOSTS, data_dir_setting, own_key, replace_file};
pub use output::{cell, items, put, put_bytes, say, table, unless_reader_left};
pub use server::{Passing, Server, bytes_of};
pub use ureq::http::{HeaderMap, Method};
