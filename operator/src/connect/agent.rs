//! A connection to a pod's agent, through the API server's `pods/portforward`.

use anyhow::{Result, bail, ensure};
use futures::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Message as Frame, Role, WebSocketConfig};
use trainyard_agent::protocol::{LONGEST_LINE, Message, Order, PORT};

/// Each frame begins with its channel. The other channel carries the kubelet's errors.
const DATA_CHANNEL: u8 = 0;
/// The library's default is 128 KiB, which the operator would pay for every pod.
const READ_BUFFER: usize = 1024;

/// An open connection.
pub struct Connection {
    socket: WebSocketStream<TokioIo<Upgraded>>,
    /// Whether each channel's first frame has come, which only repeats the port.
    is_open: [bool; 2],
    received: Vec<u8>,
}

impl Connection {
    /// Connects to the agent of the pod that has this name now.
    pub async fn open(client: &kube::Client, namespace: &str, pod: &str) -> kube::Result<Self> {
        let request = kube::core::Request::new(Pod::url_path(&(), Some(namespace))).portforward(pod, &[PORT]);
        let stream = client.connect(request.map_err(kube::Error::BuildRequest)?).await?.into_stream().into_inner();
        let limit = Some(2 * LONGEST_LINE);
        let config =
            WebSocketConfig::default().read_buffer_size(READ_BUFFER).max_message_size(limit).max_frame_size(limit);
        let socket = WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await;
        Ok(Self { socket, is_open: [false; 2], received: Vec::new() })
    }

    /// Gives the agent an order.
    pub async fn send(&mut self, order: Order) -> Result<()> {
        let frame = [&[DATA_CHANNEL], &serde_json::to_vec(&order)?[..], b"\n"].concat();
        Ok(self.socket.send(Frame::binary(frame)).await?)
    }

    /// Waits for the agent's next message, or gives nothing for one that this version does not know. It is safe to cancel.
    pub async fn receive(&mut self) -> Result<Option<Message>> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.received) {
                let rest = self.received.split_off(end + 1);
                return Ok(serde_json::from_slice(&std::mem::replace(&mut self.received, rest)).ok());
            }
            ensure!(self.received.len() <= LONGEST_LINE, "the agent's answer is too long");
            let frame = match self.socket.next().await.transpose()? {
                Some(Frame::Binary(frame)) => frame,
                Some(Frame::Close(_)) | None => bail!("the connection was closed"),
                Some(_) => continue,
            };
            let Some((&channel, data)) = frame.split_first() else { continue };
            let is_open = self.is_open.get_mut(usize::from(channel)).is_some_and(|it| std::mem::replace(it, true));
            if is_open && channel == DATA_CHANNEL {
                self.received.extend_from_slice(data);
            } else if is_open {
                bail!("{}", String::from_utf8_lossy(data));
            }
        }
    }
}
