//! An HTTPS server on loopback, for the API server to call.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::sandbox::{Port, runtime};

/// Serves with the API server's own certificate from `dir`, which is valid for the loopback address.
pub fn serve<F: Future<Output = Result<Response<String>>> + Send + 'static>(
    dir: &Path,
    port: &Port,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) -> Result<JoinHandle<()>> {
    let certificate = CertificateDer::from_pem_file(dir.join("tls.crt"))?;
    let key = PrivateKeyDer::from_pem_file(dir.join("tls.key"))?;
    #[allow(deprecated, reason = "ring has no post-quantum algorithms, which a test on loopback does not need")]
    let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()));
    let config =
        config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(vec![certificate], key)?;
    let tls = TlsAcceptor::from(Arc::new(config));
    let listener = runtime().block_on(TcpListener::bind(port.to_string()))?;
    Ok(runtime().spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (handshake, service) = (tls.accept(stream), service_fn(answer.clone()));
            tokio::spawn(async move {
                // A connection that was kept open would still answer for a later server on the same port.
                let stream = TokioIo::new(handshake.await?);
                anyhow::Ok(http1::Builder::new().keep_alive(false).serve_connection(stream, service).await?)
            });
        }
    }))
}
