//! What an error's text says about whose fault it is.

/// An error with one of these in its text is a process's own, whatever else it says.
const OWN: [&str; 5] = ["cuda error", "cuda failure", "cuda-capable", "cuda_error_", "out of memory"];

/// Python raises these for mistakes in a program or its data, never for a peer that has gone.
const PROGRAM_ERRORS: [&str; 11] = [
    "AssertionError",
    "AttributeError",
    "FileNotFoundError",
    "ImportError",
    "IndexError",
    "KeyError",
    "ModuleNotFoundError",
    "NameError",
    "NotImplementedError",
    "TypeError",
    "ZeroDivisionError",
];

/// A process says one of these when a peer has gone, or when it is told to stop. Taking an error for a consequence only
/// sends the search on to other pods, so the list is generous.
const CONSEQUENCES: [&str; 32] = [
    "broken pipe",
    "by peer",
    "closed by remote",
    "collective ops is aborted",
    "commclosederror",
    "connection closed",
    "connection refused",
    "connection reset",
    "coordination service",
    "coordinationservice",
    "deadline_exceeded",
    "distnetworkerror",
    "distributed service",
    "diststoreerror",
    "failed to recv",
    "gloo",
    "keyboardinterrupt",
    "nccl error: unhandled system error",
    "ncclremoteerror",
    "remote process exit",
    "rendezvous",
    "retrieving nccluniqueid",
    "signalexception",
    "sigterm",
    "socket closed",
    "src/collective/",
    "timed out",
    "timeout",
    "unavailable",
    "was aborted",
    "watchdog got stuck",
    "watchdog hang",
];

/// Whether an error of this type and text only follows from another process's.
pub fn is_consequence(kind: &str, text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    CONSEQUENCES.iter().any(|sign| text.contains(sign)) && !is_own(kind, &text)
}

/// Whether an error of this type and text is a process's own, whatever follows it.
pub fn is_own(kind: &str, text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    PROGRAM_ERRORS.contains(&kind) || OWN.iter().any(|sign| text.contains(sign))
}

/// Whether a Python file is part of a library, and so not the user's own code.
pub fn is_library(path: &str) -> bool {
    ["-packages/", "/lib/python", "<frozen "].iter().any(|part| path.contains(part))
}
