//! A cluster, its users' jobs and two operators, and how they are wired together.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use anyhow::{Result, anyhow, bail};
use serde_json::json;
use trainyard::cluster::{Call, RequestError, Verb};
use trainyard_api::common::JobStatus;
use trainyard_engine::kinds::{KINDS, Settings};
use trainyard_engine::resource::{COSCHEDULING_POD_GROUP, CRD, POD, VOLCANO_COMMAND, VOLCANO_POD_GROUP, VOLCANO_QUEUE};

use crate::journal::Journal;
use crate::model::{Cluster, Life, Process, text};
use crate::operator::{Move, Operator, Reply, Request};
use crate::oracle::{self, Record};
use crate::quota::Kueue;
use crate::scenario::{Scenario, Watches};
use crate::spec::Spec;

/// Far more than any honest reaction takes.
const MOST_MOVES: u32 = 3000;

pub struct World {
    pub cluster: Cluster,
    /// The latest job of each name.
    pub jobs: Vec<Record>,
    pub leader: Operator,
    pub standby: Operator,
    pub journal: Journal,
    /// How many writes are answered before a reply is lost, and whether that write takes effect.
    pub reply_to_lose: Option<(u32, bool)>,
    /// The UID of the job that last lost a process.
    pub last_hurt: String,
    /// How many writes the operators have sent.
    pub writes_sent: u32,
    /// Kueue, in the runs that have it. It then judges the writes in place of the usual oracle.
    pub kueue: Option<Kueue>,
    order: u64,
    pub settings: Settings,
}

/// Plays a scenario to its end, or to the first broken promise.
pub fn play(scenario: &Scenario) -> (Journal, Result<()>) {
    let mut world = World::new(scenario);
    let run = AssertUnwindSafe(|| {
        scenario.steps.iter().try_for_each(|&step| world.take(step))?;
        world.journal.reached_by_steps = world.journal.reached.clone();
        world.settle()
    });
    let verdict = catch_unwind(run).unwrap_or_else(|_| Err(anyhow!("the run panicked")));
    (world.journal, verdict)
}

impl World {
    pub fn new(scenario: &Scenario) -> Self {
        let mut cluster = Cluster { skews: scenario.skews.clone(), ..Cluster::default() };
        for kind in KINDS {
            cluster.set_served(kind.resource, true);
        }
        let apis = match scenario.gang {
            Some("volcano") => vec![VOLCANO_COMMAND, VOLCANO_POD_GROUP, VOLCANO_QUEUE],
            Some(_) => vec![VOLCANO_COMMAND, COSCHEDULING_POD_GROUP],
            None => vec![VOLCANO_COMMAND],
        };
        for api in apis {
            cluster.store.create(CRD, json!({ "metadata": { "name": api.crd_name() } }));
        }
        cluster
            .store
            .create(VOLCANO_QUEUE, json!({ "metadata": { "name": "default" }, "status": { "state": "Open" } }));
        cluster.fill_quota(false);
        cluster.store.updates.clear();
        let settings = Settings {
            gang_scheduler: scenario.gang.map(str::to_owned),
            read_logs: scenario.logs,
            ..Settings::default()
        };
        let mut world = Self {
            leader: Operator::start(&cluster, settings.clone(), scenario.rush),
            standby: Operator::start(&cluster, settings.clone(), scenario.rush),
            cluster,
            jobs: Vec::new(),
            journal: Journal::default(),
            reply_to_lose: None,
            last_hurt: String::new(),
            writes_sent: 0,
            kueue: None,
            order: scenario.order,
            settings,
        };
        for (name, spec) in ["a", "b", "c"].into_iter().zip(&scenario.jobs) {
            let job = world.submit(name, spec.clone());
            world.jobs.push(job);
        }
        world.publish();
        world
    }

    pub fn submit(&mut self, name: &'static str, spec: Spec) -> Record {
        let manifest = json!({ "metadata": { "name": name }, "spec": spec.manifest() });
        Record::new(name, self.cluster.store.create(spec.kind.resource(), manifest), spec)
    }

    /// Hands what has changed to the watches.
    pub fn publish(&mut self) {
        let now = self.cluster.store.moment();
        for update in std::mem::take(&mut self.cluster.store.updates) {
            let uid = text(&update.object, "uid");
            let life = self.cluster.lives.iter_mut().find(|life| update.resource == POD && life.uid == uid);
            let sight = life.map(|life| {
                life.follow(&update, now);
                life.sight()
            });
            let update = Rc::new(update);
            self.leader.offer(&update, sight);
            self.standby.offer(&update, sight);
        }
    }

    /// Lets the leader make some moves, and tells whether it then has nothing to do.
    pub fn work(&mut self, moves: u32, mut seed: u64) -> Result<bool> {
        for _ in 0..moves {
            let mut choices = self.leader.moves();
            if choices.is_empty() {
                return Ok(true);
            }
            for shift in [|x: u64| x << 13, |x| x >> 7, |x| x << 17] {
                seed ^= shift(seed);
            }
            match choices.swap_remove(usize::try_from(seed >> 40)? % choices.len()) {
                Move::Hear(watch_spec) => self.leader.hear(watch_spec),
                Move::List(watch_spec) => {
                    self.journal.reach("kind listed again");
                    self.leader.list(&self.cluster, watch_spec);
                }
                Move::Relist => {
                    self.journal.note("a pass has asked for new lists");
                    self.journal.reach("relist asked for");
                    self.leader.relist_all(&self.cluster);
                }
                Move::Pass(job) => {
                    self.note_staleness(&job);
                    self.leader.begin_pass(&job, self.cluster.store.moment());
                }
                Move::ReadLog(position) => {
                    let was_answered = self.leader.read_log(&self.cluster, position);
                    self.journal.reach_if(!was_answered, "log unreadable");
                }
                Move::TakeReply(position) => self.leader.take_reply(position),
                Move::Arrive(position) => {
                    let request = self.leader.requests.remove(position);
                    let overtakes = self.leader.requests[..position].iter().any(|other| other.job == request.job);
                    self.journal.reach_if(overtakes, "requests reordered");
                    let reply = self.transmit(&request)?;
                    self.leader.answer(request, reply);
                }
            }
        }
        Ok(false)
    }

