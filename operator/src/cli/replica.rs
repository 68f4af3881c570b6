//! Which one pod a command is about.

use anyhow::{Context, Result, bail, ensure};

use super::job::{Job, Replica};
use super::select::JobName;
use super::session::Session;
use super::view;

#[derive(Debug, clap::Args)]
pub struct ReplicaChoice {
    /// NAME, or KIND/NAME where two kinds have the name
    job: JobName,
    /// The replica's role, such as worker [default: the leader's]
    #[arg(short, long)]
    role: Option<String>,
    /// The replica's index in its role [default: 0]
    #[arg(short, long, value_name = "N")]
    index: Option<u32>,
}

impl ReplicaChoice {
    /// Finds the pod, which must still be able to run.
    pub async fn find(&self, session: &Session<'_>) -> Result<(Job, Replica)> {
        let job = self.job.find(session, Some(session.namespace())).await?;
        let name = self.pod(&job)?;
        let replica = session.api.replicas(&job).await?.into_iter().find(|replica| replica.name == name);
        let is_running = |replica: &Replica| replica.containers.iter().any(|container| container.is_running);
        let replica = replica.filter(is_running);
        let replica =
            replica.with_context(|| format!("{name} is not running: {} is {}", job.handle(), view::state(&job)))?;
        Ok((job, replica))
    }

    fn pod(&self, job: &Job) -> Result<String> {
        let only = match (&self.role, self.index) {
            (Some(name), _) => Some(job.role_named(name)?),
            (None, None) => Some(job.leading_role()),
            (None, Some(_)) => None,
        };
        let index = self.index.unwrap_or(0);
        let roles = job.roles().iter().enumerate().filter(|(id, _)| only.is_none_or(|only| only == *id));
        let mut pods: Vec<_> =
            roles.filter(|(_, role)| index < role.replicas).map(|(_, role)| role.naming.name(index)).collect();
        ensure!(pods.len() <= 1, "--index {index} could mean {}: add --role", pods.join(" or "));
        let Some(pod) = pods.pop() else { bail!(job.no_replica(index)) };
        Ok(pod)
    }
}
