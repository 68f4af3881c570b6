//! The bodies that objects come in: replies, pages of a list and the events of a watch. The encoding is told from the
//! first bytes of each.

use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use serde::Deserialize;
use serde::de::Error;
use serde_json::Result;
use serde_json::value::RawValue;
use trainyard_engine::observed::metadata::{Header, Metadata};

use super::protobuf;

/// The length that precedes each event of a watch in protobuf.
const PREFIX: usize = size_of::<u32>();
/// After an event larger than this, a watch's buffer is given back.
const LARGE_EVENT: usize = 16 << 10;

/// One object that has not been decoded yet.
#[derive(Clone, Debug)]
pub enum Encoded<'a> {
    /// As JSON.
    Json(&'a str),
    /// As a protobuf message.
    Protobuf(Bytes),
}

impl<'a> Encoded<'a> {
    /// The object in a reply.
    pub fn of(body: &'a Bytes) -> Result<Self> {
        match protobuf::unwrap(body) {
            Some(message) => message.map(Self::Protobuf),
            None => str::from_utf8(body).map(Self::Json).map_err(Error::custom),
        }
    }

    /// Its metadata, without labels.
    pub fn metadata(&self) -> Result<Metadata<'a>> {
        match self {
            Self::Json(json) => serde_json::from_str(json).map(|Header { metadata }| metadata),
            Self::Protobuf(message) => protobuf::decode(message).map(|protobuf::Header { metadata }| metadata.into()),
        }
    }

    /// Its text, for a type that is asked for in JSON only.
    pub fn json(&self) -> Result<&'a str> {
        match self {
            Self::Json(json) => Ok(json),
            Self::Protobuf(_) => Err(Error::custom("JSON was asked for, and protobuf came")),
        }
    }

    /// Decodes it as the `Status` of an error.
    pub fn error_status(&self) -> Result<ErrorStatus> {
        let (message, StatusFields { code, details }) = match self {
            Self::Json(json) => {
                let JsonStatus { message, fields } = serde_json::from_str(json)?;
                (message, fields)
            }
            Self::Protobuf(message) => {
                (protobuf::text(protobuf::decode::<protobuf::Status>(message)?.message), protobuf::decode(message)?)
            }
        };
        let retry_after = details.map(|details| Duration::from_secs(details.retry_after_seconds.into()));
        Ok(ErrorStatus { code: code.try_into().map_err(Error::custom)?, message, retry_after })
    }
}

/// An error from the API server, in a reply or inside a watch's stream.
#[derive(Debug, PartialEq)]
pub struct ErrorStatus {
    /// The HTTP status.
    pub code: u16,
    /// The server's explanation.
    pub message: String,
    /// How long the server asks to be left alone.
    pub retry_after: Option<Duration>,
}

#[derive(Deserialize)]
struct JsonStatus {
    message: String,
    #[serde(flatten)]
    fields: StatusFields,
}

/// The fields of a `Status` that have the same type in both encodings.
#[derive(Deserialize, prost::Message)]
#[serde(default)]
struct StatusFields {
    #[prost(message, tag = 5)]
    details: Option<StatusDetails>,
    #[prost(uint32, tag = 6)]
    code: u32,
}

#[derive(Deserialize, prost::Message)]
#[serde(default, rename_all = "camelCase")]
struct StatusDetails {
    #[prost(uint32, tag = 5)]
    retry_after_seconds: u32,
}

/// One page of a list.
#[derive(Debug)]
pub struct Page<'a> {
    /// The list's `resourceVersion`.
    pub version: u64,
    /// What to ask for the next page with. Empty on the last.
    pub token: String,
    /// Its objects.
    pub items: Vec<Encoded<'a>>,
}

