//! The doctor's findings, as far as one user may see them.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use tokio::time::timeout;
use warren_core::spec::UserTag;
use warren_core::{Error, GroupId, VhostName};

use super::clients::is_own_user;
use super::{Admin, Sight, VhostScope};
use crate::doctor::rules::{nodes, queues};
use crate::doctor::{Churner, Diagnosis, Finding, Kind};
use crate::{CLIENT_WAIT, GroupReport, GroupState};

impl Admin {
    /// Finds what is wrong in the virtual hosts of the scope, and for a `monitoring` user in the nodes too. It works
    /// without a majority.
    pub async fn diagnose(&self, scope: &VhostScope) -> Result<Diagnosis, Error> {
        let access = self.broker.access();
        let visible = self.vhosts_in(&access, scope, Sight::Outside)?;
        let sees_nodes = self.sees_everything();
        let groups = self.broker.group_reports();

        let mut inside = BTreeMap::<GroupId, Vec<VhostName>>::new();
        for spec in visible.iter().filter(|spec| Sight::Inside.is_open_to(&self.login, &access, &spec.name)) {
            inside.entry(spec.group()).or_default().push(spec.name.clone());
        }
        let takes_all = matches!(scope, VhostScope::Visible) && self.has_role(UserTag::Administrator);
        let mut diagnosis = self.diagnose_groups(inside, takes_all, &groups).await;
        if !sees_nodes {
            self.hide_other_workers(&mut diagnosis);
        }
        self.name_flooding_publishers(&mut diagnosis).await;

        if sees_nodes {
            diagnosis.add(self.broker.node_findings(&groups).await);
        } else {
            let down =
                visible.iter().filter(|spec| is_down(&groups, spec.group()) || is_down(&groups, GroupId::CATALOG));
            diagnosis.add(down.map(|spec| nodes::vhost_down(spec.name.clone())));
        }
        let names: BTreeSet<_> = visible.iter().map(|spec| &spec.name).collect();
        let is_shown = |client: &Churner| {
            let is_own = is_own_user(&self.login, &client.user, client.by_token);
            names.contains(&client.vhost) && (sees_nodes || is_own)
        };
        diagnosis.add(self.broker.churn_findings(is_shown).await);
        diagnosis.trim();
        Ok(diagnosis)
    }

    /// With `takes_all`, the virtual hosts are all that the groups have, and need not be named to them.
    async fn diagnose_groups(
        &self,
        vhosts: BTreeMap<GroupId, Vec<VhostName>>,
        takes_all: bool,
        groups: &[GroupReport],
    ) -> Diagnosis {
        let answers = vhosts.into_iter().map(|(group, vhosts)| async move {
            // Nothing can be settled in a group that is down, and its workers are not to blame for that.
            let answer = match is_down(groups, group) || is_down(groups, GroupId::CATALOG) {
                true => None,
                false => self.broker.diagnose_group(group, (!takes_all).then_some(vhosts)).await,
            };
            answer.unwrap_or_else(|| Diagnosis { unexamined: vec![group], ..Diagnosis::default() })
        });
        let mut diagnosis = Diagnosis::default();
        for answer in join_all(answers).await {
            diagnosis.merge(answer);
        }
        diagnosis.trim();
        diagnosis
    }

    fn hide_other_workers(&self, diagnosis: &mut Diagnosis) {
        for finding in &mut diagnosis.findings {
            if finding.subject.user.as_ref().is_some_and(|user| !is_own_user(&self.login, user, finding.by_token)) {
                finding.hide_client_name();
            }
        }
    }

    /// Looks for the cause of each growing queue. That is done for each user, who may not see every publisher.
    async fn name_flooding_publishers(&self, diagnosis: &mut Diagnosis) {
        let (growing, others): (Vec<_>, Vec<_>) =
            diagnosis.findings.drain(..).partition(|finding| finding.kind == Kind::GrowingQueue);
        diagnosis.findings = others;
        let floods = join_all(growing.iter().map(|finding| self.flood_behind(finding))).await;
        for (finding, flood) in growing.into_iter().zip(floods) {
            let is_explained = |other: &Finding| other.kind == Kind::NoConsumers && other.subject == finding.subject;
            if flood.is_some() || !diagnosis.findings.iter().any(is_explained) {
                diagnosis.findings.push(flood.unwrap_or(finding));
            }
        }
    }

    async fn flood_behind(&self, growing: &Finding) -> Option<Finding> {
        let read = self.top_publishers(growing.subject.vhost.as_ref()?, growing.subject.queue.clone()?);
        let publishers = timeout(CLIENT_WAIT, read).await.ok()?.ok()?;
        queues::flooding(growing, &publishers, self.broker.now_ms())
    }
}

fn is_down(groups: &[GroupReport], id: GroupId) -> bool {
    groups.iter().any(|group| group.id == id && group.state == GroupState::Unavailable)
}
