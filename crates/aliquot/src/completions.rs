//! Completion for shells, and for `kubectl aliquot`.

use clap::Command;
use clap_complete::Shell;

/// Tells kubectl not to offer file names.
const NO_FILES: &str = ":4";

pub fn script(shell: Shell, mut command: Command) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "aliquot", &mut script);
    script
}

/// kubectl passes the words typed so far, the last of them unfinished, and reads one candidate a line.
pub fn for_kubectl(mut root: Command, words: &[String]) -> String {
    root.build();
    let (unfinished, typed) = words.split_last().map_or(("", words), |(last, typed)| (last, typed));
    let command = typed.first().and_then(|name| root.find_subcommand(name)).unwrap_or(&root);
    let wants_value = command.get_arguments().filter(|flag| flag.get_action().takes_values()).find(|flag| {
        let spellings = [
            flag.get_long().map(|long| format!("--{long}")),
            flag.get_short().map(|short| format!("-{short}")),
        ];
        spellings.iter().flatten().any(|spelling| Some(spelling) == typed.last())
    });
    let candidates: Vec<String> = match wants_value {
        Some(flag) => flag.get_possible_values().iter().map(|value| value.get_name().into()).collect(),
        None if unfinished.starts_with('-') => {
            command.get_arguments().filter_map(|flag| Some(format!("--{}", flag.get_long()?))).collect()
        }
        None => command
            .get_subcommands()
            .filter(|sub| !sub.is_hide_set())
            .map(|sub| sub.get_name().into())
            .collect(),
    };
    let matching =
        candidates.iter().map(String::as_str).filter(|candidate| candidate.starts_with(unfinished));
    matching.chain([NO_FILES]).map(|line| format!("{line}\n")).collect()
}
