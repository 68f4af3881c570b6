//! Telling the processes that train from their launchers and their helpers.

use std::fs::{self, File};
use std::io::Read;
use std::iter;

use crate::processes::Process;

/// The variables that give a rank. MPI's come first, since its ranks may inherit the others from their pod.
const RANK_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "RANK", "PROCESS_ID"];
/// Programs that only start others, wait or pass output on.
const BYSTANDERS: &str = "ash bash busybox cat dash dumb-init hydra_pmi_proxy kubectl mpiexec mpiexec.hydra mpirun \
                          orted orterun prte prted prterun sh sleep ssh sshd sshd-session tail tee timeout tini zsh";
/// Python's scripts and modules that start ranks.
const PYTHON_LAUNCHERS: &str = "accelerate deepspeed deepspeed.launcher.launch horovodrun paddle.distributed.launch \
                                torch.distributed.launch torch.distributed.run torchrun";
/// The most bytes that are read of a command line or an environment.
const LONGEST_LIST: u64 = 256 << 10;

/// A process, and what it says about itself.
#[derive(Clone, Debug, Default)]
pub struct Candidate {
    pub process: Process,
    pub rank: Option<u32>,
    pub is_python: bool,
    is_bystander: bool,
}

impl Candidate {
    /// Reads the process's memory, which blocks for as long as a driver holds that locked.
    pub fn read(process: Process) -> Self {
        let list = |file| {
            let mut bytes = Vec::new();
            let file = File::open(format!("/proc/{}/{file}", process.pid));
            let _ = file.and_then(|file| file.take(LONGEST_LIST).read_to_end(&mut bytes));
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let (command_line, environment) = (list("cmdline"), list("environ"));
        let program = fs::read_link(format!("/proc/{}/exe", process.pid)).unwrap_or_default();
        Self::new(process, &program.to_string_lossy(), &command_line, &environment)
    }

    /// A process of which only the name is known.
    pub fn unread(process: Process) -> Self {
        // PyTorch renames its processes.
        let program = if process.name.starts_with("pt_") { "python" } else { &process.name }.to_owned();
        Self::new(process, &program, "", "")
    }

    fn new(process: Process, program: &str, command_line: &str, environment: &str) -> Self {
        let words: Vec<_> = command_line.split('\0').collect();
        let names = [file_name(program), file_name(words.first().unwrap_or(&"")), &process.name];
        let is_python = names.iter().any(|name| name.starts_with("python"));
        let is_bystander = if is_python {
            let script = words.iter().skip(1).find(|word| !word.starts_with('-')).unwrap_or(&"");
            is_among(PYTHON_LAUNCHERS, file_name(script)) || script.contains("multiprocessing.resource_tracker")
        } else {
            names.iter().any(|name| is_among(BYSTANDERS, name))
        };
        Self { rank: rank(environment), is_python, is_bystander, process }
    }
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_among(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

fn rank(environment: &str) -> Option<u32> {
    let value = |name: &str| environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
    // When mpirun starts torchrun, all of that torchrun's workers inherit one MPI rank.
    let from_torchrun = value("TORCHELASTIC_RUN_ID").and(value("RANK"));
    from_torchrun.into_iter().chain(RANK_VARIABLES.into_iter().filter_map(value)).find_map(|rank| rank.parse().ok())
}

/// The ranks among all of a container's processes.
pub fn choose(all: &[Candidate]) -> Vec<Candidate> {
    let ancestors = |of: &Candidate| {
        let parent = |of: &Candidate| all.iter().find(|other| other.process.pid == of.process.parent);
        // Ids that were reused during the scan could form a cycle.
        iter::successors(parent(of), move |of| parent(of)).take(all.len())
    };
    let mut chosen: Vec<_> = all.iter().filter(|candidate| !candidate.is_bystander).collect();
    // Beside Python, other programs are wrappers, profilers and probes.
    if all.iter().any(|candidate| candidate.is_python) {
        chosen.retain(|candidate| candidate.is_python);
    }
    // Whatever its name, a process that has given another a rank of its own is a launcher.
    let ranked = chosen.iter().filter(|candidate| candidate.rank.is_some());
    let launchers: Vec<_> = ranked
        .flat_map(|candidate| ancestors(candidate).filter(|ancestor| ancestor.rank != candidate.rank))
        .map(|launcher| launcher.process.pid)
        .collect();
    chosen.retain(|candidate| !launchers.contains(&candidate.process.pid));
    // What a rank has started, such as a worker that loads data, is its helper.
    let is_chosen = |candidate: &Candidate| chosen.iter().any(|other| other.process.pid == candidate.process.pid);
    chosen.iter().copied().filter(|candidate| !ancestors(candidate).any(is_chosen)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each row is a parent's id, a command line and an environment. The ids count from 2.
    fn ranks(rows: &[(u32, &str, &str)]) -> Vec<(u32, Option<u32>)> {
        let candidates = rows.iter().zip(2..).map(|(&(parent, command_line, environment), pid)| {
            let process = Process { pid, parent, ..Process::default() };
            let program = command_line.split(' ').next().unwrap();
            Candidate::new(process, program, &command_line.replace(' ', "\0"), &environment.replace(' ', "\0"))
        });
        choose(&candidates.collect::<Vec<_>>()).iter().map(|rank| (rank.process.pid, rank.rank)).collect()
    }

    #[test]
    fn torchruns_workers_are_ranks_and_their_helpers_are_not() {
        for launcher in ["python3 /opt/bin/torchrun t.py", "python -u -m torch.distributed.run t.py"] {
            let worker = "python -u t.py";
            let rows =
                [(1, "sh -c x", "RANK=1"), (2, launcher, "RANK=1"), (3, worker, "RANK=1"), (4, worker, "RANK=1")];
            assert_eq!(ranks(&rows), [(4, Some(1))]);
        }
    }

    #[test]
    fn an_unknown_launcher_shows_by_the_ranks_that_it_gives() {
        let rows = [(1, "python go.py", "RANK=0"), (2, "python t.py", "RANK=0"), (2, "python t.py", "RANK=1")];
        assert_eq!(ranks(&rows), [(3, Some(0)), (4, Some(1))]);
    }

    #[test]
    fn mpi_ranks_need_be_neither_python_nor_the_agents_descendants() {
        let rows = [(1, "sleep infinity", ""), (0, "orted", ""), (3, "./solve", "RANK=0 OMPI_COMM_WORLD_RANK=5")];
        assert_eq!(ranks(&rows), [(4, Some(5))]);
        assert_eq!(ranks(&[(1, "mpirun python t.py", ""), (2, "/bin/sh kubexec.sh", ""), (3, "kubectl exec", "")]), []);
    }

    #[test]
    fn torchruns_rank_wins_over_that_of_the_mpirun_above_it() {
        assert_eq!(ranks(&[(1, "python t.py", "OMPI_COMM_WORLD_RANK=1 TORCHELASTIC_RUN_ID=a RANK=9")]), [(2, Some(9))]);
    }

    #[test]
    fn wrappers_and_orphaned_trackers_are_not_ranks() {
        let tracker = "python -c multiprocessing.resource_tracker";
        let rows = [(1, "uv run t.py", "LOCAL_RANK=3"), (2, "python t.py", "LOCAL_RANK=3"), (1, tracker, "")];
        assert_eq!(ranks(&rows), [(3, None)]);
    }
}
