//! Leader election on a Lease.
//!
//! Every change is a compare-and-swap, and no two hosts' clocks are compared. A candidate waits until it has seen the
//! Lease unchanged for its whole duration. Leadership ends after two thirds of that, counted from before the leader
//! asked for the renewal.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tracing::warn;
use trainyard_engine::resource::Resource;

use super::call::{Call, RequestError, Verb};
use super::client::Client;

const LEASE: &Resource = &Resource::new("coordination.k8s.io/v1", "Lease", "leases");
/// How often a standby looks at the Lease, which is how long a hand-over takes.
const POLL: Duration = Duration::from_secs(1);
/// How long a blind leader leaves the Lease free before it competes for it again. Every replica may be blind to one
/// kind, and the other kinds still need a leader.
const OFFER: Duration = Duration::from_secs(3);
/// The least time between two such offers.
const OFFER_INTERVAL: Duration = Duration::from_mins(2);
/// A new leader makes no offer for this long, because after an outage its watches return later than its Lease.
const SETTLING: Duration = Duration::from_secs(10);

/// The Lease that replicas compete for, and this one's part in it.
#[derive(Debug)]
pub struct Election {
    /// The Lease's namespace.
    pub namespace: String,
    /// The Lease's name.
    pub name: String,
    /// How many seconds it lasts without a renewal.
    pub seconds: u16,
    /// Who this process is. No other, earlier or later, may have the same.
    pub identity: String,
}

/// Another process's hold on the Lease.
#[derive(Clone, Debug, PartialEq)]
struct Rival {
    version: Value,
    expiry: Instant,
}

impl Election {
    /// Keeps the client's leadership in step with the Lease, and notifies `changed` whenever it may have changed. While
    /// this replica is `blind`, it offers the Lease to the others from time to time.
    pub(super) async fn campaign(&self, client: &Client, blind: &AtomicBool, changed: &Notify) -> Infallible {
        let (mut rival, mut warned_of, mut next_offer) = (None, None, Instant::now());
        loop {
            if !client.leadership.holds() {
                next_offer = next_offer.max(Instant::now() + SETTLING);
            }
            let result = self.try_to_hold(client, &mut rival).await;
            changed.notify_one();
            match &result {
                Err(failure) if failure.code() != Some(409) && !client.is_in_outage() => {
                    if warned_of.replace(failure.clone()).as_ref() != Some(failure) {
                        warn!("cannot use the Lease {}/{}, and will keep trying: {failure}", self.namespace, self.name);
                    }
                }
                _ => warned_of = None,
            }
            if result != Ok(true) {
                sleep(POLL.min(self.duration() / 5)).await;
            } else if blind.load(Ordering::Relaxed) && Instant::now() >= next_offer && client.slots.is_idle() {
                self.offer(client, changed).await;
                next_offer = Instant::now() + OFFER_INTERVAL;
            } else {
                sleep(self.duration() / 5).await;
            }
        }
    }

    /// Gives the other replicas time to take the Lease. No write may be in flight.
    async fn offer(&self, client: &Client, changed: &Notify) {
        warn!("a watch keeps failing, so the Lease is offered to a replica whose watches may work");
        client.leadership.revoke();
        changed.notify_one();
        if self.resign(client).await.is_ok() {
            sleep(OFFER).await;
        }
    }

    /// Frees the Lease for the next leader, if this process holds it.
    pub(super) async fn resign(&self, client: &Client) -> Result<(), RequestError> {
        while let Some(lease) = self.read(client).await?.filter(|lease| holder(lease) == self.identity) {
            match self.swap(client, &lease, json!({ "holderIdentity": "" })).await {
                // The last renewal was still on its way.
                Err(failure) if failure.is_outdated() => {}
                result => return result,
            }
        }
        Ok(())
    }

    /// Takes or renews the Lease, and tells whether it did.
    async fn try_to_hold(&self, client: &Client, rival: &mut Option<Rival>) -> Result<bool, RequestError> {
        let lease = self.read(client).await?;
        let now = Instant::now();
        *rival = self.rival(lease.as_ref(), rival.take(), now);
        if rival.as_ref().is_some_and(|rival| now < rival.expiry) {
            client.leadership.revoke();
            return Ok(false);
        }
        let spec = self.spec(lease.as_ref().unwrap_or(&Value::Null));
        if let Some(lease) = &lease {
            self.swap(client, lease, spec).await?;
        } else {
            let metadata = json!({ "name": self.name, "labels": { "app.kubernetes.io/name": "trainyard" } });
            let lease =
                json!({ "apiVersion": LEASE.api_version, "kind": LEASE.kind, "metadata": metadata, "spec": spec });
            self.send(client, Verb::Create(lease)).await?;
        }
        client.leadership.extend_to(now + self.duration() * 2 / 3);
        Ok(true)
    }

