//! One operator process: the real cache and passes, with their watches and requests in the simulation's hands.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::rc::Rc;
use std::sync::mpsc;
use std::task::{self, Poll, Waker};

use bytes::Bytes;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use trainyard::cluster::pass::{self, Context, Outcome};
use trainyard::cluster::wire::Encoded;
use trainyard::cluster::{Cache, Call, Change, RequestError, Server, Topic, Verb, WatchSpec};
use trainyard_engine::kinds::{KINDS, Kind, Settings};
use trainyard_engine::logs::{Answer, LogRead};
use trainyard_engine::resource::{POD, Resource};

use crate::model::{Clock, Cluster, Life, Moment, Sight, Update, Verdict, metadata_of, owner_of, text};
use crate::scenario::Watches;

pub type Reply = Result<Bytes, RequestError>;
/// What a process has been shown of pods, by their UIDs. It is kept for the oracle.
pub type Sights = BTreeMap<String, Sight>;

/// What one watch has yet to show.
type Backlog = VecDeque<(Rc<Update>, Option<Sight>)>;

pub struct Request {
    pub call: Call,
    /// The UID of the job whose pass it is.
    pub job: String,
    /// What the process had been shown when that pass began.
    pub sights: Rc<Sights>,
    pub began: Moment,
    reply_to: oneshot::Sender<Reply>,
}

/// One pass's connection to the server.
struct Line {
    job: String,
    sights: Rc<Sights>,
    began: Moment,
    outbox: mpsc::Sender<Request>,
    rush: bool,
}

impl Server for Line {
    async fn send(&self, call: Call) -> Reply {
        let (reply_to, reply) = oneshot::channel();
        let (job, sights) = (self.job.clone(), self.sights.clone());
        self.outbox.send(Request { call, job, sights, began: self.began, reply_to }).unwrap();
        reply.await.unwrap()
    }

    fn is_busy(&self) -> bool {
        self.rush
    }
}

/// Something that the process can do next.
#[derive(Clone, Debug)]
pub enum Move {
    Hear(WatchSpec),
    /// Starts a watch that a kind needs now.
    List(WatchSpec),
    /// Starts all watches anew, because a pass has asked for that.
    Relist,
    TakeReply(usize),
    Arrive(usize),
    ReadLog(usize),
    Pass(String),
}

pub struct Operator {
    pub rush: bool,
    pub stalled: BTreeSet<Watches>,
    /// Requests on their way to the server.
    pub requests: Vec<Request>,
    /// When each job has asked to be woken, in milliseconds.
    pub alarms: BTreeMap<String, i64>,
    replies: Vec<(Request, Reply)>,
    /// The reads of logs that are under way, each with the UID of its job.
    log_reads: Vec<(String, LogRead)>,
    passes: BTreeMap<String, LocalBoxFuture<'static, Outcome>>,
    dirty: BTreeSet<String>,
    backlogs: BTreeMap<WatchSpec, Backlog>,
    /// The kinds whose CRD is ours, with the watches that each needs.
    served: Vec<(&'static Kind, BTreeSet<WatchSpec>)>,
    /// The watches that are needed and have not been listed yet.
    unlisted: BTreeSet<WatchSpec>,
    must_relist: bool,
    sights: Sights,
    cache: Rc<Mutex<Cache>>,
    settings: Settings,
    clock: Clock,
    wire: (mpsc::Sender<Request>, mpsc::Receiver<Request>),
}

impl Operator {
    pub fn start(cluster: &Cluster, settings: Settings, rush: bool) -> Self {
        let mut operator = Self {
            rush,
            stalled: BTreeSet::new(),
            requests: Vec::new(),
            alarms: BTreeMap::new(),
            replies: Vec::new(),
            log_reads: Vec::new(),
            passes: BTreeMap::new(),
            dirty: BTreeSet::new(),
            backlogs: BTreeMap::new(),
            served: Vec::new(),
            unlisted: BTreeSet::new(),
            must_relist: false,
            sights: Sights::new(),
            cache: Rc::default(),
            settings,
            clock: cluster.store.clock.clone(),
            wire: mpsc::channel(),
        };
        operator.list(cluster, WatchSpec::CRDS);
        // Jobs come first, so that nothing has been shown yet that listing them could count as forgotten.
        let mut watch_specs = Vec::from_iter(operator.unlisted.clone());
        watch_specs.sort_by_key(|watch_spec| watch_spec.topic != Topic::Jobs);
        for watch_spec in watch_specs {
            operator.list(cluster, watch_spec);
        }
        operator
    }

