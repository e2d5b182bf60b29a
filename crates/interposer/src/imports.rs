//! Points one loaded library's import of a function somewhere else.

use core::ffi::{CStr, c_char, c_void};

const PAGE: usize = 4096;
const SYMBOL_BYTES: usize = 24;

/// Tags of the dynamic section.
const PLT_RELOCATION_BYTES: usize = 2;
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
const RELOCATIONS: usize = 7;
const RELOCATION_BYTES: usize = 8;
const PLT_RELOCATIONS: usize = 23;

/// Kinds of relocation that hold a function's address.
const GLOBAL_DATA: u32 = 6;
const JUMP_SLOT: u32 = 7;

#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
    dynamic: *const [usize; 2],
}

#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

/// # Safety
/// `library` came from glibc's `dlopen`, and `replacement` has the signature of the function `name`.
pub unsafe fn redirect(library: *mut c_void, name: &CStr, replacement: usize) {
    // SAFETY: glibc's handle is its link map, and the loader has turned the dynamic section's offsets into
    // addresses of tables that it has itself walked in this way.
    unsafe {
        let map = &*library.cast::<LinkMap>();
        let entries = || (0..).map(|index| *map.dynamic.add(index)).take_while(|[tag, _]| *tag != 0);
        let value = |wanted| entries().find(|[tag, _]| *tag == wanted).map(|[_, value]| value);
        let (Some(symbols), Some(strings)) = (value(SYMBOLS), value(STRINGS)) else { return };
        for (table, bytes) in [(PLT_RELOCATIONS, PLT_RELOCATION_BYTES), (RELOCATIONS, RELOCATION_BYTES)] {
            let (Some(table), Some(bytes)) = (value(table).filter(|&at| at >= map.base), value(bytes)) else {
                continue;
            };
            let relocations =
                core::slice::from_raw_parts(table as *const Relocation, bytes / size_of::<Relocation>());
            for relocation in relocations.iter().filter(|it| matches!(it.kind, GLOBAL_DATA | JUMP_SLOT)) {
                let name_at = *((symbols + relocation.symbol as usize * SYMBOL_BYTES) as *const u32);
                let slot = map.base + relocation.offset;
                if CStr::from_ptr((strings + name_at as usize) as *const c_char) == name
                    && libc::mprotect((slot & !(PAGE - 1)) as _, PAGE, libc::PROT_READ | libc::PROT_WRITE)
                        == 0
                {
                    (slot as *mut usize).write_volatile(replacement);
                }
            }
        }
    }
}
