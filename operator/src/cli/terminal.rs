//! Handing the user's terminal over to a program in a pod.

use std::io;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, stream};
use kube::api::TerminalSize;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};

/// While this exists, every key goes to the program as it is typed, Ctrl-C too.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> Result<Self> {
        let before = tcgetattr(io::stdin()).context("cannot read the terminal's settings")?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw).context("cannot change the terminal's settings")?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// The terminal's size now, and after each change.
pub fn sizes() -> io::Result<impl Stream<Item = TerminalSize>> {
    let mut changes = signal(SignalKind::window_change())?;
    let moments = stream::iter([()]).chain(stream::poll_fn(move |context| changes.poll_recv(context)));
    Ok(moments.filter_map(async |()| {
        tcgetwinsize(io::stdout()).ok().map(|size| TerminalSize { width: size.ws_col, height: size.ws_row })
    }))
}
