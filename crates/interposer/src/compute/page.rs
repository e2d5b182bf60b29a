//! The file in which the processes on one card, of every tenant, show each other their notices.
//!
//! It is a row of notices. Each process locks one place and writes only there. The file is read and
//! written, never mapped, so a neighbour that cuts it short or scribbles on it can crash nobody.

use alloc::vec::Vec;

use aliquot_ledger::open_shared;
use aliquot_limits::{env, paths};
use aliquot_pacer::{NOTICE_BYTES, Nanos, Notice, SECOND};

use crate::card::Card;
use crate::sys::{self, File, Text};

/// More processes than a card has memory to give contexts to.
const PLACES: usize = 512;
/// How often to see whether the file has appeared, and whether it has been deleted.
const LOOK_EVERY: Nanos = SECOND / 10;

#[derive(Default)]
pub struct Page {
    file: Option<File>,
    place: Option<usize>,
    looked_at: Nanos,
    warned: bool,
    buffer: Vec<u8>,
}

impl Page {
    /// Fills `others` with the other processes' notices. Makes the file only if `needed`.
    pub fn read(&mut self, card: &Card, needed: bool, others: &mut Vec<Notice>) {
        let now = sys::now();
        if now.saturating_sub(self.looked_at) >= LOOK_EVERY {
            self.looked_at = now;
            self.keep_open(card, needed);
        }
        others.clear();
        let Some(file) = &self.file else { return };
        for (place, bytes) in file.read_at(&mut self.buffer, 0).as_chunks().0.iter().enumerate() {
            if let Some(notice) = Notice::decode(bytes, now).filter(|_| Some(place) != self.place) {
                sys::push(others, notice);
            }
        }
    }

    pub fn write(&mut self, notice: &Notice) {
        let Some(file) = &self.file else { return };
        let take =
            |&place: &usize| sys::lock_byte(file.0, libc::F_SETLK, libc::F_WRLCK, place as u64).is_some();
        self.place = self.place.or_else(|| (0..PLACES).find(take));
        if let Some(place) = self.place {
            file.write_at(&notice.encode(), place * NOTICE_BYTES);
        }
    }

    pub fn erase(&mut self) {
        if let (Some(file), Some(place)) = (&self.file, self.place) {
            file.write_at(&[0; NOTICE_BYTES], place * NOTICE_BYTES);
        }
    }

    fn keep_open(&mut self, card: &Card, needed: bool) {
        if self.file.as_ref().is_some_and(is_usable) {
            return;
        }
        let folder = match sys::variable(env::CARDS_DIR) {
            Some(folder) if !card.container.in_pod => folder,
            _ => Text::of(if card.container.in_pod { paths::CARDS_DIR } else { "/dev/shm" }),
        };
        let path = folder.and(format_args!("/aliquot-{}.tenants", card.uuid));
        (self.file, self.place) = (None, None);
        if needed || sys::exists(path.as_c_str()) {
            self.file = open_shared(path.as_c_str()).ok().map(File).filter(is_usable);
            self.buffer = sys::defaults(PLACES * NOTICE_BYTES).unwrap_or_default();
        }
        if needed && self.file.is_none() && !core::mem::replace(&mut self.warned, true) {
            report!(Warning, "cannot use {path}, so the share is kept without regard to other tenants");
        }
    }
}

fn is_usable(file: &File) -> bool {
    sys::status_of(file.0)
        .is_some_and(|status| status.st_mode & libc::S_IFMT == libc::S_IFREG && status.st_nlink > 0)
}
