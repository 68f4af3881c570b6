//! A client that reaches the API server as kubectl does: through its proxy, and with credentials that are renewed.

pub mod agent;
mod pool;
mod proxy;
mod renewal;

use hyper_util::client::legacy::connect::HttpConnector;

/// Creates a client whose connections, to the API server or to its proxy, are opened by `tcp`.
pub fn client(config: &kube::Config, tcp: HttpConnector) -> kube::Result<kube::Client> {
    if config.auth_info.exec.is_some() { renewal::client(config, tcp) } else { pool::client(config, tcp) }
}
