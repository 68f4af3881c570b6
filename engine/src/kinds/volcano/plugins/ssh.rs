//! The ssh plugin: one key pair that all of a job's pods hold and accept.

use std::cmp::Reverse;

use serde_json::json;
use trainyard_api::volcano::Task;
use trainyard_api::volcano::plugins::Ssh;

use super::{JobView, Plugin};
use crate::blueprint::{Addition, Companion, Containers, Lifetime, Membership, UpdatePolicy, Wiring};
use crate::kinds::ssh_keys;
use crate::resource::SECRET;

/// The names are Volcano's, which scripts refer to. OpenSSH tells a key's type by its content.
const FILES: [&str; 4] = ["id_rsa", "id_rsa.pub", "authorized_keys", "config"];

impl Plugin for Ssh {
    fn wire(&self, job: JobView<'_>, _: &Task, _: u32, wiring: &mut Wiring) {
        let name = job.object("ssh");
        let items = FILES.map(|file| json!({ "key": file, "path": format!(".ssh/{file}") }));
        let mode = ssh_keys::file_mode(&self.directory);
        wiring
            .volumes
            .push(json!({ "name": name, "secret": { "secretName": name, "items": items, "defaultMode": mode } }));
        // The volume's own root is writable by all, which sshd refuses.
        let mount = json!({ "name": name, "mountPath": self.directory, "subPath": ".ssh" });
        wiring.add(&Containers::All, Addition::Mount(mount));
    }

    fn companions(&self, job: JobView<'_>, membership: &Membership<'_>) -> Vec<Companion> {
        let keys = if self.private_key.is_empty() {
            ssh_keys::key_pair(membership)
        } else {
            Some((self.private_key.clone(), self.public_key.clone()))
        };
        let secret = keys.map(|(private, public)| {
            let contents = [private, public.clone(), public, config(job, self.port)];
            let files: serde_json::Value = FILES.into_iter().zip(contents).collect();
            Companion {
                resource: SECRET,
                name: job.object("ssh"),
                body: json!({ "stringData": files }),
                lifetime: Lifetime::Job,
                update_policy: UpdatePolicy::IfMissing,
            }
        });
        secret.into_iter().collect()
    }
}

/// Hosts are given as patterns, so that the file stays right when a task is scaled.
fn config(job: JobView<'_>, port: u16) -> String {
    let mut tasks: Vec<_> = job.spec.tasks.iter().collect();
    // The first match wins, and the pattern of task `a` also matches the pods of task `a-b`.
    tasks.sort_by_key(|task| Reverse(task.name.len()));
    let sections = tasks.into_iter().map(|task| {
        let hosts = job.hosts(task);
        let short = hosts.fixed_name().map_or_else(|| format!("{}-*", hosts.prefix()), str::to_owned);
        let subdomain = hosts.subdomain();
        format!("Host {short} !*.*\n  HostName %h.{subdomain}\nHost {short} {short}.{subdomain}\n  Port {port}\n")
    });
    sections.fold("StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n".to_owned(), |all, next| all + &next)
}
