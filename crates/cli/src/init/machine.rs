//! The machines that `--node` and `--gateway` name.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use rustls::pki_types::ServerName;

use super::check_name;

#[derive(Clone)]
pub(crate) struct NodeHost {
    pub(super) dc: String,
    pub(super) rack: Option<String>,
    pub(super) hosts: Hosts,
}

#[derive(Clone)]
pub(crate) struct GatewayHost {
    /// Of the nodes that it prefers.
    pub(super) dc: Option<String>,
    pub(super) name: String,
    pub(super) hosts: Hosts,
}

/// One machine's names and addresses. Others dial the first.
#[derive(Clone)]
pub(super) struct Hosts(Vec<String>);

impl FromStr for NodeHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (place, hosts) =
            text.split_once('=').ok_or("write DC=HOST or DC/RACK=HOST, as in eu=10.0.0.1")?;
        let (dc, rack) = place.split_once('/').map_or((place, None), |(dc, rack)| (dc, Some(rack.trim())));
        if rack.is_some_and(str::is_empty) {
            return Err("name the rack after the `/`".into());
        }
        Ok(Self { dc: name_of(dc)?, rack: rack.map(Into::into), hosts: hosts.parse()? })
    }
}

impl FromStr for GatewayHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (place, hosts) =
            text.split_once('=').ok_or("write NAME=HOST or DC/NAME=HOST, as in barn=192.168.1.10")?;
        let (dc, name) = place.split_once('/').map_or((None, place), |(dc, name)| (Some(dc), name));
        Ok(Self { dc: dc.map(name_of).transpose()?, name: name_of(name)?, hosts: hosts.parse()? })
    }
}

impl FromStr for Hosts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let host = |text: &str| {
            let host = text.trim().trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
            match (host.parse::<IpAddr>(), ServerName::try_from(&*host)) {
                (Ok(ip), _) if !ip.is_unspecified() => Ok(ip.to_string()),
                (Err(_), Ok(_)) => Ok(host),
                _ => Err(format!(
                    "{text:?} is no name or address that can be dialled: give one with no scheme or port"
                )),
            }
        };
        text.split(',').map(host).collect::<Result<_, _>>().map(Self)
    }
}

impl Hosts {
    pub(super) fn all(&self) -> Vec<&str> {
        self.0.iter().map(String::as_str).collect()
    }

    pub(super) fn first(&self) -> &str {
        &self.0[0]
    }

    pub(super) fn address(&self, port: u16) -> String {
        self.first()
            .parse()
            .map_or_else(|_| format!("{}:{port}", self.first()), |ip| SocketAddr::new(ip, port).to_string())
    }

    /// The address that others dial may be a router's, so a server listens on all that its machine has.
    pub(super) fn listen_ip(&self) -> IpAddr {
        match self.first().parse::<IpAddr>() {
            Ok(ip) if ip.is_loopback() => ip,
            Ok(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
            _ if self.first() == "localhost" => Ipv4Addr::LOCALHOST.into(),
            _ => Ipv4Addr::UNSPECIFIED.into(),
        }
    }
}

fn name_of(text: &str) -> Result<String, String> {
    check_name(text.trim())
        .map(|()| text.trim().into())
        .map_err(|problem| format!("{text:?} is no name: {problem}"))
}
