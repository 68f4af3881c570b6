//! Running programs, and making sure that none outlives its sandbox.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

/// How long a program may take to come up on a busy machine.
const STARTUP: Duration = Duration::from_mins(3);

/// Owns a scratch directory and a process group, and removes both however this process ends.
///
/// No destructor runs after SIGKILL or for a static, so the cleaning is left to a shell that waits for its standard
/// input to close. It is in a process group of its own, where Ctrl-C does not reach it.
pub struct Supervisor {
    dir: PathBuf,
    /// An idle process that leads the group, so that the group exists even while no daemon runs.
    anchor: Child,
    /// The shell that cleans up, by running `reap.sh`.
    reaper: Child,
}

impl Supervisor {
    pub fn start() -> Result<Self> {
        let anchor = Command::new("cat").stdin(Stdio::piped()).quiet().process_group(0).spawn()?;
        let private = fs::Permissions::from_mode(0o700);
        let dir = tempfile::Builder::new().prefix("trainyard-sandbox-").permissions(private).tempdir()?.keep();
        let reaper = Command::new("sh")
            .args(["-c", include_str!("reap.sh"), "reap", &anchor.id().to_string()])
            .arg(&dir)
            .stdin(Stdio::piped())
            .quiet()
            .process_group(0)
            .spawn()?;
        fs::create_dir(dir.join("logs"))?;
        Ok(Self { dir, anchor, reaper })
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Starts `command` in the supervised group, with its output appended to `logs/<name>`.
    pub fn spawn(&self, name: &str, command: &mut Command) -> Result<Daemon> {
        let log = self.dir.join("logs").join(name);
        let output = File::options().create(true).append(true).open(&log)?;
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
        let child = command.process_group(self.anchor.id().try_into()?).spawn();
        Ok(Daemon { child: child.with_context(|| format!("cannot start {name}"))?, name: name.to_owned(), log })
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // `wait` first closes the child's standard input, which is the reaper's signal to clean up.
        let _ = self.reaper.wait();
        let _ = self.anchor.wait();
    }
}

/// A program running in the background, killed when dropped.
pub struct Daemon {
    name: String,
    child: Child,
    log: PathBuf,
}

impl Daemon {
    /// The name it was started under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed, in this run and earlier ones under the same name.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Sends the signal of this name, such as `TERM`.
    pub fn signal(&mut self, signal: &str) -> Result<()> {
        ensure!(self.exit_status().is_none(), "{} has already exited", self.name);
        send_signal(signal, self.pid())
    }

    /// Sends SIGKILL and waits until the program has exited.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits until the program has exited by itself.
    pub(super) fn wait(&mut self) -> Result<ExitStatus> {
        Ok(self.child.wait()?)
    }

    /// Waits for `probe` to pass. If the program exits or takes too long, the error quotes the end of its log.
    pub fn wait_until<T>(&mut self, mut probe: impl FnMut() -> Result<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            let outcome = probe();
            let problem = match (outcome, self.exit_status()) {
                (Ok(value), _) => return Ok(value),
                (Err(_), Some(status)) => format!("ended ({status})"),
                (Err(error), None) if started.elapsed() > STARTUP => format!("is not ready ({error:#})"),
                (Err(_), None) => {
                    pause(started);
                    continue;
                }
            };
            bail!("{} {problem}:\n{}", self.name, tail(&self.logs(), 20));
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Sends the signal of this name to one process, which the caller knows not to have been reaped.
pub fn send_signal(signal: &str, pid: u32) -> Result<()> {
    Command::new("sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &pid.to_string()]).run().map(drop)
}

/// Runs a command to its end.
pub trait Run {
    /// Returns the standard output, or an error that quotes the standard error.
    fn run(&mut self) -> Result<String> {
        self.run_with_input("")
    }

    /// The same, with `input` as the standard input.
    fn run_with_input(&mut self, input: &str) -> Result<String>;

    /// Discards the output.
    fn quiet(&mut self) -> &mut Self;
}

impl Run for Command {
    fn run_with_input(&mut self, input: &str) -> Result<String> {
        let program = Path::new(self.get_program()).file_name().unwrap_or_default().display().to_string();
        let child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.with_context(|| format!("cannot run {program}"))?;
        let mut stdin = child.stdin.take().context("no pipe to the child")?;
        let output = thread::scope(|scope| {
            // A program that stops reading early says why in its exit status.
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            child.wait_with_output()
        })?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{program} failed ({}): {}", output.status, tail(&complaint, 60));
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn quiet(&mut self) -> &mut Self {
        self.stdout(Stdio::null()).stderr(Stdio::null())
    }
}

/// The result of a thread, whose panic becomes the caller's.
pub fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Sleeps between two polls of a wait that began at `started`: briefly at first, and longer as the wait goes on.
pub fn pause(started: Instant) {
    thread::sleep((started.elapsed() / 5).clamp(Duration::from_millis(10), Duration::from_millis(400)));
}

/// The last `count` lines of `text`.
pub fn tail(text: &str, count: usize) -> String {
    text.lines().skip(text.lines().count().saturating_sub(count)).collect::<Vec<_>>().join("\n")
}

/// Turns the outcome of a command's `main` into its exit code. An error is printed without a backtrace.
pub fn exit_code(outcome: Result<()>) -> ExitCode {
    outcome.inspect_err(|error| progress(format_args!("{error:#}"))).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Prints a line of progress. Unlike `eprintln!`, this is not captured by the test runner.
pub fn progress(line: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("sandbox: {line}\n").as_bytes());
}
