//! Polling with a deadline.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Repeats `attempt` until it succeeds. After `patience` it gives up with the last error.
pub async fn eventually<T>(what: &str, patience: Duration, mut attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(error) if started.elapsed() > patience => {
                return Err(error.context(format!("gave up waiting for {what}")));
            }
            // Most attempts list objects, which takes CPU from the programs that are being waited for.
            Err(_) => {
                tokio::time::sleep((started.elapsed() / 5).clamp(Duration::from_millis(100), Duration::from_secs(1)))
                    .await
            }
            done => return done,
        }
    }
}