    pub fn offer(&mut self, update: &Rc<Update>, sight: Option<Sight>) {
        for (_, backlog) in
            self.backlogs.iter_mut().filter(|(watch_spec, _)| selects(**watch_spec, update.resource, &update.object))
        {
            backlog.push_back((update.clone(), sight));
        }
    }

    /// Whether some of these watches have not shown all that has happened.
    pub fn lags(&self, watches: Watches) -> bool {
        self.backlogs.iter().any(|(watch_spec, backlog)| class(*watch_spec) == watches && !backlog.is_empty())
    }

    /// Skips whatever these watches have not shown.
    pub fn relist(&mut self, cluster: &Cluster, watches: Watches) {
        for watch_spec in self.watch_specs(watches) {
            // A list of the CRDs can end other watches.
            if self.backlogs.contains_key(&watch_spec) {
                self.list(cluster, watch_spec);
            }
        }
    }

    /// The new watches are on new connections, so none of them is silent.
    pub fn relist_all(&mut self, cluster: &Cluster) {
        self.must_relist = false;
        self.stalled.clear();
        for watches in [Watches::Jobs, Watches::Pods, Watches::Others] {
            self.relist(cluster, watches);
        }
    }

    pub fn list(&mut self, cluster: &Cluster, watch_spec: WatchSpec) {
        let is_new = self.unlisted.remove(&watch_spec);
        self.backlogs.insert(watch_spec, VecDeque::new());
        let mut uids = HashSet::new();
        for object in
            cluster.store.list(watch_spec.resource).filter(|object| selects(watch_spec, watch_spec.resource, object))
        {
            self.cache.lock().apply(watch_spec, Change::Listed(Encoded::Json(&render(watch_spec, object)))).unwrap();
            uids.insert(text(object, "uid").to_owned());
        }
        self.apply(watch_spec, Change::ListEnded { version: cluster.store.version, uids: &uids });
        for life in &cluster.lives {
            if watch_spec.resource == POD && watch_spec.topic == Topic::Owned(life.label.0) {
                self.see_listed(life);
            } else if is_new && watch_spec.resource.kind == life.job_kind {
                self.sights.entry(life.uid.clone()).and_modify(|sight| sight.forgotten = true);
            }
        }
        if is_new {
            let cache = self.cache.lock();
            let needs_it = |kind| {
                self.served.iter().any(|(served, watch_specs)| *served == kind && watch_specs.contains(&watch_spec))
            };
            self.dirty.extend(cache.jobs().filter(|(_, job)| needs_it(job.kind)).map(|(id, _)| id.to_string()));
        }
    }

    fn see_listed(&mut self, life: &Life) {
        let too_early = !self.knows(&life.job);
        if !life.gone && !life.unlabelled {
            self.see(&life.uid, life.sight());
        } else if let Some(sight) = self.sights.get_mut(&life.uid).filter(|_| life.gone) {
            sight.verdict.get_or_insert(Verdict::Lost);
            sight.too_early |= too_early;
        }
    }

    pub fn sight_of(&self, life: &Life) -> Sight {
        self.sights.get(&life.uid).copied().unwrap_or_default()
    }

