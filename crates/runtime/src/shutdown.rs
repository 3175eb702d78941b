use tokio_util::sync::CancellationToken;

/// Tells a task that it should finish.
#[derive(Clone, Debug)]
pub struct Shutdown(pub(crate) CancellationToken);

impl Shutdown {
    pub(crate) fn new() -> Self {
        Self(CancellationToken::new())
    }

    /// Waits until the manager is stopping.
    pub async fn requested(&self) {
        self.0.cancelled().await;
    }

    /// Whether the manager is stopping.
    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }
}
