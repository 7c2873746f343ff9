//! `longhaul-gateway enroll`: from a token to all the files of a gateway.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use longhaul_codec::greeting::{Greeting, Welcome};
use longhaul_console::{Files, LOOPBACK_HOSTS, data_dir_setting, own_key, say};
use longhaul_core::{Keyspaces, Timestamp};
use longhaul_daemon::{ConfigArgs, split_addresses};
use longhaul_tls::{Authority, Certificate, Identity, Purpose, SecretHash, Token, new_secret};

use crate::uplink::credentials;
use crate::uplink::link::Link;
use crate::{Config, DEVICES_FILE, GatewayToml};

/// What is written after the uplink's key and before the config.
const FILES: [&str; 8] = [
    "ca.pem",
    "uplink.pem",
    "mqtts.pem",
    "mqtts.key",
    "gateway-ca.pem",
    "gateway-ca.key",
    "device-ca.pem",
    "device-ca.key",
];

#[derive(clap::Args)]
pub(super) struct Args {
    /// What `longhaul gateway add` printed
    #[arg(env = "LONGHAUL_ENROLL_TOKEN", hide_env_values = true)]
    token: String,
    /// Where a new gateway's config, certificates and data go [default: its name]. To give an existing
    /// gateway a new key, name its --config instead
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Where its data goes instead
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// The address that devices reach this board at
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    listen: IpAddr,
    /// A name or address that devices dial, for the certificate; may be repeated
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// For devices: MQTT over TLS
    #[arg(long, value_name = "PORT", default_value_t = 8883)]
    mqtts_port: u16,
    /// For the API, on loopback
    #[arg(long, value_name = "PORT", default_value_t = 7460)]
    http_port: u16,
}

pub(super) async fn run(args: Args, config: Option<PathBuf>) -> Result<()> {
    let token = Token::parse(&args.token, Token::FOR_GATEWAY).context(
        "this is no whole token, or it has a typing error: copy all that `longhaul gateway add` printed",
    )?;
    match config.filter(|_| args.dir.is_none()) {
        Some(config) if config.exists() => enroll_again(&token, config).await,
        config => {
            let config = config.unwrap_or_else(|| {
                args.dir.clone().unwrap_or_else(|| token.name.clone().into()).join("gateway.toml")
            });
            enroll_anew(&args, &token, &config).await
        }
    }
}

