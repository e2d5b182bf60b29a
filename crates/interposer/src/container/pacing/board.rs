//! A concurrent process's seat at its card's board: the file, and its mappings for the host and for each context.
//!
//! The card reads the board, so the file has to be mapped, and whoever cuts it short kills its readers. So unlike
//! the peer tables it is open only to those who share MPS's faults anyway: one namespace's pods, or one user.

use alloc::vec::Vec;
use core::ffi::c_void;

use aliquot_cuda_abi::cuda::{Context, DevicePtr, HOST_REGISTER_DEVICE_MAP, Status, WAIT_VALUE_AND};
use aliquot_limits::{CardUuid, paths};
use aliquot_pacer::{Board, MILLISECOND, Nanos, SEATS, Seat};

use super::streams::StreamKey;
use crate::driver::{self, raw};
use crate::sys::{self, File, Mutex, SharedPage, Text};

const WATCH_EVERY: Nanos = 50 * MILLISECOND;

pub struct BoardSeat {
    pub seat: Seat<'static>,
    /// Its lock on one byte holds the seat.
    file: File,
    views: Mutex<Vec<View>>,
}

/// The board as one context sees it. Each has a mapping of its own, since a context takes its pinning with it.
struct View {
    context: Context,
    address: DevicePtr,
    _page: SharedPage,
}

/// `folder` is `None` in a pod, where the node agent has made the file.
pub fn path(folder: Option<&Text>, card: CardUuid) -> Text {
    let own = |folder: &Text| {
        Text::from_bytes(folder.as_bytes()).and(format_args!(
            "/aliquot-{card}.{}.{}",
            sys::user(),
            paths::BOARD_NAME
        ))
    };
    folder.map_or_else(|| Text::of(format_args!("{}/{}", paths::MPS_PIPES, paths::BOARD_NAME)), own)
}

impl BoardSeat {
    pub fn take(file: File) -> Option<&'static Self> {
        let is_free =
            |&seat: &usize| sys::lock_byte(file.0, libc::F_SETLK, libc::F_WRLCK, seat as u64).is_some();
        let index = (0..SEATS).find(is_free)?;
        let page = sys::leak(SharedPage::of(&file)?)?;
        const { assert!(size_of::<Board>() == SharedPage::BYTES) };
        // SAFETY: the page stays mapped, and a board is atomic words alone, for which any bytes will do.
        let board = unsafe { &*(page.address() as *const Board) };
        let taken = sys::leak(Self { seat: Seat::new(board, index), file, views: Mutex::default() })?;
        sys::spawn(watch, board).then_some(taken)
    }

    /// Has the stream wait here, on the card, for as long as other processes have the right of way.
    ///
    /// It fails only if the driver cannot do that at all. The stream's own errors are left to the launch.
    pub fn add_yield_point(&self, key: StreamKey) -> Result<(), Status> {
        let address = self.address_in(key.context)?;
        match raw::cuStreamWaitValue64_v2(key.stream, address, self.seat.bit(), WAIT_VALUE_AND) {
            status @ (Status::NOT_FOUND | Status::NOT_SUPPORTED | Status::INVALID_VALUE) => Err(status),
            _ => Ok(()),
        }
    }

    pub fn forget(&self, context: Context) {
        self.views.lock().retain(|view| view.context != context);
    }

    fn address_in(&self, context: Context) -> Result<DevicePtr, Status> {
        let mut views = self.views.lock();
        if let Some(view) = views.iter().find(|view| view.context == context) {
            return Ok(view.address);
        }
        let page = SharedPage::of(&self.file).filter(|_| views.try_reserve(1).is_ok());
        let page = page.ok_or(Status::OUT_OF_MEMORY)?;
        let pin = || {
            raw::cuMemHostRegister_v2(page.address(), SharedPage::BYTES, HOST_REGISTER_DEVICE_MAP)
                .result()?;
            driver::output(|address| raw::cuMemHostGetDevicePointer_v2(address, page.address(), 0))
        };
        let address = driver::relaxed(|| driver::in_context(context, pin))?;
        views.push(View { context, address, _page: page });
        Ok(address)
    }
}

/// Frees this process's streams if the holder of the right of way dies. The monitor does so too, but may itself be
/// blocked in the driver, behind a call that waits for those streams.
extern "C" fn watch(board: &'static Board) -> *mut c_void {
    sys::name_this_thread(c"aliquot-board");
    loop {
        sys::sleep(WATCH_EVERY);
        board.release_silent(sys::now());
    }
}
