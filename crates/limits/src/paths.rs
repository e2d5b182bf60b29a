//! Where Aliquot's files appear inside a GPU container.

/// Holds everything below. A pod may mount nothing of its own at or under it.
pub const ROOT: &str = "/aliquot";
/// The preload library, mounted read-only by the device plugin.
pub const LIBRARY: &str = "/aliquot/libaliquot.so";
/// Names [`LIBRARY`] to the loader, for processes that have lost `LD_PRELOAD`.
pub const LOADER_PRELOAD: &str = "/etc/ld.so.preload";
/// The downward-API volume that the webhook adds.
pub const GRANT_DIR: &str = "/aliquot/grant";
/// The name of the grant within [`GRANT_DIR`].
pub const GRANT_NAME: &str = "grant";
/// The container's grant.
pub const GRANT: &str = "/aliquot/grant/grant";
/// A folder of the container's own, mounted by the device plugin.
pub const LEDGER_DIR: &str = "/aliquot/ledger";
/// The name of the ledger within [`LEDGER_DIR`].
pub const LEDGER_NAME: &str = "ledger";
/// The container's ledger.
pub const LEDGER: &str = "/aliquot/ledger/ledger";
/// The same file as [`LEDGER`], mounted by itself. Such a mount outlives the file's deletion on the node.
pub const PINNED_LEDGER: &str = "/aliquot/pinned-ledger";
/// A grant that the node agent has brought ahead of kubelet. It counts only beside [`PINNED_LEDGER`], since
/// the container cannot write to this folder then.
pub const EARLY_GRANT: &str = "/aliquot/ledger/grant";
/// A link to [`LOADER_PRELOAD`]. Runtimes mount deeper paths later, so what is mounted here ends up on top there.
pub const LOADER_PRELOAD_LINK: &str = "/aliquot/ledger/ld.so.preload";
/// The name of that link within [`LEDGER_DIR`].
pub const LOADER_PRELOAD_LINK_NAME: &str = "ld.so.preload";
/// One folder for the whole node, in which the tenants of each card find each other.
pub const CARDS_DIR: &str = "/aliquot/cards";
/// The pipes of a concurrent container's MPS daemon. For any other container it is empty or absent.
pub const MPS_PIPES: &str = "/aliquot/mps";
/// The file within [`MPS_PIPES`] through which concurrent containers give way to each other. The name holds its version.
pub const BOARD_NAME: &str = "board-1";
