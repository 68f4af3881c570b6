//! A container's log, line by line.

use futures::{AsyncBufReadExt, AsyncReadExt, Stream, stream};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::LogParams;

use super::{Api, Error};

/// A longer line is split, since a progress bar may never end its line.
const LONGEST_LINE: u64 = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct LogQuery {
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub follow: bool,
    /// Whether to read the container's run before its latest restart.
    pub previous: bool,
    /// The server rounds this down to a second.
    pub since: Option<Timestamp>,
    pub tail: Option<i64>,
}

#[derive(Debug)]
pub struct LogLine {
    pub time: Timestamp,
    pub text: String,
}

impl Api {
    pub async fn log(&self, query: LogQuery) -> Result<impl Stream<Item = Result<LogLine, Error>>, Error> {
        let follow = query.follow;
        let params = LogParams {
            container: Some(query.container),
            follow,
            previous: query.previous,
            since_time: query.since.and_then(|time| Timestamp::from_second(time.as_second()).ok()),
            tail_lines: query.tail,
            timestamps: true,
            ..LogParams::default()
        };
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), &query.namespace);
        let reader = Box::pin(self.call(pods.log_stream(&query.pod, &params)).await?);
        Ok(stream::try_unfold((reader, None), move |(mut reader, unfinished)| async move {
            let mut bytes = Vec::new();
            let mut limited = (&mut reader).take(LONGEST_LINE);
            let read = limited.read_until(b'\n', &mut bytes);
            // A log that is followed may be silent for any time, but any other must arrive promptly.
            let read = if follow { read.await } else { self.answer(read).await? };
            if read.map_err(|error| self.unreachable(error))? == 0 {
                return Ok(None);
            }
            let whole = String::from_utf8_lossy(&bytes);
            let line = whole.strip_suffix('\n').unwrap_or(&whole);
            let stamped = || line.split_once(' ').and_then(|(time, text)| Some((time.parse().ok()?, text)));
            // The kubelet sends its own complaints, such as that the log is gone, as a line with no time.
            let (time, text) = (unfinished.map(|time| (time, line)).or_else(stamped))
                .ok_or_else(|| Error { code: Some(404), message: line.to_owned() })?;
            let unfinished = (!whole.ends_with('\n')).then_some(time);
            Ok(Some((LogLine { time, text: text.to_owned() }, (reader, unfinished))))
        }))
    }
}
