use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::{ALIQUOT, stdout_of};

#[test]
fn it_calls_itself_a_kubectl_plugin_under_that_name() {
    let help = stdout_of(Command::new(ALIQUOT).arg0("/usr/bin/kubectl-aliquot").args(["top", "--help"]));
    assert!(help.contains("Usage: kubectl aliquot top"), "{help}");
}

#[test]
fn kubectl_gets_subcommands_flags_and_values() {
    let complete =
        |words: &[&str]| stdout_of(Command::new(ALIQUOT).arg0("kubectl_complete-aliquot").args(words));
    assert_eq!(complete(&["doc"]), "doctor\n:4\n");
    assert_eq!(complete(&["top", "--w"]), "--watch\n:4\n");
    assert_eq!(complete(&["top", "-o", ""]), "text\njson\n:4\n");
}

#[test]
fn bash_completes_with_the_script() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(aliquot run --gpuc); COMP_CWORD=2
        _aliquot aliquot --gpuc run; echo "${COMPREPLY[@]}""#;
    assert_eq!(stdout_of(Command::new("bash").args(["-c", script, ALIQUOT])), "--gpucores\n");
}
