//! The settings in force, which follow the grant as it changes.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use aliquot_limits::{Mode, env, paths};
use aliquot_pacer::{MILLISECOND, Nanos};

use super::settings::Settings;
use crate::sys::{self, Mutex, Text};

const REREAD_GRANT: Nanos = 500 * MILLISECOND;

pub struct Limits {
    settings: Mutex<Settings>,
    pub in_pod: bool,
    /// The process must be a client of MPS.
    pub is_concurrent: bool,
    observing: AtomicBool,
    reread_at: AtomicU64,
    /// Where the tenants of a card find each other.
    pub cards_folder: Text,
}

impl Limits {
    pub fn new(settings: Settings) -> Self {
        Self {
            in_pod: matches!(settings, Settings::Granted(_)),
            is_concurrent: settings.is_concurrent(),
            observing: AtomicBool::new(settings.mode() == Mode::Observe),
            cards_folder: match settings {
                Settings::Granted(_) => Text::of(paths::CARDS_DIR),
                Settings::Environment(_) => {
                    sys::variable(env::CARDS_DIR).unwrap_or_else(|| Text::of("/dev/shm"))
                }
            },
            settings: Mutex::new(settings),
            reread_at: AtomicU64::new(sys::coarse_now()),
        }
    }

    pub fn settings(&self) -> Settings {
        *self.settings.lock()
    }

    pub fn is_observing(&self) -> bool {
        self.observing.load(Relaxed)
    }

    /// Reads a pod's grant again if that is due, and has `apply` pass it on.
    pub fn refresh(&self, now: Nanos, apply: impl FnOnce(&Settings)) {
        if self.in_pod && now.saturating_sub(self.reread_at.load(Relaxed)) >= REREAD_GRANT {
            self.reread_at.store(now, Relaxed);
            let mut settings = self.settings.lock();
            *settings = settings.reread();
            self.observing.store(settings.mode() == Mode::Observe, Relaxed);
            apply(&settings);
        }
    }
}
