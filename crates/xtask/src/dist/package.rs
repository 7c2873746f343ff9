//! Packing one program.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Arch, GLIBC, Program};
use crate::{output_of, root};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LICENCES: [&str; 2] = ["LICENSE-MIT", "LICENSE-APACHE"];

pub(super) fn tarball(program: Program, arch: Arch, binary: &Path, notices: &str, out: &Path) -> Result<()> {
    let (stage, name) = (tempfile::tempdir()?, program.name());
    let stem = format!("{name}-{VERSION}-{}-linux", arch.names()[0]);
    let dir = stage.path().join(&stem);
    put(&dir.join(name), &fs::read(binary)?, 0o755)?;
    put(&dir.join("THIRD-PARTY"), notices.as_bytes(), 0o644)?;
    for source in
        [&unit_of(program), config_of(program), "README.md", "CHANGELOG.md"].into_iter().chain(LICENCES)
    {
        copy_into(&dir, source, 0o644)?;
    }
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "--mode=go+rX", "-czf"]);
    output_of(tar.arg(out.join(format!("{stem}.tar.gz"))).arg("-C").arg(stage.path()).arg(stem)).map(drop)
}

/// `compression` is one that `dpkg-deb` knows. Debian 11 does not read zstd.
pub(crate) fn deb(
    program: Program,
    arch: Arch,
    binary: &Path,
    notices: &str,
    compression: &str,
    out: &Path,
) -> Result<()> {
    let (stage, name, arch) = (tempfile::tempdir()?, program.name(), arch.names()[1]);
    let (dir, docs) = (stage.path(), stage.path().join("usr/share/doc").join(name));
    put(&dir.join("usr/bin").join(name), &fs::read(binary)?, 0o755)?;
    copy_into(&dir.join("lib/systemd/system"), &unit_of(program), 0o644)?;
    copy_into(&docs.join("examples"), config_of(program), 0o644)?;
    ["README.md", "CHANGELOG.md"].into_iter().try_for_each(|source| copy_into(&docs, source, 0o644))?;
    let licences =
        LICENCES.iter().map(|name| fs::read_to_string(root().join(name))).collect::<Result<Vec<_>, _>>()?;
    let copyright =
        format!("Longhaul is under either of the next two licences.\n\n{}\n{notices}", licences.join("\n"));
    put(&docs.join("copyright"), copyright.as_bytes(), 0o644)?;

    let (summary, description) = match program {
        Program::Longhaul => (
            "time-series cluster node, and its command line",
            "It replicates readings across datacenters, and answers queries on them.",
        ),
        Program::Gateway => (
            "IoT edge gateway that loses no acknowledged reading",
            "It takes readings over MQTT, syncs them to disk, and forwards them to a cluster.",
        ),
    };
    let control = format!(
        "Package: {name}\nVersion: {VERSION}\nArchitecture: {arch}\nMaintainer: The Longhaul project\nSection: net\n\
         Priority: optional\nInstalled-Size: {}\nDepends: libc6 (>= {GLIBC}), adduser, init-system-helpers\n\
         Description: {summary}\n {description}\n",
        crate::bytes_under(dir)?.div_ceil(1024)
    );
    put(&dir.join("DEBIAN/control"), control.as_bytes(), 0o644)?;
    for script in ["postinst", "prerm", "postrm"] {
        copy_into(&dir.join("DEBIAN"), &format!("deploy/debian/{script}"), 0o755)?;
    }
    // Directories are packed with their modes, whatever the builder's umask has made those.
    output_of(Command::new("chmod").args(["-R", "go=u-w"]).arg(dir))?;
    let mut pack = Command::new("dpkg-deb");
    pack.args(["--root-owner-group", &format!("-Z{compression}"), "--build"]).arg(dir);
    output_of(pack.arg(out.join(format!("{name}_{VERSION}_{arch}.deb")))).map(drop)
}

fn unit_of(program: Program) -> String {
    format!("deploy/systemd/{}.service", program.name())
}

fn config_of(program: Program) -> &'static str {
    match program {
        Program::Longhaul => "deploy/config/node.toml",
        Program::Gateway => "deploy/config/gateway.toml",
    }
}

/// `source` counts from the root of the repository.
fn copy_into(dir: &Path, source: &str, mode: u32) -> Result<()> {
    let source = root().join(source);
    let bytes = fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
    put(&dir.join(source.file_name().unwrap_or_default()), &bytes, mode)
}

fn put(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    fs::write(path, bytes)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}
