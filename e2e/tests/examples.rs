//! Each example's manifest ends with a copy of its script. These tests keep the two equal.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples");

fn manifests() -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for folder in fs::read_dir(EXAMPLES)? {
        let folder = folder?.path();
        if folder.is_dir() {
            for file in fs::read_dir(folder)? {
                found.push(file?.path());
            }
        }
    }
    found.retain(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    Ok(found)
}

/// The manifest, with its closing ConfigMap filled from the script that the ConfigMap's key names.
fn with_current_script(path: &Path, manifest: &str) -> Result<String> {
    let (head, data) = manifest.split_once("\ndata:\n  ").context("the manifest must end with a ConfigMap")?;
    let (name, _) = data.split_once(": |\n").context("the ConfigMap must hold one script")?;
    let script = fs::read_to_string(path.with_file_name(name)).with_context(|| format!("reading {name}"))?;
    let indent = |line: &str| if line.is_empty() { "\n".to_owned() } else { format!("    {line}\n") };
    Ok(format!("{head}\ndata:\n  {name}: |\n{}", script.lines().map(indent).collect::<String>()))
}

#[test]
fn every_manifest_carries_its_current_script() -> Result<()> {
    for path in manifests()? {
        let manifest = fs::read_to_string(&path)?;
        let current = with_current_script(&path, &manifest).with_context(|| path.display().to_string())?;
        if env::var_os("UPDATE_EXAMPLES").is_some() {
            fs::write(&path, current)?;
        } else {
            assert!(manifest == current, "{} is stale: run this test with UPDATE_EXAMPLES=1", path.display());
        }
    }
    Ok(())
}

#[test]
fn the_readme_lists_exactly_the_manifests() -> Result<()> {
    let examples = Path::new(EXAMPLES);
    let readme = fs::read_to_string(examples.join("README.md"))?;
    let rows = readme.lines().filter_map(|line| line.strip_prefix("| [")?.split_once(']'));
    let mut listed: Vec<_> = rows.map(|(manifest, _)| examples.join(manifest)).collect();
    let mut present = manifests()?;
    listed.sort();
    present.sort();
    assert_eq!(listed, present);
    Ok(())
}
