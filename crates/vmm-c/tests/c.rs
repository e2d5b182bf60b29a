//! The library as a C programmer gets it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use aliquot_sim::Rig;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn library() -> PathBuf {
    env::current_exe().unwrap().with_file_name("libaliquot_vmm_c.so")
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_example_is_c99_and_runs_on_both_back_ends() {
    let rig = Rig::new("card").unwrap();
    let tour = rig.dir().join("tour");
    fs::copy(library(), rig.dir().join("libaliquot_vmm.so")).unwrap();
    let mut compile = Command::new("cc");
    compile
        .current_dir(ROOT)
        .args("-std=c99 -pedantic -Wall -Wextra -Werror -Iinclude examples/tour.c".split(' '));
    output_of(compile.arg("-L").arg(rig.dir()).arg("-laliquot_vmm").arg("-o").arg(&tour));
    for back_end in ["host", "cuda"] {
        assert_eq!(output_of(Command::new(&tour).arg(back_end).envs(rig.env())), "ok\n");
    }
}

#[test]
fn the_header_declares_what_the_library_exports_and_the_example_calls_it_all() {
    let called_in = |path: &str| -> BTreeSet<String> {
        let text = fs::read_to_string(Path::new(ROOT).join(path)).unwrap();
        let last_word =
            |before: &str| before.rsplit(|c: char| c != '_' && !c.is_alphanumeric()).next().map(String::from);
        text.split('(').filter_map(last_word).filter(|name| name.starts_with("aliquot_vmm_")).collect()
    };
    let symbols = output_of(Command::new("nm").args(["--dynamic", "--defined-only", "-P"]).arg(library()));
    let exported: BTreeSet<_> =
        symbols.lines().filter_map(|line| line.split(' ').next()).map(String::from).collect();
    assert_eq!(called_in("include/aliquot_vmm.h"), exported);
    assert_eq!(called_in("examples/tour.c"), exported);
}

#[test]
fn the_library_does_not_link_cuda() {
    let dynamic = output_of(Command::new("readelf").arg("--dynamic").arg(library()));
    assert!(dynamic.contains("libc.so") && !dynamic.contains("libcuda"), "{dynamic}");
}
