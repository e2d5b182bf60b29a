use std::{fmt, io};

/// The result of any call of this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A call that fails leaks nothing.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// An argument is misaligned, out of range or unknown.
    Invalid(&'static str),
    /// The memory or the addresses are not to be had, or would pass the limit.
    OutOfMemory,
    /// The object is still in use.
    InUse(&'static str),
    /// This machine, driver or allocator cannot do it.
    Unsupported(String),
    /// The CUDA driver refused a call.
    Driver {
        /// The driver's function.
        function: &'static str,
        /// Its `CUresult`.
        status: u32,
    },
    /// The operating system refused a call.
    System {
        /// The system call.
        function: &'static str,
        /// Its error.
        source: io::Error,
    },
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(why) | Self::InUse(why) => f.write_str(why),
            Self::OutOfMemory => f.write_str("out of memory"),
            Self::Unsupported(why) => f.write_str(why),
            Self::Driver { function, status } => write!(f, "{function} failed with CUDA error {status}"),
            Self::System { function, source } => write!(f, "{function} failed: {source}"),
        }
    }
}

impl std::error::Error for Error {}

pub(crate) fn require(valid: bool, otherwise: &'static str) -> Result<()> {
    if valid { Ok(()) } else { Err(Error::Invalid(otherwise)) }
}
