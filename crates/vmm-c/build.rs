fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libaliquot_vmm.so");
    println!("cargo::rerun-if-changed=build.rs");
}
