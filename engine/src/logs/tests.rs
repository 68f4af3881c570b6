use std::fs;
use std::path::Path;

use k8s_openapi::jiff::Timestamp;

use super::lines::{self, Line};
use super::{Error, error, find_error, last_word};

const HEADER: &str = "Traceback (most recent call last):";
const FRAME: &str = "  File \"/app/train.py\", line 9, in main\n    step()";
const PEER_GONE: &str = "RuntimeError: [gloo/transport/tcp/pair.cc:547] Connection closed by peer";

fn verdict(error: Option<Error>) -> String {
    let Some(error) = error else { return "nothing".to_owned() };
    // The job's message is worked out from the stored traceback.
    let again = find_error(&error.traceback()).unwrap();
    assert_eq!((again.headline(), again.rank), (error.headline(), error.rank));
    assert!(error.traceback().len() < 5000 && !error.traceback().contains(|it: char| it.is_control() && it != '\n'));
    let rank = error.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
    if error.is_consequence { "a consequence".to_owned() } else { format!("{rank}{}", error.headline()) }
}

fn traceback(exception: &str) -> String {
    format!("{HEADER}\n{FRAME}\n{exception}\n")
}

/// The fixtures are logs of real pods, which `e2e/tests/node/root_causes.rs` has saved.
#[test]
fn each_real_log_shows_its_own_error_or_a_consequence() {
    let mut verdicts = Vec::new();
    for case in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/logs/fixtures")).unwrap().flatten() {
        for file in fs::read_dir(case.path()).unwrap().flatten() {
            let log = fs::read_to_string(file.path()).unwrap();
            let lines: Vec<_> = lines::stamped(&log).unwrap().iter().map(|line| Line::new(line.0, line.1)).collect();
            let (case, pod) = (case.file_name(), file.file_name());
            verdicts.push(format!("{}/{}: {}", case.display(), pod.display(), verdict(error::in_lines(&lines))));
        }
    }
    verdicts.sort();
    insta::assert_snapshot!(verdicts.join("\n"));
}

#[test]
fn python_errors_are_found_however_they_are_chained_prefixed_or_interleaved() {
    let (key, gone) = (traceback("KeyError: 'timeout'"), traceback(PEER_GONE));
    let handling = "\nDuring handling of the above exception, another exception occurred:\n\n";
    let ranked = |rank, text: &str| text.lines().map(|line| format!("[rank{rank}]: {line}\n")).collect::<Vec<_>>();
    let woven =
        |one: Vec<String>, other: Vec<String>| one.iter().zip(&other).flat_map(<[_; 2]>::from).cloned().collect();
    let unranked = |text: &str| text.lines().map(|line| format!("{line}\n")).collect::<Vec<_>>();
    let library = "  File \"/usr/lib/python3/site-packages/torch/nn.py\", line 1, in f\n    g()\n".repeat(50);
    let own = "KeyError: 'timeout' (train.py:9)";
    for (log, expected) in [
        (format!("50%|##\r\x1b[31m{key}\x1b[0m"), own),
        (gone.clone(), "a consequence"),
        (format!("{key}{handling}{gone}"), own),
        (format!("{gone}{handling}{}", traceback("ValueError: no batch")), "a consequence"),
        (format!("{key}{handling}{}", traceback("app.BadBatch")), "BadBatch (train.py:9)"),
        (woven(ranked(0, &gone), ranked(1, &key)), "rank 1: KeyError: 'timeout' (train.py:9)"),
        (woven(unranked(&gone), unranked(&key)), own),
        (format!("{HEADER}\n{FRAME}\n{library}KeyError: 'timeout'"), own),
        (format!("{FRAME}\nKeyError: 'timeout'"), own),
        (format!("{key}Exception ignored in: <function f>\n{}", traceback("TypeError: x")), own),
        (
            format!("Fatal Python error: Bus error\n\nCurrent thread 0x1 (most recent call first):\n{FRAME}"),
            "Bus error (train.py:9)",
        ),
        ("ValueError: only a line\nEpoch: 3".to_owned(), "nothing"),
    ] {
        assert_eq!(verdict(find_error(&log)), expected, "{log}");
    }
}

/// These lines follow PyTorch's and NCCL's source. No run has shown them.
#[test]
fn errors_of_cuda_are_a_rank_s_own_and_a_time_out_of_nccl_is_not() {
    let watchdog =
        "[rank0]:[E102 03:04:05.6 ProcessGroupNCCL.cpp:6] [Rank 0] Watchdog caught collective operation timeout";
    for (log, expected) in [
        (format!("{watchdog}\nFatal Python error: Aborted"), "a consequence"),
        (
            traceback("torch.distributed.DistBackendError: NCCL error in: a.cpp:1\nncclRemoteError: A call failed"),
            "a consequence",
        ),
        (
            "  what():  CUDA error: uncorrectable ECC error encountered".to_owned(),
            "CUDA error: uncorrectable ECC error encountered",
        ),
        (
            traceback("RuntimeError: CUDA error: the launch timed out"),
            "RuntimeError: CUDA error: the launch timed out (train.py:9)",
        ),
    ] {
        assert_eq!(verdict(find_error(&log)), expected, "{log}");
    }
}

