//! Connections that break, and API servers that are slow to answer.

mod webhook;
