//! The file in which a command tells the kubelet why it ended. All attempts share it, and it may be missing.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::libc::O_NONBLOCK;

/// The kubelet, too, reads only this many bytes from the file's end.
const LONGEST_MESSAGE: u64 = 4096;

/// Reads the message, and empties the file so that no later exit is explained by it.
pub fn take(path: &Path) -> String {
    let message = read(path).unwrap_or_default();
    set(path, "");
    String::from_utf8_lossy(&message).into_owned()
}

/// Replaces the message, if the file can be written.
pub fn set(path: &Path, message: &str) {
    let _ =
        open(path, File::options().write(true).truncate(true)).and_then(|mut file| file.write_all(message.as_bytes()));
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut file = open(path, File::options().read(true))?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(LONGEST_MESSAGE)))?;
    let mut message = Vec::new();
    file.take(LONGEST_MESSAGE).read_to_end(&mut message)?;
    Ok(message)
}

/// A named pipe in the file's place must not block the agent.
fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.custom_flags(O_NONBLOCK).open(path)
}