    /// Returns who else has a claim, given the Lease as it is now and the claim seen before.
    fn rival(&self, lease: Option<&Value>, before: Option<Rival>, now: Instant) -> Option<Rival> {
        // Deleting the Lease does not end its holder's leadership.
        let Some(lease) = lease else { return before };
        if holder(lease).is_empty() || holder(lease) == self.identity {
            return None;
        }
        let version = lease["metadata"]["resourceVersion"].clone();
        let seconds = lease["spec"]["leaseDurationSeconds"].as_u64().and_then(|seconds| seconds.try_into().ok());
        let expiry = now + Duration::from_secs(seconds.unwrap_or(self.seconds).into());
        before.filter(|before| before.version == version).or(Some(Rival { version, expiry }))
    }

    /// The fields that make a Lease ours from now. `lease` is null if there is none yet. The times are only for people
    /// to read.
    fn spec(&self, lease: &Value) -> Value {
        let now = MicroTime(Timestamp::now());
        let mut spec =
            json!({ "holderIdentity": self.identity, "leaseDurationSeconds": self.seconds, "renewTime": now });
        if holder(lease) != self.identity {
            let transitions = lease["spec"]["leaseTransitions"].as_i64();
            spec["acquireTime"] = json!(now);
            spec["leaseTransitions"] = json!(transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec
    }

    async fn read(&self, client: &Client) -> Result<Option<Value>, RequestError> {
        match self.send(client, Verb::GetWhole).await {
            Err(failure) if failure.code() == Some(404) => Ok(None),
            reply => Ok(Some(serde_json::from_slice(&reply?)?)),
        }
    }

    async fn swap(&self, client: &Client, lease: &Value, spec: Value) -> Result<(), RequestError> {
        let patch = json!({ "metadata": { "resourceVersion": lease["metadata"]["resourceVersion"] }, "spec": spec });
        self.send(client, Verb::MergePatch(patch)).await.map(drop)
    }

    async fn send(&self, client: &Client, verb: Verb) -> Result<Bytes, RequestError> {
        let call = Call { verb, resource: LEASE, namespace: self.namespace.clone(), name: self.name.clone() };
        client.send_at_once(&call, self.duration() / 3).await
    }

    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.into())
    }
}

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second at which the Lease may be taken, after seeing it in these states a second apart.
    fn free_at(states: &[Option<(&str, u32)>]) -> Option<u64> {
        let election = Election { namespace: String::new(), name: String::new(), seconds: 15, identity: "me".into() };
        let start = Instant::now();
        let rival = states.iter().zip(0..).fold(None, |rival, (state, second)| {
            let lease = state.map(|(holder, version)| {
                let long_ago = "1999-01-01T00:00:00Z";
                let spec = json!({ "holderIdentity": holder, "leaseDurationSeconds": 40, "renewTime": long_ago });
                json!({ "metadata": { "resourceVersion": version }, "spec": spec })
            });
            election.rival(lease.as_ref(), rival, start + Duration::from_secs(second))
        });
        rival.map(|rival| (rival.expiry - start).as_secs())
    }

    #[test]
    fn a_rivals_lease_lasts_its_own_duration_from_when_it_was_seen_to_change() {
        assert_eq!(free_at(&[Some(("other", 1)), Some(("other", 1))]), Some(40));
        assert_eq!(free_at(&[Some(("other", 1)), Some(("other", 2)), Some(("other", 2))]), Some(41));
    }

    #[test]
    fn a_lease_that_is_released_is_free_at_once_and_one_that_is_deleted_is_not() {
        assert_eq!(free_at(&[Some(("other", 1)), Some(("", 2))]), None);
        assert_eq!(free_at(&[Some(("other", 1)), None]), Some(40));
        assert_eq!(free_at(&[Some(("me", 1)), None]), None);
    }
}
