//! Which clients keep opening and closing connections to this node. The machine forgets a connection when it closes.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;
use warren_core::command::ClientInfo;
use warren_core::{Name, UserName, VhostName};
use warren_format::{convert, doctor};

use super::rules::{CHURN_WITHIN, SHORT_CONNECTION};
use crate::Login;

/// The most clients that a node keeps count of. The one with the fewest connections gives way.
const CLIENTS: usize = 256;
/// Connections are counted in so many parts of [`CHURN_WITHIN`].
const PERIODS: usize = 10;

/// What a client's connections have in common. Its name may differ for each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Churner {
    pub vhost: VhostName,
    pub user: UserName,
    pub by_token: bool,
    /// Its IP address.
    pub host: String,
}

/// A client's short-lived connections within [`CHURN_WITHIN`].
#[derive(Clone, Debug)]
pub(crate) struct Churn {
    pub churner: Churner,
    /// That of its latest connection.
    pub client_name: Option<Name>,
    pub connections: u64,
}

convert! {
    struct Churner as doctor::Churner { vhost, user, by_token, host }
    struct Churn as doctor::Churn { churner, client_name, connections }
}

#[derive(Default)]
struct Tally {
    client_name: Option<Name>,
    /// The latest periods, each with its count, at the remainder of its number.
    periods: [(u64, u64); PERIODS],
}

/// A node's counts of short-lived connections.
pub(crate) struct ChurnBoard {
    began: Instant,
    tallies: Mutex<BTreeMap<Churner, Tally>>,
}

/// An open connection, which is counted if this is dropped soon.
pub(crate) struct Stay {
    board: Arc<ChurnBoard>,
    began: Instant,
    churner: Churner,
    client: ClientInfo,
}

impl Tally {
    fn count(&self, period: u64) -> u64 {
        self.periods.iter().filter(|(number, _)| number + PERIODS as u64 > period).map(|(_, count)| count).sum()
    }
}

impl Default for ChurnBoard {
    fn default() -> Self {
        Self { began: Instant::now(), tallies: Mutex::default() }
    }
}

impl ChurnBoard {
    pub fn enter(self: &Arc<Self>, login: &Login, vhost: VhostName, client: &ClientInfo) -> Box<Stay> {
        let host = client.ends.peer.ip().to_canonical().to_string();
        let churner = Churner { vhost, user: login.user().clone(), by_token: login.is_by_token(), host };
        Box::new(Stay { board: self.clone(), began: Instant::now(), churner, client: client.clone() })
    }

    fn period(&self) -> u64 {
        (self.began.elapsed().as_millis() * PERIODS as u128 / CHURN_WITHIN.as_millis()) as u64
    }

    fn count(&self, churner: Churner, client_name: Option<Name>) {
        let period = self.period();
        let mut tallies = self.tallies.lock();
        if tallies.len() >= CLIENTS && !tallies.contains_key(&churner) {
            let least = tallies.iter().min_by_key(|(_, tally)| tally.count(period)).map(|(least, _)| least.clone());
            tallies.retain(|other, _| Some(other) != least.as_ref());
        }
        let tally = tallies.entry(churner).or_default();
        tally.client_name = client_name;
        let slot = &mut tally.periods[period as usize % PERIODS];
        *slot = (period, if slot.0 == period { slot.1 + 1 } else { 1 });
    }

    pub(super) fn recent(&self) -> Vec<Churn> {
        let period = self.period();
        let mut tallies = self.tallies.lock();
        tallies.retain(|_, tally| tally.count(period) > 0);
        let view = |(churner, tally): (&Churner, &Tally)| Churn {
            churner: churner.clone(),
            client_name: tally.client_name.clone(),
            connections: tally.count(period),
        };
        tallies.iter().map(view).collect()
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        if self.began.elapsed() < SHORT_CONNECTION {
            self.board.count(self.churner.clone(), self.client.client_name());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn churner(host: usize) -> Churner {
        Churner { vhost: "/".into(), user: "app".into(), by_token: false, host: host.to_string() }
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_client_outlasts_a_crowd_and_is_forgotten_once_it_stops() {
        let board = ChurnBoard::default();
        for _ in 0..3 {
            board.count(churner(0), Some("cron".into()));
            tokio::time::advance(CHURN_WITHIN / 5).await;
        }
        (1..3 * CLIENTS).for_each(|host| board.count(churner(host), None));
        let recent = board.recent();
        assert_eq!(recent.len(), CLIENTS);
        assert_eq!((&recent[0].churner, recent[0].connections), (&churner(0), 3));
        tokio::time::advance(CHURN_WITHIN).await;
        assert!(board.recent().is_empty());
    }
}
