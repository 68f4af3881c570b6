//! The right to act, and when it ends.

use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::call::RequestError;

/// Until when this process may act, on the monotonic clock. By default it has no end.
#[derive(Debug, Default)]
pub struct Leadership(watch::Sender<Option<Instant>>);

impl Leadership {
    pub fn holds(&self) -> bool {
        self.0.borrow().is_none_or(|end| Instant::now() < end)
    }

    pub fn extend_to(&self, end: Instant) {
        self.0.send_replace(Some(end));
    }

    pub fn revoke(&self) {
        self.extend_to(Instant::now());
    }

    /// Drives `work` only while leadership holds. The clock is read before every step of it, so a process that was
    /// frozen past the end of its leadership takes none.
    pub async fn guard<T>(&self, work: impl Future<Output = Result<T, RequestError>>) -> Result<T, RequestError> {
        let mut work = std::pin::pin!(work);
        let checked =
            std::future::poll_fn(
                |context| {
                    if self.holds() { work.as_mut().poll(context).map(Some) } else { None.into() }
                },
            );
        let result = tokio::select! {
            result = checked => result,
            () = self.ended() => None,
        };
        result.unwrap_or_else(|| Err(RequestError::Unanswered("this replica is not the leader".to_owned())))
    }

    async fn ended(&self) {
        let mut changes = self.0.subscribe();
        while self.holds() {
            let end = *changes.borrow_and_update();
            tokio::select! {
                _ = changes.changed() => {}
                Some(()) = futures::future::OptionFuture::from(end.map(sleep_until)) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn work_takes_no_further_step_once_leadership_has_ended() {
        let (leadership, mut steps) = (Leadership::default(), 0);
        let work = async {
            steps += 1;
            leadership.revoke();
            tokio::task::yield_now().await;
            steps += 1;
            Ok(())
        };
        assert!(leadership.guard(work).await.is_err());
        assert_eq!(steps, 1);
    }

    #[tokio::test]
    async fn work_in_flight_is_dropped_when_leadership_runs_out() {
        let leadership = Leadership::default();
        leadership.extend_to(Instant::now() + Duration::from_millis(5));
        assert!(leadership.guard(std::future::pending::<Result<(), _>>()).await.is_err());
        assert!(!leadership.holds());
    }
}
