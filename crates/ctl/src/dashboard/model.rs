//! What is known of the installation. It outlasts outages, so that the page can show how things last stood.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{caches::Caches, directory::Directory, timeline::Timeline};
use crate::session::Session;

pub(super) struct Model {
    /// `None` stands for all.
    pub(super) namespace: Option<String>,
    pub(super) link: Mutex<Link>,
    pub(super) directory: Arc<Mutex<Directory>>,
    pub(super) timeline: Mutex<Timeline>,
    /// Why `regatta up` can store nothing, if so. Its objects then look as well as ever.
    pub(super) storage_failure: Mutex<Option<String>>,
}

/// The latest session that worked, and what it has read.
#[derive(Clone)]
pub(super) struct Link {
    pub(super) session: Session,
    pub(super) caches: Arc<Caches>,
    /// When the caches were last known to be up to date. `None` until they have filled.
    pub(super) fresh_at: Option<Instant>,
    /// Why they are not up to date now.
    pub(super) trouble: Option<String>,
}

impl Model {
    pub(super) fn new(session: Session, namespace: Option<String>) -> Self {
        let link = Link { session, caches: Arc::default(), fresh_at: None, trouble: None };
        Self {
            namespace,
            link: Mutex::new(link),
            directory: Arc::default(),
            timeline: Mutex::default(),
            storage_failure: Mutex::default(),
        }
    }

    pub(super) fn link(&self) -> Link {
        self.link.lock().clone()
    }

    /// A request cannot reach past the namespace that the command was started for.
    pub(super) fn session_in(&self, namespace: &str) -> Session {
        self.link.lock().session.within(self.namespace.as_deref().unwrap_or(namespace))
    }
}
