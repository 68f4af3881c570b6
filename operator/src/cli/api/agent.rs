//! Asking a pod's agent.

use std::time::Duration;

use anyhow::{Context, Result};
use trainyard_agent::protocol::{Message, Order, Stack};

use super::Api;
use crate::connect::agent::Connection;

const PATIENCE: Duration = Duration::from_secs(10);

impl Api {
    /// The stacks of a pod's ranks.
    pub async fn stacks(&self, namespace: &str, pod: &str) -> Result<Vec<Stack>> {
        let ask = async {
            let mut agent = self.call(Connection::open(&self.client, namespace, pod)).await?;
            agent.send(Order::Stacks).await?;
            loop {
                if let Some(Message::Stacks(stacks)) = agent.receive().await? {
                    return Ok(stacks);
                }
            }
        };
        tokio::time::timeout(PATIENCE, ask).await.ok().context("its agent does not answer")?
    }
}
