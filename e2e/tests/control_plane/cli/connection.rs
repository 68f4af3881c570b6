//! Proxies and credential plugins.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::{fs, thread};

use serde_json::{Value, json};
use tempfile::NamedTempFile;
use trainyard_e2e::{Json, Namespace, Trainyard, eventually, namespace};

use super::{assert_has, job};

fn kubeconfig(ns: &Namespace, edit: impl FnOnce(&mut Value)) -> NamedTempFile {
    let mut config = serde_json::from_slice(&fs::read(ns.cluster().kubeconfig()).unwrap()).unwrap();
    edit(&mut config);
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, config.to_string()).unwrap();
    file
}

/// Starts an HTTP proxy that connects every tunnel to the API server. Returns its address, and each request's head.
fn proxy(ns: &Namespace) -> (String, mpsc::Receiver<String>) {
    let mut server = String::new();
    kubeconfig(ns, |config| server = config.text("/clusters/0/cluster/server").replace("https://", ""));
    let (listener, (heads, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            heads.send(lines.collect::<Vec<_>>().join("\n")).unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(&server).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                thread::spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Write)));
            }
        }
    });
    (address, received)
}

#[test]
fn a_proxy_is_used_when_kubectl_would_use_it() {
    let ns = namespace();
    let (proxy, heads) = proxy(&ns);
    let list = |config: &NamedTempFile, variables: &[(&str, &str)]| {
        let mut command = ns.trainyard();
        for name in ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"] {
            command.env_remove(name);
        }
        command.env("KUBECONFIG", config.path()).envs(variables.iter().copied());
        Trainyard::start(command.args(["list", "tfjob", "-n", ns.name()]), "").exits(0);
        heads.try_iter().collect::<String>()
    };
    // Only the proxy knows this name, so it is never looked up.
    let remote = kubeconfig(&ns, |config| {
        config["clusters"][0]["cluster"]["server"] = json!("https://cluster.invalid:6443");
        config["clusters"][0]["cluster"]["tls-server-name"] = json!("kubernetes.default.svc");
    });
    let head = list(&remote, &[("HTTPS_PROXY", &format!("http://me:secret@{proxy}"))]);
    assert_has(&head, &["CONNECT cluster.invalid:6443", "Basic bWU6c2VjcmV0"]);
    assert_has(&list(&remote, &[("https_proxy", &proxy), ("NO_PROXY", ",other.invalid,")]), &["CONNECT"]);

    assert_eq!(list(&kubeconfig(&ns, |_| {}), &[("HTTPS_PROXY", &proxy)]), "", "loopback is exempt");
    let named =
        kubeconfig(&ns, |config| config["clusters"][0]["cluster"]["proxy-url"] = json!(format!("http://{proxy}")));
    assert_has(&list(&named, &[("NO_PROXY", "*")]), &["CONNECT 127.0.0.1:"]);
}

#[test]
fn a_credential_plugin_runs_again_when_its_token_stops_working_during_a_run() {
    let ns = namespace();
    ns.kubectl(&["create", "serviceaccount", "brief"]);
    ns.kubectl(&["create", "role", "all", "--verb=*", "--resource=pytorchjobs,pods"]);
    ns.kubectl(&["create", "rolebinding", "all", "--role=all", &format!("--serviceaccount={}:brief", ns.name())]);
    let (token, api_version) = (ns.kubectl(&["create", "token", "brief"]), "client.authentication.k8s.io/v1");
    let credential = NamedTempFile::new().unwrap();
    let issue = |token: &str| {
        let answer = json!({"apiVersion": api_version, "kind": "ExecCredential", "status": {"token": token.trim()}});
        fs::write(&credential, answer.to_string()).unwrap();
    };
    let mut lasting_token = String::new();
    let config = kubeconfig(&ns, |config| {
        lasting_token = config.text("/users/0/user/token").to_owned();
        let plugin = json!({
            "apiVersion": api_version, "command": "cat", "args": [credential.path()], "interactiveMode": "Never",
        });
        config["users"][0]["user"] = json!({"exec": plugin});
    });
    let list_pods = || ns.try_kubectl(&["get", "pods", "--token", token.trim()]);
    eventually("the role to hold", list_pods);

    // `--replace` waits for the old pod, and sends its next requests only then.
    ns.apply(job("name: j", 1));
    let worker = ns.kubelet("j-worker-0");
    worker.run().slow_to_stop();
    issue(&token);
    let mut command = ns.trainyard();
    command.env("KUBECONFIG", config.path()).args(["run", "--replace", "-d", "-n", ns.name(), "-f", "-"]);
    let run = Trainyard::start(&mut command, job("name: j", 1));
    worker.wait_terminating();

    issue(&lasting_token);
    ns.kubectl(&["delete", "serviceaccount", "brief"]);
    eventually("the first token to be refused", || list_pods().err().ok_or(anyhow::anyhow!("it still works")));
    worker.finish_shutdown(1);
    assert_eq!(run.exits(0).out, "pytorchjob/j\n");
}
