//! The config that `init` and `join` write for a node.

use longhaul_tls::SecretHash;

pub(crate) const HTTPS_KEYS: &str = "cert = \"node.pem\"\nkey = \"node.key\"\n";

pub(crate) struct NodeConfig<'a> {
    pub(crate) name: &'a str,
    pub(crate) dc: &'a str,
    pub(crate) hash: SecretHash,
    pub(crate) data_dir: &'a str,
    /// HTTP, MQTT and the ring.
    pub(crate) listen: [&'a str; 3],
    /// The way from the config to the authorities' files.
    pub(crate) authorities: &'a str,
    pub(crate) http_keys: &'a str,
    pub(crate) ring_keys: &'a str,
}

impl NodeConfig<'_> {
    pub(crate) fn text(&self) -> String {
        let Self { name, dc, hash, data_dir, listen: [http, mqtt, ring], authorities, http_keys, ring_keys } =
            self;
        format!(
            include_str!("node.toml.in"),
            name = name,
            dc = dc,
            hash = hash,
            data_dir = serde_json::Value::from(*data_dir),
            http = http,
            mqtt = mqtt,
            ring = ring,
            authorities = authorities,
            http_keys = http_keys,
            ring_keys = ring_keys
        )
    }
}
