//! The history of depths and totals. Whoever may see an object may see its history.
//!
//! A method for several objects answers in their order, and takes up to [`HistoryRange::most_objects`] of them. An
//! object that does not exist has an empty history.

use std::collections::{BTreeMap, BTreeSet};

use warren_core::spec::UserTag;
use warren_core::view::{ChannelView, ConnectionView};
use warren_core::{Error, ExchangeName, GroupId, QueueName, VhostName};

use super::{Admin, Sight, VhostScope};
use crate::history::{History, HistoryRange, Subject};

/// How many virtual hosts a replica adds up at a time.
const SUMMED_VHOSTS: usize = 64;

impl Admin {
    /// The history of what [`Self::overview`] shows: the cluster, or else the sum over the user's virtual hosts.
    pub async fn overview_history(&self, range: HistoryRange) -> Result<History, Error> {
        self.login.check_unexpired()?;
        let subjects = match self.sees_everything() {
            true => self.broker.all_groups().into_iter().map(|group| (group, Subject::Group)).collect(),
            false => self.own_vhosts()?,
        };
        let times = range.times(self.broker.now_ms());
        Ok(History::sum(&self.broker.histories(subjects, times).await, times))
    }

    /// The sums over each virtual host's queues. Their totals do not fall when a queue is deleted.
    pub async fn vhost_histories(&self, vhosts: &[VhostName], range: HistoryRange) -> Result<Vec<History>, Error> {
        vhosts.iter().try_for_each(|vhost| self.check_visible(vhost))?;
        let subject = |vhost: &VhostName| (self.broker.group_of(vhost), Subject::Vhosts(vec![vhost.clone()]));
        self.histories(vhosts.iter().map(subject).collect(), range).await
    }

    pub async fn queue_histories(
        &self,
        queues: &[(VhostName, QueueName)],
        range: HistoryRange,
    ) -> Result<Vec<History>, Error> {
        self.histories(self.declared(queues, Subject::Queue)?, range).await
    }

    pub async fn exchange_histories(
        &self,
        exchanges: &[(VhostName, ExchangeName)],
        range: HistoryRange,
    ) -> Result<Vec<History>, Error> {
        self.histories(self.declared(exchanges, Subject::Exchange)?, range).await
    }

    pub async fn connection_histories(
        &self,
        connections: &[ConnectionView],
        range: HistoryRange,
    ) -> Result<Vec<History>, Error> {
        let subject = |view: &ConnectionView| Ok((self.group_of_client(view)?, Subject::Connection(view.id)));
        let subjects = connections.iter().map(subject).collect::<Result<_, Error>>()?;
        self.histories(subjects, range).await
    }

    pub async fn channel_histories(
        &self,
        channels: &[ChannelView],
        range: HistoryRange,
    ) -> Result<Vec<History>, Error> {
        let subject = |view: &ChannelView| Ok((self.group_of_client(&view.connection)?, Subject::Channel(view.key)));
        let subjects = channels.iter().map(subject).collect::<Result<_, Error>>()?;
        self.histories(subjects, range).await
    }

    async fn histories(&self, subjects: Vec<(GroupId, Subject)>, range: HistoryRange) -> Result<Vec<History>, Error> {
        range.check_objects(subjects.len())?;
        Ok(self.broker.histories(subjects, range.times(self.broker.now_ms())).await)
    }

    fn own_vhosts(&self) -> Result<Vec<(GroupId, Subject)>, Error> {
        let mut by_group = BTreeMap::<GroupId, Vec<VhostName>>::new();
        for spec in self.vhosts_in(&self.broker.access(), &VhostScope::Visible, Sight::Outside)? {
            by_group.entry(spec.group()).or_default().push(spec.name.clone());
        }
        let mut subjects = Vec::new();
        for (group, vhosts) in by_group {
            subjects.extend(vhosts.chunks(SUMMED_VHOSTS).map(|some| (group, Subject::Vhosts(some.to_vec()))));
        }
        Ok(subjects)
    }

    /// The subjects for objects that are declared in virtual hosts, if the user may see into those.
    fn declared<N: Clone>(
        &self,
        objects: &[(VhostName, N)],
        subject: fn(VhostName, N) -> Subject,
    ) -> Result<Vec<(GroupId, Subject)>, Error> {
        let vhosts: BTreeSet<_> = objects.iter().map(|(vhost, _)| vhost).collect();
        vhosts.into_iter().try_for_each(|vhost| self.check_inside(vhost))?;
        let of_object =
            |(vhost, name): &(VhostName, N)| (self.broker.group_of(vhost), subject(vhost.clone(), name.clone()));
        Ok(objects.iter().map(of_object).collect())
    }

    /// The group of a connection that the user may see.
    fn group_of_client(&self, connection: &ConnectionView) -> Result<GroupId, Error> {
        self.check_owner(connection, UserTag::Monitoring)?;
        Ok(connection.id.epoch.group())
    }
}
