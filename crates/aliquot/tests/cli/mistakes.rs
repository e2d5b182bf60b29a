//! A mistake in what a command is given is named.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::{ALIQUOT, failure_of};

#[test]
fn an_unknown_context_is_named_by_every_command() {
    let folder = TempDir::new().unwrap();
    let kubeconfig = folder.path().join("config");
    fs::write(&kubeconfig, "apiVersion: v1\nkind: Config\n").unwrap();
    for words in ["explain web", "top", "doctor"] {
        let mut command = Command::new(ALIQUOT);
        command.args(words.split(' ')).args(["--context", "staging", "--kubeconfig"]).arg(&kubeconfig);
        let (code, error) = failure_of(&mut command);
        assert!(code == Some(1) && error.contains(r#"cannot use the context "staging""#), "{words}: {error}");
    }
}

#[test]
fn a_model_that_no_node_has_is_a_warning() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("nodes"), "cpu_milli,memory_mib,gpu,model\n8000,8000,2,T4\n").unwrap();
    let errors = |model: &str| {
        let pods = format!("name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\nweb,1,1,1,500,{model}\n");
        fs::write(folder.path().join("pods"), pods).unwrap();
        let words = ["simulate", "--nodes", "nodes", "--pods", "pods"];
        failure_of(Command::new(ALIQUOT).args(words).current_dir(folder.path()))
    };
    assert_eq!(errors("T4"), (Some(0), String::new()));
    let (code, warning) = errors("V100");
    assert!(code == Some(0) && warning.contains(r#"gpu_spec of 1 of the pods, such as "web""#), "{warning}");
}