/// No run has shown these either. They follow the libraries' source, and logs in their public bug reports.
#[test]
fn what_follows_an_error_does_not_hide_it_or_change_whose_it_is() {
    let stop = "W0102 03:04:05.6 1 api.py:900] Sending process 7 closing signal SIGTERM";
    let jax_exit = "F0102 03:04:05.6 9 client.h:80] Terminating process because the JAX distributed service is gone";
    let ecc = "CUDA error: uncorrectable ECC error encountered";
    let nccl = traceback("torch.distributed.DistBackendError: NCCL error in: a.cpp:1, unhandled system error");
    let spawn =
        traceback("torch.multiprocessing.spawn.ProcessExitedException: process 1 terminated with signal SIGABRT");
    let killed = traceback("RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.");
    let vague = traceback("RuntimeError: DataLoader worker (pid(s) 7) exited unexpectedly");
    for (log, expected) in [
        (traceback("app.BadBatch: no label") + stop, "BadBatch: no label (train.py:9)"),
        (traceback("jax.errors.TracerError: leaked") + jax_exit, "TracerError: leaked (train.py:9)"),
        (
            traceback("torch.OutOfMemoryError: CUDA out of memory") + "Connection reset by peer",
            "OutOfMemoryError: CUDA out of memory (train.py:9)",
        ),
        (format!("  what():  {ecc}\nFatal Python error: Aborted"), ecc),
        (format!("  what():  {ecc}\n{spawn}"), ecc),
        (format!("Watchdog caught collective operation timeout\n{spawn}"), "a consequence"),
        (spawn.clone(), "Aborted (signal 6)"),
        (
            format!("{killed}\nThe above exception was the direct cause of the following exception:\n\n{vague}"),
            "RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error. (train.py:9)",
        ),
        (
            format!("{nccl}ncclSystemError: A call failed\nLast error:\nError while creating /dev/shm/nccl-a"),
            "DistBackendError: NCCL: Error while creating /dev/shm/nccl-a (train.py:9)",
        ),
        (format!("{nccl}Last error:\nsocketStartConnect: Connection refused"), "a consequence"),
    ] {
        assert_eq!(verdict(find_error(&log)), expected, "{log}");
    }
}

/// These too follow the source, and public bug reports.
#[test]
fn each_library_s_and_launcher_s_last_words_are_understood() {
    let monitor =
        "[rank2]:[F513 12:46:14.49 ProcessGroupNCCL.cpp:1614] Terminating the process, due to ProcessGroupNCCL";
    let hydra = "YOUR APPLICATION TERMINATED WITH THE EXIT STRING:";
    for (log, expected) in [
        (format!("{monitor} watchdog hang.\nFatal Python error: Aborted"), "a consequence"),
        ("[E513 1 a.cpp:1] Received a dump signal due to a collective timeout from rank 3".to_owned(), "a consequence"),
        ("  what():  NCCL error: unhandled system error, NCCL version 2".to_owned(), "a consequence"),
        (traceback("torch.distributed.DistBackendError: got error: failed to recv, got 0 bytes"), "a consequence"),
        (
            traceback("tf.InternalError: CUDA-capable device(s) is/are busy or unavailable"),
            "InternalError: CUDA-capable device(s) is/are busy or unavailable (train.py:9)",
        ),
        (
            "2026-01-02 03:04:05.6: F gpu_event_mgr.cc:274] Unexpected Event status".to_owned(),
            "Unexpected Event status",
        ),
        ("2026-01-02 03:04:05.6: W gpu_event_mgr.cc:274] F is slow\nFold 1] done".to_owned(), "nothing"),
        (
            "prterun noticed that process rank 3 with PID 9 on node w exited on\nsignal 11 (Segmentation fault)."
                .to_owned(),
            "rank 3: Segmentation fault (signal 11)",
        ),
        (format!("{hydra} Segmentation fault (signal 11)"), "Segmentation fault (signal 11)"),
        (format!("{hydra} Killed (signal 9)"), "nothing"),
    ] {
        assert_eq!(verdict(find_error(&log)), expected, "{log}");
    }
}

#[test]
fn an_exception_that_the_program_outlived_is_not_its_error() {
    let at = |second| Timestamp::from_second(second).unwrap();
    let mut lines: Vec<_> = traceback("KeyError: 1").lines().map(|line| Line::new(at(0), line)).collect();
    lines.extend([Line::new(at(600), "loss is NaN"), Line::new(at(600), "=====")]);
    assert_eq!(verdict(error::in_lines(&lines)), "nothing");
    lines.truncate(4);
    lines.extend(traceback(PEER_GONE).lines().map(|line| Line::new(at(7200), line)));
    assert_eq!(verdict(error::in_lines(&lines)), "a consequence");
    assert_eq!(last_word("loss is NaN\n=====\n").unwrap(), "loss is NaN");
}

#[test]
fn a_hostile_log_gives_a_bounded_plain_error() {
    let noise = "é\0\x07\u{9b}".repeat(20_000);
    let frame =
        format!("  File \"{noise}\", line 1, in {noise}\n  File \"/{}\", line 2\n    {noise}\n", "é".repeat(900));
    let log = format!("{HEADER}\n{}ValueError: {noise}", frame.repeat(12));
    assert!(verdict(find_error(&log)).len() < 500);
    assert!(lines::stamped("unable to retrieve container logs for containerd://1").is_none());
}
