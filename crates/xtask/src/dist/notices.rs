//! The licences of what is built into a program, which must travel with it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::{Arch, Program};
use crate::{cargo, output_of, root};

/// Bundled C libraries keep theirs a few directories down.
const DEPTH: usize = 3;

pub(super) fn of(program: Program, arch: Arch) -> Result<String> {
    let mut tree = cargo();
    tree.args([
        "tree",
        "--locked",
        "--edges",
        "normal,no-proc-macro",
        "--prefix",
        "none",
        "--package",
        program.name(),
    ]);
    let tree = output_of(tree.args(["--target", arch.names()[2]]))?;
    let linked = BTreeSet::from_iter(tree.lines().map(|line| line.trim_end_matches(" (*)")));
    let metadata: Value =
        serde_json::from_str(&output_of(cargo().args(["metadata", "--locked", "--format-version", "1"]))?)?;

    let (mut list, mut by_text) = (
        String::from(
            "These are built into this program, unchanged. Each crate's source is published under its name and version, and `cargo vendor` fetches all:\n\n",
        ),
        BTreeMap::<String, BTreeSet<String>>::new(),
    );
    let mut add = |name: &str, licence: &str, dir: &Path| {
        list += &format!("  {name}: {licence}\n");
        for path in licence_files(dir, DEPTH)? {
            by_text
                .entry(String::from_utf8_lossy(&std::fs::read(path)?).trim().into())
                .or_default()
                .insert(name.into());
        }
        anyhow::Ok(())
    };
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let [name, version, licence, manifest] = ["name", "version", "license", "manifest_path"]
            .map(|key| package[key].as_str().unwrap_or_default());
        // Our own crates are listed with their paths, and so do not match.
        if linked.contains(&*format!("{name} v{version}")) {
            add(
                &format!("{name} {version}"),
                licence,
                Path::new(manifest).parent().unwrap_or(Path::new("")),
            )?;
        }
    }
    if program == Program::Longhaul {
        add("uPlot", "MIT", &root().join("crates/dashboard/web/vendor/uplot"))?;
    }
    let texts = by_text
        .into_iter()
        .map(|(text, names)| format!("\n---- {}\n\n{text}\n", Vec::from_iter(names).join(", ")));
    Ok(list + &String::from_iter(texts))
}

fn licence_files(dir: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in dir.read_dir()? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_uppercase();
        if path.is_dir() && depth > 0 {
            found.extend(licence_files(&path, depth - 1)?);
        } else if path.is_file()
            && ["LICENSE", "LICENCE", "COPYRIGHT", "NOTICE"].iter().any(|start| name.starts_with(start))
        {
            found.push(path);
        }
    }
    Ok(found)
}
