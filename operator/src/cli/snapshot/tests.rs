use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::*;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let root = TempDir::new().unwrap();
    for (name, content) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    root
}

fn files_of(folder: &Path) -> Vec<PathBuf> {
    let entries = tree::read(folder).unwrap().entries.into_iter();
    entries.filter(|entry| !entry.metadata.is_dir()).map(|entry| entry.path).collect()
}

fn refusal(folder: &Path) -> String {
    Snapshot::take(folder).err().unwrap().to_string()
}

#[test]
fn ignored_files_repositories_and_environments_are_left_out() {
    #[rustfmt::skip]
    let root = folder(&[
        (".git/HEAD", ""), (".gitignore", "*.log\n/code/out/"), ("code/.gitignore", "!kept.log"),
        ("code/.trainyardignore", "data"), ("code/.hidden", ""), ("code/a.log", ""), ("code/kept.log", ""),
        ("code/out/model", ""), ("code/data/rows", ""), ("code/any name/pyvenv.cfg", ""), ("code/conda/conda-meta/x", ""),
        ("code/env/gym.py", ""), ("code/module/.git", ""),
    ]);
    let kept = [".gitignore", ".hidden", ".trainyardignore", "env/gym.py", "kept.log"];
    assert_eq!(files_of(&root.path().join("code")), kept.map(PathBuf::from));
}

#[test]
fn outside_a_repository_only_the_folder_s_own_ignore_files_count() {
    let root = folder(&[(".gitignore", "*"), ("code/.gitignore", "b"), ("code/a", ""), ("code/b", "")]);
    assert_eq!(files_of(&root.path().join("code")), [".gitignore", "a"].map(PathBuf::from));
}

#[test]
fn a_line_that_is_no_pattern_is_passed_over_in_an_ignore_file_here_or_above() {
    let odd = "build\\\n[z-a]\n*.{pt\n";
    let root = folder(&[(".git/HEAD", ""), (".gitignore", odd), ("code/.gitignore", odd), ("code/a", "")]);
    assert_eq!(files_of(&root.path().join("code")), [".gitignore", "a"].map(PathBuf::from));
}

#[test]
fn ignoring_everything_or_a_link_s_target_brings_a_warning() {
    let warnings = |folder: &Path| Snapshot::take(folder).unwrap().warnings.concat();
    let home = folder(&[(".git/HEAD", ""), (".gitignore", "*"), ("code/train.py", "")]);
    assert!(warnings(&home.path().join("code")).contains("is ignored, so the job gets no file"));
    assert_eq!(warnings(folder(&[]).path()), "");

    let project = folder(&[(".gitignore", "data"), ("data/c.yaml", "")]);
    symlink("data/c.yaml", project.path().join("c.yaml")).unwrap();
    assert_eq!(warnings(project.path()), "c.yaml links to data/c.yaml, which is not sent");
}

#[test]
fn tar_gives_back_modes_links_and_any_name() {
    let long = format!("{}/{}", "é".repeat(120), "..x".repeat(80));
    let names = ["-rf", "a b\n$(c)'\\", "学習.py", &long, "run.sh"];
    let root = folder(&names.map(|name| (name, name)));
    let at = |name: &str| root.path().join(name);
    fs::set_permissions(at("run.sh"), Permissions::from_mode(0o750)).unwrap();
    fs::create_dir(at("empty")).unwrap();
    let links = [("near", "./run.sh"), ("far", &*long), ("loop", "."), ("out", "../x"), ("absolute", "/etc/hosts")];
    for (name, target) in links {
        symlink(target, at(name)).unwrap();
    }
    // Some file systems refuse a name that is not UTF-8.
    let odd = OsStr::from_bytes(b"caf\xe9");
    let has_odd_name = fs::write(root.path().join(odd), "").is_ok();
    let _socket = std::os::unix::net::UnixListener::bind(at("socket")).unwrap();

    let (snapshot, unpacked) = (Snapshot::take(root.path()).unwrap(), TempDir::new().unwrap());
    let warned: Vec<_> = snapshot.warnings.iter().filter_map(|warning| warning.split(' ').next()).collect();
    assert_eq!(warned, ["absolute", "out", "socket"]);
    let at = |name: &str| unpacked.path().join(name);
    fs::write(at("archive"), &snapshot.archive).unwrap();
    assert!(Command::new("tar").args(["-xzpf", "archive"]).current_dir(&unpacked).status().unwrap().success());
    for name in names {
        assert_eq!(fs::read_to_string(at(name)).unwrap(), name);
    }
    for (name, target) in links {
        assert_eq!(at(name).read_link().unwrap().as_os_str(), target);
    }
    assert_eq!(at("run.sh").metadata().unwrap().permissions().mode() & 0o777, 0o750);
    assert!(at("empty").is_dir());
    assert_eq!(unpacked.path().join(odd).exists(), has_odd_name);
}

#[test]
fn only_a_change_of_content_or_mode_changes_the_stem_of_the_name() {
    let stem = |root: &TempDir| Snapshot::take(root.path()).unwrap().stem;
    let (one, same) = (folder(&[("a", "1"), ("b", "2")]), folder(&[("b", "2"), ("a", "1")]));
    assert_eq!(stem(&one), stem(&same));
    assert_ne!(stem(&one), stem(&folder(&[("a", "1"), ("b", "3")])));
    fs::set_permissions(same.path().join("a"), Permissions::from_mode(0o700)).unwrap();
    assert_ne!(stem(&one), stem(&same));
}

#[test]
fn too_much_is_refused_with_the_largest_files_before_all_is_read() {
    let root = folder(&[("train.py", "x"), ("data/a", "1"), ("data/b", "2")]);
    let mut noise = vec![0; 6 << 20];
    getrandom::fill(&mut noise).unwrap();
    fs::write(root.path().join("model.pt"), noise).unwrap();
    let message = refusal(root.path());
    assert!(
        message.contains("limit of 5 MiB compressed; the largest are model.pt 6 MiB, data/ (2 files) 2 B"),
        "{message}"
    );

    // The file after the large one cannot be read, which shows if reading goes on.
    let tree = tree::read(root.path()).unwrap();
    fs::remove_file(root.path().join("train.py")).unwrap();
    assert!(archive::pack(&tree).unwrap_err().to_string().contains("limit of 5 MiB"));

    File::create(root.path().join("zeros")).unwrap().set_len(1 << 40).unwrap();
    assert!(refusal(root.path()).contains("200 MiB before compression; the largest are zeros 1024 GiB"));
}
