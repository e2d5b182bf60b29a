//! Links the library so that one build loads under glibc 2.17 and later, and under musl.

fn main() {
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets the manifest's folder");
    let mut arguments = vec![format!("-Wl,--version-script={folder}/versions.map"), "-Wl,-z,nodelete".into()];
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        // Without libc at link time, its symbols are imported with no version, and bind to any release.
        // Before glibc 2.34, `dlvsym` and the thread calls were in these two libraries.
        arguments.extend(
            ["-nostdlib", "-Wl,--no-as-needed", "-l:libdl.so.2", "-l:libpthread.so.0"].map(String::from),
        );
    }
    arguments.iter().for_each(|argument| println!("cargo::rustc-link-arg-cdylib={argument}"));
    println!("cargo::rerun-if-changed=versions.map");
}
