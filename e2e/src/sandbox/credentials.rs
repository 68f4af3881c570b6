//! The keys, certificates and kubeconfigs of a sandbox.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::process::Run;
use super::{API_SERVICE_IP, HUB_IP, programs};

/// Writes a certificate authority, the API server's certificate, the key that signs service account tokens and the
/// administrator's token into `dir`, and returns that token.
pub fn generate(dir: &Path) -> Result<String> {
    let program = programs::kubernetes("openssl")?;
    let openssl = |args: &str| Command::new(&program).current_dir(dir).args(args.split_whitespace()).run();
    let certify = "req -x509 -days 365 -noenc -newkey ec -pkeyopt ec_paramgen_curve:P-256";

    // rustls refuses a certificate that is its own authority.
    openssl(&format!("{certify} -subj /CN=sandbox-ca -keyout ca.key -out ca.crt -addext keyUsage=keyCertSign"))?;
    openssl(&format!(
        "{certify} -subj /CN=kube-apiserver -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key
         -addext basicConstraints=CA:FALSE
         -addext subjectAltName=IP:127.0.0.1,IP:{HUB_IP},IP:{API_SERVICE_IP},DNS:kubernetes.default.svc"
    ))?;
    openssl("ecparam -genkey -name prime256v1 -noout -out service-accounts.key")?;

    let token = openssl("rand -hex 16")?.trim().to_owned();
    fs::write(dir.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
    Ok(token)
}

/// A kubeconfig for the bearer of `token`, on the sandbox whose files are in `dir`.
pub fn kubeconfig(dir: &Path, server: impl Display, token: &str) -> String {
    let cluster = json!({"server": format!("https://{server}"), "certificate-authority": dir.join("ca.crt")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "current-context": "sandbox",
    });
    format!("{config:#}\n")
}
