//! What an error's text says about whose fault it is.

/// An error with one of these in its text is a process's own, whatever else it says.
const OWN: [&str; 3] = ["cuda error", "out of memory", "cuda failure"];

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
const CONSEQUENCES: [&str; 27] = [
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
    "gloo",
    "keyboardinterrupt",
    "ncclremoteerror",
    "remote process exit",
    "rendezvous",
    "signalexception",
    "sigterm",
    "socket closed",
    "src/collective/",
    "timed out",
    "timeout",
    "unavailable",
    "was aborted",
];

/// Whether an error of this type and text only follows from another process's.
pub fn is_consequence(kind: &str, text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    !PROGRAM_ERRORS.contains(&kind)
        && !OWN.iter().any(|sign| text.contains(sign))
        && CONSEQUENCES.iter().any(|sign| text.contains(sign))
}

/// The name of a signal that a process gets for a fault of its own.
pub fn fatal_signal(number: i32) -> Option<&'static str> {
    Some(match number {
        4 => "Illegal instruction",
        6 => "Aborted",
        7 => "Bus error",
        8 => "Floating point exception",
        11 => "Segmentation fault",
        _ => return None,
    })
}

/// Whether a Python file is part of a library, and so not the user's own code.
pub fn is_library(path: &str) -> bool {
    ["-packages/", "/lib/python", "<frozen "].iter().any(|part| path.contains(part))
}
