//! The commands of the guide "Your first job", as a user who has only the role `edit`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::{env, fs};

use anyhow::ensure;
use trainyard_e2e::images::FRAMEWORKS;
use trainyard_e2e::sandbox::Run;
use trainyard_e2e::{Trainyard, eventually, operator, repository};

use crate::trial::Trial;

#[test]
fn the_guide_takes_a_folder_of_code_to_a_saved_model() {
    let Some(ns) = Trial::start(&[FRAMEWORKS]) else { return };
    ns.provide_volume("results", "ReadWriteMany");
    let (checkout, kubeconfig) = (tempfile::tempdir().unwrap(), ns.editor());
    Command::new("cp").arg("-r").arg(repository().join("examples")).arg(checkout.path()).run().unwrap();
    let programs = [operator::binary().unwrap().to_owned(), ns.cluster().kubectl().get_program().into()];
    let folders = programs.iter().map(|program| program.parent().unwrap().to_owned());
    let path = env::join_paths(folders.chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();

    let guide = fs::read_to_string(repository().join("docs/first-job.md")).unwrap();
    let blocks = guide.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let blocks: Vec<_> = blocks.filter(|block| !block.contains("is not tested")).collect();
    let [setup, first, saving, board, forward, fetch, sweep, render, pipeline] = blocks[..] else {
        panic!("{blocks:#?}")
    };
    let start = |block: &str| {
        let mut shell = ns.cluster().command("sh");
        shell.args(["-ec", &format!("{setup}{block}")]).env("KUBECONFIG", &kubeconfig).env("PATH", &path);
        Trainyard::start(shell.current_dir(&checkout), "")
    };

    let out = start(first).exits(0).out;
    assert!(
        out.contains("master-0 | training on 2 ranks from step 0") && out.contains("saved output/model.pt"),
        "{out}"
    );
    start(saving).exits(0);
    start(board).exits(0);
    // Another program on this machine may have the guide's port.
    let forwarding = start(&format!("exec {}", forward.replace(" 6006", " :6006")));
    let printed = forwarding.wait_printed("to board-master-0:6006").printed();
    eventually("TensorBoard to show the loss", || {
        let (mut connection, mut answer) = (TcpStream::connect(printed.split(' ').nth(1).unwrap())?, String::new());
        connection.write_all(b"GET /data/plugin/scalars/tags HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
        connection.read_to_string(&mut answer)?;
        ensure!(answer.contains(r#""spiral": {"loss""#), "{answer}");
        Ok(())
    });
    start(fetch).exits(0);
    assert!(forwarding.exits(2).err.contains("pytorchjob/board was deleted"));
    let model = fs::read(checkout.path().join("examples/first-job/model.pt")).unwrap();
    assert!(model == fs::read(ns.volume_folder().join("spiral/model.pt")).unwrap());

    let table = start(sweep).exits(0).out;
    let rows = table.lines().skip_while(|line| !line.starts_with("JOB")).skip(1);
    let losses: Vec<f64> = rows.map(|row| row.rsplit(' ').next().unwrap().parse().unwrap()).collect();
    assert!(matches!(losses[..], [fast, _, slow, _] if fast < 0.1 && slow > 0.3), "{table}");

    start(render).exits(0);
    let out = start(pipeline).exits(0).out;
    assert!(out.contains("step 100/100") && out.ends_with(" deleted\n"), "{out}");
}