impl<'a> Page<'a> {
    /// The page in a reply.
    pub fn of(body: &'a Bytes) -> Result<Self> {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(default)]
            metadata: Position,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Position {
            resource_version: String,
            r#continue: String,
        }
        let (version, token, items) = match Encoded::of(body)? {
            Encoded::Json(json) => {
                let List { metadata, items } = serde_json::from_str(json)?;
                let items = items.into_iter().flatten().map(|item| Encoded::Json(item.get()));
                (metadata.resource_version, metadata.r#continue, items.collect())
            }
            Encoded::Protobuf(message) => {
                let protobuf::List { metadata, items } = protobuf::decode(&message)?;
                (metadata.resource_version, metadata.continue_, items.into_iter().map(Encoded::Protobuf).collect())
            }
        };
        Ok(Self { version: version.parse().unwrap_or(0), token, items })
    }
}

/// A watch's body, which arrives in pieces of any size.
#[derive(Debug, Default)]
pub struct Frames {
    buffer: BytesMut,
    /// How much of the buffer is known to have no end of line.
    searched: usize,
}

/// One event of a watch.
#[derive(Debug)]
pub struct Frame(Bytes);

impl Frames {
    /// Adds the next piece.
    pub fn push(&mut self, piece: &[u8]) {
        self.buffer.extend_from_slice(piece);
    }

    /// Takes the next event, once all of it is there.
    pub fn pop(&mut self) -> Option<Frame> {
        let frame = if is_json(&self.buffer) {
            let searched = std::mem::replace(&mut self.searched, self.buffer.len());
            let end = searched + memchr::memchr(b'\n', self.buffer.get(searched..)?)?;
            self.searched = 0;
            self.buffer.split_to(end + 1)
        } else {
            let length = u32::from_be_bytes(*self.buffer.first_chunk()?) as usize;
            self.buffer.get(PREFIX..)?.get(..length)?;
            self.buffer.advance(PREFIX);
            self.buffer.split_to(length)
        };
        if frame.len() > LARGE_EVENT {
            self.buffer = BytesMut::from(&*self.buffer);
        }
        Some(Frame(frame.freeze()))
    }
}

impl Frame {
    /// The event's type, such as `ADDED`, and its object.
    pub fn event(&self) -> Result<(String, Encoded<'_>)> {
        #[derive(Deserialize)]
        struct Event<'a> {
            r#type: String,
            #[serde(borrow)]
            object: &'a RawValue,
        }
        if is_json(&self.0) {
            return serde_json::from_slice(&self.0)
                .map(|Event { r#type, object }| (r#type, Encoded::Json(object.get())));
        }
        let protobuf::WatchEvent { type_, object } = protobuf::decode(&self.0)?;
        let message = protobuf::unwrap(&object.body).ok_or_else(|| Error::custom("an event has no object"))??;
        Ok((type_, Encoded::Protobuf(message)))
    }
}

/// No message starts with this byte, and a length that did would be two gigabytes.
fn is_json(bytes: &[u8]) -> bool {
    bytes.starts_with(b"{")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_inside_a_stream_keeps_its_code_and_its_delay_in_both_encodings() {
        let json = r#"{"kind":"Status","message":"busy","details":{"retryAfterSeconds":7},"code":429}"#;
        let protobuf = Bytes::from_static(b"\x1a\x04busy\x2a\x02\x28\x07\x30\xad\x03");
        let expected = ErrorStatus { code: 429, message: "busy".into(), retry_after: Some(Duration::from_secs(7)) };
        for encoded in [Encoded::Json(json), Encoded::Protobuf(protobuf)] {
            assert_eq!(encoded.error_status().unwrap(), expected);
        }
    }

    #[test]
    fn a_watch_gives_the_same_events_however_its_body_is_cut() {
        let large = format!("{{\"a\":\"{}\"}}\n", "x".repeat(LARGE_EVENT));
        let json = ["{}\n", &large, "{\"b\":1}\n"].map(str::as_bytes);
        let messages: [&[u8]; 3] = [b"\n{\n", &vec![7; LARGE_EVENT + 1], b"\n"];
        let prefixed = messages.map(|it| [&u32::try_from(it.len()).unwrap().to_be_bytes(), it].concat());
        for (body, events) in [(json.concat(), json), (prefixed.concat(), messages)] {
            for size in [1, 3, 4096, body.len()] {
                let (mut frames, mut seen) = (Frames::default(), Vec::new());
                for piece in body.chunks(size) {
                    frames.push(piece);
                    seen.extend(std::iter::from_fn(|| frames.pop()).map(|frame| frame.0));
                }
                assert_eq!(seen, events, "in pieces of {size}");
            }
        }
    }
}
