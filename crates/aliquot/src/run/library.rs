//! Finds the preload library. The loader only warns about one that it cannot use, and the program
//! would then run with no limit, so the mistakes that can be seen are refused here.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

const NAME: &str = "libaliquot.so";

/// The value for `LD_PRELOAD`: the library, then whatever was there.
pub fn preload_list(given: Option<&Path>) -> anyhow::Result<OsString> {
    let path = given.map_or_else(find, |path| Ok(path.into()))?;
    let path = path.canonicalize().with_context(|| format!("cannot find the library {path:?}"))?;
    let mut magic = [0; 4];
    let read = std::fs::File::open(&path).and_then(|mut file| file.read(&mut magic));
    read.with_context(|| format!("cannot read the library {path:?}"))?;
    ensure!(&magic == b"\x7fELF", "the library {path:?} is not a shared object");
    ensure!(
        !path.as_os_str().as_bytes().iter().any(|byte| b" :".contains(byte)),
        "LD_PRELOAD cannot name {path:?}; move the library to a path with no space or colon"
    );
    let mut list = path.into_os_string();
    if let Some(inherited) = std::env::var_os("LD_PRELOAD").filter(|inherited| !inherited.is_empty()) {
        list.push(":");
        list.push(inherited);
    }
    Ok(list)
}

fn find() -> anyhow::Result<PathBuf> {
    let program = std::env::current_exe().context("cannot tell where this program is")?;
    let places = [program.with_file_name(NAME), program.with_file_name("../lib/aliquot").join(NAME)];
    places.into_iter().find(|place| place.exists()).with_context(|| {
        format!("{NAME} is not beside {program:?}; `make dist` builds it, and --library names it")
    })
}
