//! The doctor: what is wrong in the cluster, in plain words and with what to do about it.
//!
//! It looks only when it is asked, and keeps each answer for a moment.
//!
//! | Module | Job |
//! | --- | --- |
//! | `finding`, `words` | What is reported, and how it is put |
//! | [`rules`] | When something counts as wrong. They are pure functions, and have the thresholds |
//! | `examination`, `heads` | Observing one replica's queues, consumers and exchanges |
//! | `cluster`, `churn` | Observing nodes, groups and short-lived connections |

mod churn;
mod cluster;
mod examination;
mod finding;
mod heads;
pub mod rules;
mod words;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use cluster::watch;
pub use finding::{Diagnosis, FINDINGS_OF_A_KIND, Finding, Kind, Severity, Subject};

pub(crate) use churn::{ChurnBoard, Churner, Stay};
pub(crate) use cluster::ClusterWatch;
pub(crate) use examination::Examiner;

/// How long an observation is used again, at least.
const FRESH_FOR: Duration = Duration::from_secs(1);

/// Reads the files of a node's certificates, each with its earliest end in seconds since 1970.
pub type CertificateReader = fn() -> io::Result<Vec<(PathBuf, i64)>>;

/// A node's settings for the doctor.
#[derive(Clone, Copy)]
pub struct Config {
    /// How long a worker may hold messages and settle none. Its peers can shorten or lengthen that.
    pub stuck_after: Duration,
    pub certificates: Option<CertificateReader>,
}

impl Default for Config {
    fn default() -> Self {
        Self { stuck_after: Duration::from_mins(5), certificates: None }
    }
}
