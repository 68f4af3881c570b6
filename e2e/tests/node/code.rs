//! Code, commands and terminals in real pods.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use trainyard_e2e::sandbox::Image;
use trainyard_e2e::{Trainyard, images};

use crate::trial::Trial;

const WITHOUT_TAR: Image = Image {
    names: &["localhost/without-tar:sandbox"],
    files: &[("/only/sh", || Ok("/bin/sh".into())), ("/only/cat", || Ok("/bin/cat".into()))],
    env: &["PATH=/only"],
    ..Image::BASE
};
const NOT_ROOT: Image = Image { names: &["localhost/not-root:sandbox"], user: 65534, ..Image::BASE };

#[test]
fn code_arrives_whole_after_a_restart_too_and_a_command_stays_text() {
    let Some(ns) = Trial::start(&[NOT_ROOT]) else { return };
    let folder = tempfile::tempdir().unwrap();
    let (at, mut noise) = (|name| folder.path().join(name), vec![0; 3 << 19]);
    getrandom::fill(&mut noise).unwrap();
    fs::create_dir(at("a b")).unwrap();
    fs::write(at("a b/noise"), noise).unwrap();
    let script = "#!/bin/sh\n[ $TRAINYARD_ATTEMPT = 1 ] || { rm link; exit 1; }
        wc -c <link; stat -f -c %T /dev/shm; printf '%s\\n' \"$V\" \"$@\"";
    fs::write(at("go.sh"), script).unwrap();
    fs::set_permissions(at("go.sh"), Permissions::from_mode(0o700)).unwrap();
    symlink("a b/noise", at("link")).unwrap();

    let mut run = ns.trainyard();
    run.current_dir(&folder).args(["run", "-n", ns.name(), "--retries", "1", "--image", NOT_ROOT.name()]);
    run.args(["--env", "V=$(RANK) $$", "--", "./go.sh", "$(RANK)", "$$; `id` $V", "*"]);
    let printed = Trainyard::start(&mut run, "").exits(0).out.replace("master-0 | ", "");
    assert_eq!(printed, "1572864\ntmpfs\n$(RANK) $$\n$(RANK)\n$$; `id` $V\n*\n");
}

#[test]
fn an_image_without_tar_and_a_job_without_its_code_say_so() {
    let Some(ns) = Trial::start(&[WITHOUT_TAR]) else { return };
    let folder = tempfile::tempdir().unwrap();
    let run = format!("run --name j --code {} --image {} -- sh", folder.path().display(), WITHOUT_TAR.name());
    let err = ns.cli(&run, "").exits(1).err;
    assert!(err.contains("cannot unpack the code: the image has no tar"), "{err}");

    let mut copy = ns.object("pytorchjob", "j").get();
    copy["metadata"] = serde_json::json!({"name": "killed"});
    ns.cli("delete j", "").exits(0);
    ns.wait_count("secrets", 0);
    // The kubelet may still hold a copy of the deleted Secret, so the job names one that it has never seen.
    let copy = copy.to_string().replace("trainyard-code-", "trainyard-code-0");
    ns.create(&serde_json::from_str(&copy).unwrap()).wait_contains("/status/message", "secret \"trainyard-code-");
}

#[test]
fn exec_passes_input_output_and_the_exit_code_and_gives_a_terminal_where_there_is_one() {
    let Some(ns) = Trial::start(&[images::XGBOOST]) else { return };
    ns.cli("run -d --no-code --name j --nodes 2 --image python:3.12-slim -- sleep infinity", "").exits(0);
    ns.object("pytorchjob", "j").wait_contains("/status/message", "2/2");
    let ended = ns.cli("exec j --role worker", "hostname; test -t 0 || echo piped >&2; exit 42").exits(42);
    assert_eq!((&*ended.out, &*ended.err), ("j-worker-0\n", "piped\n"));
    assert_eq!(ns.cli("exec j -- wc -c", vec![0; 300_000]).exits(0).out, "300000\n");
    assert!(ns.cli("exec j -- absent", "").exits(2).err.contains("the command did not run"));

    let remote = r#"until [ "$(stty size)" = "24 80" ]; do sleep 0.1; done; echo sized"#;
    let local = format!(
        r#"stty cols 80 rows 24; a=$(stty -g); "$PROGRAM" exec -n {} j -- sh -c "$REMOTE"; [ "$a" = "$(stty -g)" ]"#,
        ns.name()
    );
    let mut script = ns.cluster().command("script");
    script.args(["-qec", &local, "/dev/null"]).envs([("SHELL", "/bin/sh"), ("REMOTE", remote)]);
    let out = Trainyard::start(script.env("PROGRAM", ns.trainyard().get_program()), "").exits(0).out;
    assert!(out.contains("sized\r\n"), "{out:?}");

    let forwarding = ns.cli("port-forward j :9", "");
    let printed = forwarding.wait_printed("to j-master-0:9").printed();
    let _connection = std::net::TcpStream::connect(printed.split(' ').nth(1).unwrap()).unwrap();
    forwarding.wait_printed("no connection to j-master-0:9: nothing listens on that port");
    assert_eq!(forwarding.interrupt().code, 130);
    ns.cli("delete j --grace-period 1", "").exits(0);
    assert!(ns.list("pods").is_empty());
}
