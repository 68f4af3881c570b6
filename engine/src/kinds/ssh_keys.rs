//! The key pair that all pods of a job hold and accept.

use ssh_key::private::Ed25519Keypair;
use ssh_key::{LineEnding, PrivateKey};

use crate::blueprint::Membership;

/// A new private key and its public one, as OpenSSH's files have them. There is none unless pods are about to be created.
pub fn key_pair(membership: &Membership<'_>) -> Option<(String, String)> {
    let key = PrivateKey::from(Ed25519Keypair::from_seed(&membership.entropy?));
    Some((key.to_openssh(LineEnding::LF).ok()?.to_string(), key.public_key().to_openssh().ok()? + "\n"))
}

/// The mode of the keys' files. They belong to root, and a folder other than root's means another user.
pub fn file_mode(folder: &str) -> u32 {
    if folder == "/root/.ssh" { 0o600 } else { 0o644 }
}
