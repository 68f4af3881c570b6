//! A container of PID, mount and network namespaces, with the agent in it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, thread};

use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(30);
/// A script that runs each line that [`Container::run`] sends it.
pub const OBEY: &str = r#"echo "ready $TRAINYARD_ATTEMPT"; while read -r line; do eval "$line"; done"#;
/// The agent's arguments before its command.
pub const RUN: &str = "run --grace 600 --termination-file message";

const SHIPPED_CODE_KIB: u32 = 2560;
/// The container ends with the test's thread, and has its own session so that no signal to a group can leave it.
const UNSHARE: &str = "--pdeathsig=KILL unshare --pid --mount --net --fork --kill-child setsid sh -ec";
/// Until its own `/proc` is mounted, the shell sees there the id by which the test knows it.
const BOOT: &str = "read -r pid _ </proc/self/stat; mount -t proc proc /proc; mount -t tmpfs tmpfs /dev/shm
                    ip link set lo up; : >message; echo $pid >pid";

/// The agent that `TRAINYARD_AGENT_BIN` names, else the checkout's, linked statically as it is shipped.
pub static AGENT: LazyLock<PathBuf> = LazyLock::new(|| {
    if let Some(path) = env::var_os("TRAINYARD_AGENT_BIN") {
        return std::path::absolute(path).unwrap();
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["rustc", "--package=trainyard-agent", "--bin=trainyard-agent"]);
    cargo.args((!cfg!(debug_assertions)).then_some("--release")).arg("--message-format=json-render-diagnostics");
    cargo.args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
    let output = cargo.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "the agent does not compile");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>().flatten();
    messages.filter_map(|message| message["executable"].as_str().map(PathBuf::from)).last().unwrap()
});

/// Whether a command succeeds on this machine. If not, the calling test is skipped, or fails when `CI=true`.
pub fn prerequisite(command: &mut Command) -> bool {
    let works = command.output().is_ok_and(|output| output.status.success());
    if !works {
        assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "CI runs every test, and {command:?} fails");
        // The test runner would hide the output of `eprintln!`.
        let line = format!("SKIPPED {}: {command:?} fails\n", thread::current().name().unwrap_or("a test"));
        io::stderr().write_all(line.as_bytes()).unwrap();
    }
    works
}

#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

fn unshare(script: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(UNSHARE.split(' ')).arg(script);
    command
}

/// All its processes are killed when it is dropped.
pub struct Container {
    unshare: Child,
    /// The id of its process 1, as the test sees it.
    pid: i32,
    dir: TempDir,
}

impl Container {
    /// An agent that runs a shell script as attempt 1. `None` where no namespaces can be made.
    pub fn start(script: &str) -> Option<Self> {
        Self::with_flags("", script)
    }

    pub fn with_flags(flags: &str, script: &str) -> Option<Self> {
        Self::boot(&format!(r#"exec "$AGENT" {RUN} {flags} -- sh -c "$SCRIPT""#), script)
    }

    /// Runs the shell script `init` as process 1, in a folder of its own. It finds `script` in `$SCRIPT`.
    pub fn boot(init: &str, script: &str) -> Option<Self> {
        if !prerequisite(&mut unshare("mount -t proc proc /proc; ip link set lo up")) {
            return None;
        }
        let dir = tempfile::tempdir().unwrap();
        let log = File::options().create(true).append(true).open(dir.path().join("log")).unwrap();
        let mut unshare = unshare(&format!("{BOOT}\n{init}"));
        unshare.current_dir(&dir).env("AGENT", &*AGENT).env("SCRIPT", script).env("TRAINYARD_ATTEMPT", "1");
        let unshare = unshare.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let pid = eventually("the container", || {
            fs::read_to_string(dir.path().join("pid")).ok()?.strip_suffix('\n')?.parse().ok()
        });
        Some(Self { unshare, pid, dir })
    }

    /// Has [`OBEY`] run a line.
    pub fn run(&self, line: &str) {
        self.unshare.stdin.as_ref().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Starts a process that is not the agent's descendant, as `kubectl exec` does, and waits until it runs.
    pub fn exec_sleeper(&self) -> Child {
        let before = self.sleepers();
        let mut nsenter = Command::new("nsenter");
        let child = nsenter.args(["--pid", "--target", &self.pid.to_string(), "sleep", "600"]).spawn().unwrap();
        eventually("the sleeper", || (self.sleepers() > before).then_some(()));
        child
    }

    /// How many live processes are named `sleep`.
    pub fn sleepers(&self) -> usize {
        self.processes().iter().filter(|stat| stat.contains("(sleep)") && !stat.contains(") Z")).count()
    }

    /// The line in `/proc/PID/stat` of each process but the first, zombies included.
    pub fn processes(&self) -> Vec<String> {
        let entries = fs::read_dir(self.inside("/proc")).unwrap().flatten();
        let others = entries.filter(|entry| entry.file_name().to_string_lossy().parse().is_ok_and(|pid: u32| pid > 1));
        others.filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok()).collect()
    }

    /// Runs `work` in the container's network, where the sockets that it opens then stay.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let network = File::open(format!("/proc/{}/ns/net", self.unshare.id())).unwrap();
        thread::scope(|scope| {
            let entered = scope.spawn(|| setns(network, CloneFlags::CLONE_NEWNET).map(|()| work()));
            entered.join().unwrap().unwrap()
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid), signal).unwrap();
    }

    /// A field of the agent's `/proc/PID/status`, without its unit.
    pub fn status(&self, name: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap();
        value.split_whitespace().next().unwrap().to_owned()
    }

    #[track_caller]
    pub fn assert_small(&self) {
        let [resident, data] = ["VmRSS", "RssAnon"].map(|name| self.status(name).parse::<u32>().unwrap());
        println!("the agent has {resident} KiB resident, of which {data} KiB are data");
        // Unoptimised code is several times larger than what is shipped, so it counts as the most that that takes.
        let counted = if cfg!(debug_assertions) { data + SHIPPED_CODE_KIB } else { resident };
        assert!(counted < 5 << 10, "{counted} KiB");
    }

    /// Where the test finds an absolute path of the container.
    pub fn inside(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.pid).into()
    }

    /// The text of a file in its folder.
    pub fn read(&self, file: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join(file)).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_log(&self, text: &str) {
        eventually(text, || self.read("log").contains(text).then_some(()));
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> i32 {
        eventually("the agent to exit", || self.unshare.try_wait().unwrap()).code().unwrap()
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let _ = self.unshare.kill();
        let _ = self.unshare.wait();
        if thread::panicking() {
            eprintln!("--- the container's log\n{}", self.read("log"));
        }
    }
}