    /// Whether it has been shown a pod and its job, and is not about to forget them.
    pub fn is_in_step_on(&self, life: &Life) -> bool {
        let knows_the_crds = self.backlogs[&WatchSpec::CRDS].is_empty() && self.unlisted.is_empty();
        knows_the_crds && self.knows(&life.job) && self.sights.contains_key(&life.uid)
    }

    pub fn catch_up(&mut self, watches: Watches) {
        for watch_spec in self.watch_specs(watches) {
            while self.backlogs.get(&watch_spec).is_some_and(|backlog| !backlog.is_empty()) {
                self.hear(watch_spec);
            }
        }
    }

    pub fn moves(&self) -> Vec<Move> {
        let audible = self
            .backlogs
            .iter()
            .filter(|(watch_spec, it)| !it.is_empty() && !self.stalled.contains(&class(**watch_spec)));
        let due = self.alarms.iter().filter(|(_, at)| **at <= self.clock.millis()).map(|(job, _)| job);
        let waiting = self.dirty.iter().chain(due).filter(|job| !self.passes.contains_key(*job));
        (audible.map(|(watch_spec, _)| Move::Hear(*watch_spec)))
            .chain(self.unlisted.iter().copied().map(Move::List))
            .chain(self.must_relist.then_some(Move::Relist))
            .chain((0..self.replies.len()).map(Move::TakeReply))
            .chain((0..self.requests.len()).map(Move::Arrive))
            .chain((0..self.log_reads.len()).map(Move::ReadLog))
            .chain(waiting.cloned().map(Move::Pass))
            .collect()
    }

    pub fn is_in_a_pass(&self) -> bool {
        !self.passes.is_empty()
    }

    pub fn hear(&mut self, watch_spec: WatchSpec) {
        let (update, sight) = self.backlogs.get_mut(&watch_spec).and_then(VecDeque::pop_front).unwrap();
        let json = render(watch_spec, &update.object);
        let object = Encoded::Json(&json);
        self.apply(watch_spec, if update.deleted { Change::Deleted(object) } else { Change::Put(object) });
        if let Some(sight) = sight.filter(|_| !update.unlabelled) {
            let too_early = update.deleted && !self.knows(owner_of(&update.object).unwrap());
            self.see(text(&update.object, "uid"), Sight { too_early, ..sight });
        }
    }

    pub fn begin_pass(&mut self, job: &str, began: Moment) {
        self.dirty.remove(job);
        self.alarms.remove(job);
        if !self.has_listed_all_for(job) {
            return;
        }
        let line = Line {
            job: job.to_owned(),
            sights: Rc::new(self.sights.clone()),
            began,
            outbox: self.wire.0.clone(),
            rush: self.rush,
        };
        let (cache, settings, clock) = (self.cache.clone(), self.settings.clone(), self.clock.clone());
        let pass = async move {
            let clock = &move || clock.now();
            pass::run(
                &Context { cache: &cache, server: &line, settings: &settings, clock, entropy: [7; 32] },
                &line.job,
            )
            .await
        };
        self.passes.insert(job.to_owned(), pass.boxed_local());
        self.poll(job);
    }

    /// Tells whether the kubelet answered.
    pub fn read_log(&mut self, cluster: &Cluster, position: usize) -> bool {
        let ((job, read), now) = (self.log_reads.remove(position), self.clock.now());
        let reply = cluster.log(&read.pod, &read.parameters().into_iter().collect());
        let answer = reply.as_ref().map_or(Answer::UNREADABLE, |reply| read.answer(reply.as_bytes()));
        self.cache.lock().log_was_read(&job, read, answer, now, now);
        self.take_news();
        reply.is_some()
    }

    /// Puts a reply on its way.
    pub fn answer(&mut self, request: Request, reply: Reply) {
        self.replies.push((request, reply));
    }

    pub fn take_reply(&mut self, position: usize) {
        let (request, reply) = self.replies.remove(position);
        if let (Verb::Delete(options), true) = (&request.call.verb, reply.is_ok())
            && let Some(sight) = options["preconditions"]["uid"].as_str().and_then(|uid| self.sights.get_mut(uid))
        {
            sight.seen_leaving |= sight.apparent.is_none();
        }
        request.reply_to.send(reply).unwrap();
        self.poll(&request.job);
    }

