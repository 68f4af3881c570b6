//! `spec.volumes`: claims that exist, and claims that the job creates.

use std::collections::BTreeSet;

use serde_json::json;
use trainyard_api::volcano::Volume;

use super::plugins::JobView;
use crate::blueprint::{Companion, Containers, Lifetime, UpdatePolicy, Wiring};
use crate::resource::CLAIM;

/// Each volume with the name of its claim. A claim that is listed twice counts once.
pub fn claims(job: JobView<'_>) -> impl Iterator<Item = (String, &Volume)> {
    let named = job.spec.volumes.iter().enumerate().map(move |(position, volume)| {
        if !volume.volume_claim_name.is_empty() {
            return (volume.volume_claim_name.clone(), volume);
        }
        // The UID keeps a job from finding the claim of an earlier one of its name.
        let unique: String = job.meta.uid.chars().filter(char::is_ascii_alphanumeric).take(10).collect();
        (format!("{}-pvc-{unique}{position:02}", job.meta.name), volume)
    });
    let mut seen = BTreeSet::new();
    named.filter(move |(claim, _)| seen.insert(claim.clone()))
}

/// Mounts the claims in every regular container.
pub fn wire(job: JobView<'_>, wiring: &mut Wiring) {
    for (position, (claim, volume)) in claims(job).enumerate() {
        let name = format!("volcano-claim-{position}");
        wiring.volumes.push(json!({ "name": name, "persistentVolumeClaim": { "claimName": claim } }));
        wiring.mount(&Containers::Regular, &name, &volume.mount_path);
    }
}

/// The claims to create.
pub fn companions(job: JobView<'_>) -> impl Iterator<Item = Companion> {
    claims(job).filter_map(|(name, volume)| {
        let body = json!({ "spec": volume.volume_claim.as_ref()? });
        Some(Companion { resource: CLAIM, name, body, lifetime: Lifetime::Job, update_policy: UpdatePolicy::IfMissing })
    })
}
