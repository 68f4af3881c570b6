//! The leader's connections to agents. Each passes on the order that the job's latest plan has for it, and puts what the
//! agent says into the cache.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tracing::debug;
use trainyard_agent::protocol::{Message, Order};
use trainyard_engine::agents::{Command, News};
use trainyard_engine::blueprint::JobMeta;
use trainyard_engine::kinds::{Kind, StoredJob};

use super::cache::JobId;
use super::shared::Shared;
use crate::connect::agent::Connection;

/// How many connections are being opened at a time. A new leader has all of them to open.
const MOST_OPENING: usize = 32;
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const RETRY_AFTER_A_BREAK: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(20);
/// An API server that is starting forbids everything for a moment, so a refusal counts only if it lasts this long.
const LASTING_REFUSAL: Duration = Duration::from_secs(3);
/// An agent has only a few things to say about each order. Beyond that, a connection is read once a second.
const MESSAGES_PER_ORDER: u32 = 8;

pub struct Agents {
    shared: Arc<Shared>,
    /// Each job's links, by the UID of the pod.
    links: HashMap<JobId, HashMap<String, Link>>,
    tasks: JoinSet<()>,
    limits: Arc<Limits>,
}

struct Limits {
    connections: Semaphore,
    opening: Semaphore,
}

/// The operator's end of one agent's connection, which is closed when this is dropped.
struct Link {
    wishes: watch::Sender<Wishes>,
    task: AbortHandle,
}

#[derive(Clone, Copy, PartialEq)]
struct Wishes {
    order: Order,
    /// How often stacks have been asked for.
    surveys: u64,
}

/// The task that keeps one connection open.
struct Keeper {
    shared: Arc<Shared>,
    kind: &'static Kind,
    job: Arc<JobMeta>,
    pod: String,
    uid: String,
    wishes: watch::Receiver<Wishes>,
    surveys_sent: u64,
}

impl Agents {
    pub fn new(shared: Arc<Shared>) -> Self {
        let connections = Semaphore::new(shared.options.agent_connections);
        let limits = Arc::new(Limits { connections, opening: Semaphore::new(MOST_OPENING) });
        Self { shared, links: HashMap::new(), tasks: JoinSet::new(), limits }
    }

    /// Connects to the agents that a job's plan lists, and to no others of that job.
    pub fn command(&mut self, id: &JobId, job: &StoredJob, commands: Vec<Command>) {
        let mut old = self.links.remove(id).unwrap_or_default();
        let mut links = HashMap::with_capacity(commands.len());
        for Command { pod, uid, order } in commands {
            let link = old.remove(&uid).unwrap_or_else(|| {
                let (sender, wishes) = watch::channel(Wishes { order, surveys: 0 });
                let (shared, kind, job, uid) = (self.shared.clone(), job.kind, job.meta.clone(), uid.clone());
                let keeper = Keeper { shared, kind, job, pod, uid, wishes, surveys_sent: 0 };
                Link { wishes: sender, task: self.tasks.spawn(keeper.run(self.limits.clone())) }
            });
            link.wishes.send_if_modified(|wishes| std::mem::replace(&mut wishes.order, order) != order);
            links.insert(uid, link);
        }
        if !links.is_empty() {
            self.links.insert(id.clone(), links);
        }
        while self.tasks.try_join_next().is_some() {}
    }

    pub fn ask_for_stacks(&self, job: &JobId, uids: &[String]) {
        for link in uids.iter().filter_map(|uid| self.links.get(job)?.get(uid)) {
            link.wishes.send_modify(|wishes| wishes.surveys += 1);
        }
    }

    pub fn forget(&mut self, job: &JobId) {
        self.links.remove(job);
    }

    /// Leaves the agents to another leader.
    pub fn close_all(&mut self) {
        self.links.clear();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Keeper {
    async fn run(mut self, limits: Arc<Limits>) {
        if limits.connections.available_permits() == 0 {
            self.tell(News::Obstacle("the operator has as many agents as its --agent-connections allows"));
        }
        let Ok(_connection) = limits.connections.acquire().await else { return };
        let (mut delay, mut forbidden_since) = (FIRST_RETRY, None);
        loop {
            let opening = limits.opening.acquire().await;
            // This future is large, and is needed only for a moment.
            let opened =
                timeout(OPEN_TIMEOUT, Box::pin(self.shared.client.connect_to_agent(&self.job.namespace, &self.pod)))
                    .await;
            drop(opening);
            let is_forbidden = matches!(&opened, Ok(Err(kube::Error::Api(status))) if status.code == 403);
            forbidden_since = is_forbidden.then(|| forbidden_since.unwrap_or_else(Instant::now));
            if forbidden_since.is_some_and(|since| since.elapsed() >= LASTING_REFUSAL) {
                self.tell(News::Obstacle("the operator lacks the right to use pods/portforward"));
            }
            let error = match opened {
                Ok(Ok(connection)) => match self.converse(connection, &mut delay).await {
                    Ok(()) => return,
                    Err(error) => error.to_string(),
                },
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer".to_owned(),
            };
            let (kind, JobMeta { namespace, name, .. }) = (self.kind.resource.kind, &*self.job);
            debug!(kind, namespace, job = name, pod = self.pod, "no connection to its agent: {error}");
            // A new order is worth another try at once.
            self.wishes.mark_unchanged();
            if timeout(delay, self.wishes.changed()).await.is_err() {
                delay = (delay * 2).min(LONGEST_RETRY);
            }
        }
    }

    /// Talks to the agent until the connection fails, or the link is dropped.
    async fn converse(&mut self, mut connection: Connection, retry_delay: &mut Duration) -> Result<()> {
        connection.send(Order::Attach).await?;
        self.wishes.mark_changed();
        let mut allowance = MESSAGES_PER_ORDER;
        loop {
            let next_message = async {
                if allowance == 0 {
                    sleep(Duration::from_secs(1)).await;
                }
                connection.receive().await
            };
            tokio::select! {
                biased;
                changed = self.wishes.changed() => {
                    if changed.is_err() {
                        return Ok(());
                    }
                    let Wishes { order, surveys } = *self.wishes.borrow_and_update();
                    connection.send(order).await?;
                    if std::mem::replace(&mut self.surveys_sent, surveys) != surveys {
                        connection.send(Order::Stacks).await?;
                    }
                    allowance = MESSAGES_PER_ORDER;
                }
                message = next_message => {
                    allowance = allowance.saturating_sub(1);
                    match message? {
                        Some(Message::Report(report)) => self.tell(News::Report(report)),
                        Some(Message::Stacks(stacks)) => self.tell(News::Stacks(stacks)),
                        None => continue,
                    }
                    *retry_delay = RETRY_AFTER_A_BREAK;
                }
            }
        }
    }

    fn tell(&self, news: News) {
        self.shared.cache.lock().agent_said(&self.job.uid, &self.uid, news);
        self.shared.wake.notify_one();
    }
}