    fn poll(&mut self, job: &str) {
        let pass = self.passes.get_mut(job).unwrap();
        if let Poll::Ready(outcome) = pass.poll_unpin(&mut task::Context::from_waker(Waker::noop())) {
            self.passes.remove(job);
            self.log_reads.extend(outcome.log_reads.into_iter().map(|read| (job.to_owned(), read)));
            self.must_relist |= outcome.relist;
            // Rounded up, so that the time has come when the alarm rings.
            let millis = |wake: k8s_openapi::jiff::Timestamp| (wake.as_microsecond() + 999) / 1000;
            self.alarms.extend(outcome.wake.map(|wake| (job.to_owned(), millis(wake))));
        }
        self.requests.extend(self.wire.1.try_iter());
        self.take_news();
    }

    fn apply(&mut self, watch_spec: WatchSpec, change: Change<'_>) {
        self.cache.lock().apply(watch_spec, change).unwrap();
        self.take_news();
    }

    fn take_news(&mut self) {
        let news = self.cache.lock().take_news();
        self.dirty.extend(news.dirty.iter().map(ToString::to_string));
        if news.crds {
            self.follow_crds();
            self.take_news();
        }
    }

    /// Watches exactly what the kinds need whose CRD is ours, as the operator's main loop does.
    fn follow_crds(&mut self) {
        let mut cache = self.cache.lock();
        let ours = KINDS.iter().copied().filter(|kind| cache.crd_is_ours(&kind.resource.crd_name()) == Some(true));
        self.served = ours
            .map(|kind| (kind, WatchSpec::of_kind(kind, &self.settings, |name| cache.crd_is_ours(name).is_some())))
            .collect();
        let needed: BTreeSet<_> =
            self.served.iter().flat_map(|(_, watch_specs)| watch_specs).copied().chain([WatchSpec::CRDS]).collect();
        for (watch_spec, _) in self.backlogs.extract_if(.., |watch_spec, _| !needed.contains(watch_spec)) {
            cache.forget(watch_spec);
        }
        self.unlisted = needed.into_iter().filter(|watch_spec| !self.backlogs.contains_key(watch_spec)).collect();
    }

    fn has_listed_all_for(&self, job: &str) -> bool {
        let kind = self.cache.lock().job(job).map(|job| job.kind);
        self.served.iter().any(|(served, watch_specs)| Some(*served) == kind && watch_specs.is_disjoint(&self.unlisted))
    }

    fn knows(&self, job: &str) -> bool {
        self.cache.lock().job(job).is_some()
    }

    fn see(&mut self, uid: &str, sight: Sight) {
        let known = self.sights.entry(uid.to_owned()).or_default();
        *known = known.followed_by(sight);
    }

    fn watch_specs(&self, watches: Watches) -> Vec<WatchSpec> {
        self.backlogs.keys().copied().filter(|watch_spec| class(*watch_spec) == watches).collect()
    }
}

fn class(watch_spec: WatchSpec) -> Watches {
    match watch_spec.topic {
        Topic::Jobs => Watches::Jobs,
        _ if watch_spec.resource == POD => Watches::Pods,
        _ => Watches::Others,
    }
}

fn selects(watch_spec: WatchSpec, resource: &Resource, object: &Value) -> bool {
    watch_spec.resource == resource
        && match watch_spec.topic {
            Topic::Owned(label) => object["metadata"]["labels"][label].is_string(),
            _ => true,
        }
}

fn render(watch_spec: WatchSpec, object: &Value) -> String {
    let rendered = if watch_spec.is_metadata_only() {
        serde_json::to_string(&metadata_of(object))
    } else {
        serde_json::to_string(object)
    };
    rendered.unwrap()
}
