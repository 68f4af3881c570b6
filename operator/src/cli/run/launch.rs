//! Checks everything that a run would create, and then creates it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::sync::Mutex;
use trainyard_engine::resource::SECRET;

use super::check::{self, CheckedJob};
use super::{Args, namespace, others};
use crate::cli::api::{Applied, Filter};
use crate::cli::files::Manifests;
use crate::cli::job::Job;
use crate::cli::request::add_code;
use crate::cli::session::Session;
use crate::cli::snapshot::Snapshot;
use crate::cli::text::{DIM, styled};
use crate::cli::{delete, view};

const CANNOT_STORE: &str = "cannot store the code in a Secret";
/// How long an interrupted launch waits for the answer to a request that may create a job.
const LAST_ANSWER_WAIT: Duration = Duration::from_secs(10);

pub struct Submitter<'a> {
    pub session: &'a Session<'a>,
    replace: bool,
    /// Whether the jobs come from `--sweep`, and so are all of their sweep.
    is_sweep: bool,
    grace_seconds: Option<u32>,
    /// The jobs that a launch has created, until it is complete.
    provisional: RefCell<Vec<Job>>,
    /// Held from the request that stores a job until that job is on record.
    storing: Mutex<()>,
}

pub struct Started {
    pub job: Job,
    /// Whether an earlier run had created it.
    pub existed: bool,
}

impl<'a> Submitter<'a> {
    pub fn new(session: &'a Session<'a>, args: &Args) -> Self {
        Self {
            session,
            replace: args.replace,
            is_sweep: args.request.is_sweep(),
            grace_seconds: args.grace_period,
            provisional: RefCell::default(),
            storing: Mutex::default(),
        }
    }

    /// Checks every object, and then creates the jobs with their code.
    pub async fn launch(&self, mut manifests: Manifests, mut snapshot: Option<Snapshot>) -> Result<Vec<Started>> {
        let session = self.session;
        // Nothing is changed, least of all deleted, until every object is known to be acceptable.
        if let Some(snapshot) = &mut snapshot {
            self.prepare_code(&mut manifests, snapshot).await?;
        }
        let mut launches = check::jobs(session, &manifests, self.replace).await?;
        // Some jobs of a sweep may be run again from their manifests, and that is no reason to touch the others.
        let mut replaced = if self.is_sweep {
            check::names_are_the_sweep_s(&launches)?;
            check::rest_of_earlier_sweep(session, &launches, self.replace).await?
        } else {
            Vec::new()
        };
        replaced.extend(launches.iter_mut().filter_map(|it| it.earlier.take_if(|job| self.replace || job.is_leaving)));
        let kept: Vec<_> = launches.iter().filter_map(|launch| launch.earlier.as_ref()).collect();
        let intents = others::check(session, &manifests, &kept, &replaced).await?;

        for job in &replaced {
            delete::begin(session, job, self.grace_seconds).await?;
        }
        delete::wait_until_gone(session, &replaced).await?;
        // The other objects are applied before the jobs, so that no pod waits for its ConfigMap.
        others::apply(session, intents).await?;
        // A job that exists gets its new code first, since its edit is not undone if storing that fails.
        if let Some(snapshot) = &snapshot {
            self.store_code(snapshot, kept).await?;
        }
        let mut started = Vec::new();
        for launch in &launches {
            started.push(self.start(launch).await?);
        }
        // The code is stored after the jobs that own it, so that a run which is killed leaves no Secret without an owner.
        if let Some(snapshot) = &snapshot {
            let created = started.iter().filter(|started| !started.existed).map(|started| &started.job);
            self.store_code(snapshot, created.collect()).await?;
            session.screen.say([styled(DIM, format_args!("code sent: {}", snapshot.summary()))]);
        }
        self.provisional.take();
        Ok(started)
    }

    /// Waits until the launch can be dropped. The server may still carry out a request that is dropped, and the job
    /// that it creates would then be left without its code.
    pub async fn safe_to_interrupt(&self) {
        drop(tokio::time::timeout(LAST_ANSWER_WAIT, self.storing.lock()).await);
    }

    /// Deletes the jobs of a launch that failed or was interrupted. Their Secrets go with them.
    pub async fn undo_if_incomplete(&self) {
        for job in self.provisional.take() {
            match self.session.api.delete(&job).await {
                Ok(()) => self.session.screen.say([styled(DIM, format_args!("{} deleted again", job.handle()))]),
                Err(error) => self.session.screen.warn(&format!("{error:#}")),
            }
        }
    }

    async fn prepare_code(&self, manifests: &mut Manifests, snapshot: &mut Snapshot) -> Result<()> {
        let (api, mut namespaces) = (&self.session.api, BTreeSet::new());
        for (kind, document) in manifests.jobs() {
            let (namespace, name) = (namespace(self.session, document)?, document.text("/metadata/name"));
            namespaces.insert(namespace.to_owned());
            if !self.replace && !name.is_empty() {
                let earlier = api.jobs(&[kind], &Filter::named(namespace, name)).await?.jobs;
                earlier.iter().filter(|job| !job.is_leaving).for_each(|job| snapshot.reuse_name_of(job));
            }
        }
        add_code(manifests, snapshot)?;
        // The last part is the smallest. A namespace that is missing is reported with the job, unless the files create it.
        let Some(sample) = snapshot.secrets(&[]).pop() else { return Ok(()) };
        for namespace in namespaces {
            match api.target(SECRET, &namespace).dry().create_or_share(&sample).await {
                Err(error) if error.code == Some(403) => return Err(error).context(CANNOT_STORE),
                _ => {}
            }
        }
        Ok(())
    }

    async fn store_code(&self, snapshot: &Snapshot, jobs: Vec<&Job>) -> Result<()> {
        let mut owners = BTreeMap::<_, Vec<_>>::new();
        for job in jobs {
            owners.entry(&job.meta.namespace).or_default().push(job);
        }
        for (namespace, jobs) in owners {
            for secret in snapshot.secrets(&jobs) {
                self.session.api.target(SECRET, namespace).create_or_share(&secret).await.context(CANNOT_STORE)?;
            }
        }
        Ok(())
    }

    async fn start(&self, launch: &CheckedJob<'_>) -> Result<Started> {
        let CheckedJob { kind, document, target, earlier } = launch;
        let _storing = self.storing.lock().await;
        let stored = match earlier {
            Some(earlier) => target.update(&document.object, &earlier.object).await,
            None => target.create(&document.object).await,
        };
        let job = Job::read(kind, stored.map_err(|error| check::refusal(kind, document, &error))?)?;
        let done = match earlier {
            Some(_) if job.is_finished() => bail!(check::already_finished(&job)),
            Some(earlier) if earlier.meta.generation == job.meta.generation => {
                format!("is already under way ({})", view::state(&job))
            }
            Some(_) => {
                // A pod may have started since the check.
                check::pods_are_current(self.session, &job).await?;
                Applied::Configured.to_string()
            }
            None => {
                self.provisional.borrow_mut().push(Job::read(kind, job.object.clone())?);
                Applied::Created.to_string()
            }
        };
        self.session.screen.say([styled(DIM, format_args!("{} {done}", job.handle()))]);
        Ok(Started { job, existed: earlier.is_some() })
    }
}