    /// Notes what the API server shows of a job's pods that the pass about to begin has not been shown.
    fn note_staleness(&mut self, job: &str) {
        for life in self.cluster.lives.iter().filter(|life| life.job == job && !life.gone) {
            let (sight, Life { reported, .. }) = (self.leader.sight_of(life), life);
            let exited_0 = matches!(reported.process, Process::Exited { code: 0, .. });
            self.journal.reach_if(reported.started && !sight.started, "pass unaware of a start");
            self.journal.reach_if(exited_0 && sight.verdict.is_none(), "pass unaware of a success");
        }
    }

    pub fn drain(&mut self) -> Result<()> {
        if !self.work(MOST_MOVES, self.order.wrapping_mul(self.cluster.store.version))? {
            bail!("promise 7: the operator spins, with no time passing");
        }
        Ok(())
    }

    /// Kills the leader. `arrivals` has a bit for each request in flight.
    pub fn replace_leader(&mut self, arrivals: u64, by_standby: bool) -> Result<()> {
        self.journal.reach_if(self.leader.is_in_a_pass(), "crash within a pass");
        for (position, request) in std::mem::take(&mut self.leader.requests).iter().enumerate() {
            if arrivals >> (position % 64) & 1 == 1 {
                drop(self.serve(request)?);
            }
        }
        self.restore_labels();
        self.leader = Operator::start(&self.cluster, self.settings.clone(), self.leader.rush);
        if by_standby {
            std::mem::swap(&mut self.leader, &mut self.standby);
            self.journal.reach_if(self.leader.lags(Watches::Pods), "stale standby took over");
        }
        Ok(())
    }

    fn transmit(&mut self, request: &Request) -> Result<Reply> {
        match self.reply_to_lose.filter(|_| request.call.verb.writes()) {
            Some((0, takes_effect)) => {
                self.reply_to_lose = None;
                if takes_effect {
                    drop(self.serve(request)?);
                }
                self.journal.note(format_args!("no reply to {}", describe(&request.call)));
                self.journal.reach(if takes_effect { "reply lost" } else { "request lost" });
                return Ok(Err(RequestError::Unanswered("timed out".to_owned())));
            }
            Some((after, takes_effect)) => self.reply_to_lose = Some((after - 1, takes_effect)),
            None => {}
        }
        self.serve(request)
    }

    fn serve(&mut self, request: &Request) -> Result<Reply> {
        let call = &request.call;
        let (version, target) =
            (self.cluster.store.version, self.cluster.store.get(call.resource, &call.name).cloned());
        if let Some(banned) = target.as_ref().and_then(|target| self.cluster.ban_on(&call.verb, target)) {
            self.journal.reach(format!("{banned:?} banned"));
        }
        let reply = self.cluster.serve(call);
        let refusal = reply.as_ref().err().map(|failure| format!(" => {failure}")).unwrap_or_default();
        self.journal.note(format_args!("{}{refusal}", describe(call)));
        self.writes_sent += u32::from(call.verb.writes());
        if let Some(code) = reply.as_ref().err().and_then(RequestError::code) {
            self.journal.reach(format!("{} refused with {code}", call.verb.name()));
        }
        let mut job = self.jobs.iter_mut().find(|job| job.uid == request.job);
        if reply.is_ok() && call.verb.writes() {
            if let (Verb::Create(_), true) = (&call.verb, call.resource == POD) {
                let life = self.cluster.lives.last_mut().unwrap();
                life.has_sidecar = job.as_ref().is_some_and(|job| job.spec.sidecar);
                life.sigterm_code = if job.as_ref().is_some_and(|job| job.spec.checkpoints) { 0 } else { 143 };
            }
            let write =
                oracle::Write { request, target: target.as_ref(), changed: self.cluster.store.version > version };
            match &mut self.kueue {
                Some(kueue) => kueue.check_write(&write, &self.cluster, &mut self.journal)?,
                None => oracle::check_write(&write, job.take(), &self.cluster, &mut self.journal)?,
            }
        }
        self.publish();
        Ok(reply.map(|reply| serde_json::to_vec(&reply).unwrap().into()))
    }
}

fn describe(call: &Call) -> String {
    let Call { verb, resource, name, .. } = call;
    let Verb::WriteStatus { status, .. } = verb else { return format!("{} {} {name}", verb.name(), resource.kind) };
    let JobStatus { phase, reason, attempt, restarts, disruptions, message, ledger, replica_statuses, .. } =
        oracle::common_status(status);
    let roles = replica_statuses.iter().map(|(name, it)| {
        format!(
            " {name}[started {} done {} incarnations {}]",
            it.started_indexes, it.completed_indexes, it.incarnations
        )
    });
    format!(
        "status {name}: {} {reason} attempt {attempt}{}, {restarts} restarts, {disruptions} disruptions{} {message:?}",
        phase.map(|phase| phase.to_string()).unwrap_or_default(),
        if ledger.incident_open { " (incident open)" } else { "" },
        roles.collect::<String>(),
    )
}