/// The key is written first and the config last, so that a run which is cut short can be repeated.
async fn enroll_anew(args: &Args, token: &Token, config: &Path) -> Result<()> {
    ensure!(
        !config.exists(),
        "{} exists already. To give that gateway a new key, name it with --config",
        config.display()
    );
    ensure!(
        !args.listen.is_unspecified() || !args.host.is_empty(),
        "with --listen {}, say what devices dial: --host NAME",
        args.listen
    );
    ensure!(args.http_port != args.mqtts_port, "--http-port and --mqtts-port must differ");
    let data_dir = data_dir_setting(args.data_dir.as_deref())?;
    let (beside, name) = (|name: &str| config.with_file_name(name), &token.name);
    let leftovers = Vec::from_iter(FILES.map(beside).into_iter().filter(|path| path.exists()));
    if let Some(foreign) = leftovers.first().filter(|_| !beside("uplink.key").exists()) {
        bail!("{} exists already, and Longhaul never overwrites: name another --dir", foreign.display());
    }
    let (certificate, now) = trade(token, &beside("uplink.key")).await?;
    let keyspace = keyspace_of(&certificate)?;
    leftovers.iter().try_for_each(std::fs::remove_file)?;

    // Authorities of its own, so that a stolen board is of no use at another site.
    let (gateway_ca, device_ca) = Authority::new_for_gateway(now)?;
    let own_address =
        (!args.listen.is_unspecified() && !args.listen.is_loopback()).then(|| args.listen.to_string());
    let hosts =
        Vec::from_iter(args.host.iter().chain(&own_address).map(String::as_str).chain(LOOPBACK_HOSTS));
    let (mut files, admin_token) = (Files::default(), new_secret());
    if !beside(DEVICES_FILE).exists() {
        files.add(&beside(DEVICES_FILE), String::new());
    }
    files.add(&beside("ca.pem"), token.ca.clone());
    files.add(&beside("uplink.pem"), certificate);
    files.add_pair(&beside("mqtts"), gateway_ca.issue(&Purpose::Listener { name, hosts: &hosts })?);
    files.add_pair(&beside("gateway-ca"), gateway_ca.own());
    files.add_pair(&beside("device-ca"), device_ca.own());
    let listen = [(Ipv4Addr::LOCALHOST.into(), args.http_port), (args.listen, args.mqtts_port)]
        .map(|(ip, port)| SocketAddr::new(ip, port).to_string());
    let (listen, uplink) =
        (listen.each_ref().map(String::as_str), Vec::from_iter(token.addresses.iter().map(String::as_str)));
    let hash = SecretHash::of(&admin_token);
    files.add(
        config,
        GatewayToml {
            name,
            keyspace: keyspace.main(),
            hash,
            data_dir: &data_dir,
            listen,
            plain: None,
            authorities: "",
            uplink: &uplink,
        }
        .text(),
    );
    files.write()?;

    let config = config.display();
    eprintln!(
        "{name} is enrolled. Next:\n\n  longhaul-gateway --config {config}\n  longhaul-gateway --config {config} device add NAME\n"
    );
    eprintln!(
        "Devices trust {}. The token for this gateway's HTTP API cannot be shown again:",
        beside("gateway-ca.pem").display()
    );
    say(admin_token)
}

/// Replaces the key and the certificate, and keeps the spool and the devices.
async fn enroll_again(token: &Token, config: PathBuf) -> Result<()> {
    let Config { name, keyspace, uplink, .. } = Config::load(&ConfigArgs { config, set: Vec::new() })?;
    ensure!(name == token.name, "the token is for {}, and this gateway is {name}", token.name);
    let new_key = uplink.key.with_extension("new.key");
    let (certificate, _) = trade(token, &new_key).await?;
    let read = std::fs::read_to_string(&new_key)?;
    for (path, text) in [(&uplink.ca, &token.ca), (&uplink.cert, &certificate), (&uplink.key, &read)] {
        longhaul_console::replace_file(path, text)?;
    }
    std::fs::remove_file(new_key)?;
    let granted = keyspace_of(&certificate)?;
    if !granted.contains(&keyspace) {
        eprintln!(
            "The certificate grants the keyspace \"{granted}\", and the config says {keyspace:?}. Readings for that one are held."
        );
    }
    eprintln!("{name} has a new key and certificate. If it is running, it uses them within seconds.");
    Ok(())
}

fn keyspace_of(certificate: &str) -> Result<Keyspaces> {
    match Certificate::from_pem(certificate).and_then(|own| own.identity) {
        Some(Identity::Gateway { keyspace, .. }) => Ok(keyspace),
        _ => bail!("the node sent no gateway's certificate"),
    }
}

/// Asks the token's nodes in turn. Returns the certificate, and the cluster's time.
async fn trade(token: &Token, key_path: &Path) -> Result<(String, Timestamp)> {
    let greeting = Greeting { public_key: Some(own_key(key_path)?.public()) };
    let (tls, mut failures) =
        (credentials::tls(&token.ca, &token.credential, longhaul_daemon::now())?, Vec::new());
    for (host, port) in split_addresses("the token", &token.addresses)? {
        match async { Link::open(&token.name, &host, port, &tls).await?.greet(&greeting).await }.await {
            Ok(Welcome { time, certificate }) => {
                return Ok((certificate.context("the node sent no certificate")?, time));
            }
            Err(cause) => failures.push(format!("{host}:{port}: {cause}")),
        }
    }
    bail!("no node has let this gateway in. {}", failures.join("; "))
}
