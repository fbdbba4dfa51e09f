//! Policies: settings for the queues and exchanges whose names match a pattern. A change acts on them at once.

use std::sync::{Arc, OnceLock};

use fancy_regex::{Regex, RegexBuilder};
use warren_format::{Convert, DecodeError, catalog, convert};

use crate::access::{Vhost, check_name};
use crate::effect::Change;
use crate::ids::{ExchangeId, QueueId, VhostId};
use crate::message::{Table, Value};
use crate::queue::{Arguments, Settings};
use crate::{Error, ErrorKind, Machine, Name, limits};

/// A regular expression as people write them for RabbitMQ: unanchored, and with look-around.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern {
    source: String,
    compiled: Arc<OnceLock<Result<Regex, String>>>,
}

impl Pattern {
    const MAX_BYTES: usize = 16 << 10;

    pub fn as_str(&self) -> &str {
        &self.source
    }

    fn compiled(&self) -> Result<&Regex, &String> {
        let compile = || match self.source.len() {
            0..=Self::MAX_BYTES => RegexBuilder::new(&self.source)
                .backtrack_limit(limits::PATTERN_BACKTRACKS)
                .build()
                .map_err(|error| format!("'{}' is not a regular expression: {error}", self.source)),
            _ => Err(format!("a pattern may have at most {} bytes", Self::MAX_BYTES)),
        };
        self.compiled.get_or_init(compile).as_ref()
    }

    pub fn check(&self) -> Result<(), Error> {
        self.compiled().map(drop).map_err(|reason| ErrorKind::Invalid.because(reason))
    }

    /// As a permission, where the empty pattern allows nothing.
    pub fn allows(&self, name: &str) -> bool {
        !self.source.is_empty() && self.matches(name)
    }

    fn matches(&self, name: &str) -> bool {
        self.source == ".*" || self.compiled().is_ok_and(|regex| regex.is_match(name).unwrap_or(false))
    }
}

impl From<String> for Pattern {
    fn from(source: String) -> Self {
        Self { source, compiled: Arc::default() }
    }
}

impl From<&str> for Pattern {
    fn from(source: &str) -> Self {
        source.to_owned().into()
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.source
    }
}

impl Convert for Pattern {
    type Form = String;

    fn to_form(&self) -> String {
        self.source.clone()
    }

    fn from_form(source: String) -> Result<Self, DecodeError> {
        Ok(source.into())
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AppliesTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
}

impl AppliesTo {
    /// As users write them.
    pub const NAMES: [(&str, Self); 5] = [
        ("all", Self::All),
        ("exchanges", Self::Exchanges),
        ("queues", Self::Queues),
        ("classic_queues", Self::ClassicQueues),
        ("quorum_queues", Self::QuorumQueues),
    ];
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub pattern: Pattern,
    pub applies_to: AppliesTo,
    pub priority: i64,
    pub definition: Table,
}

convert! {
    enum AppliesTo as catalog::AppliesTo { All, Exchanges, Queues, ClassicQueues, QuorumQueues }
    struct Policy as catalog::Policy { pattern, applies_to, priority, definition }
}

impl Policy {
    fn check(&self, known: Arguments) -> Result<(), Error> {
        self.pattern.check()?;
        if self.definition.0.is_empty() {
            return Err(ErrorKind::Invalid.because("no policy provided"));
        }
        for (key, value) in &self.definition.0 {
            let key = String::from_utf8_lossy(key);
            let checked = match &*key {
                "alternate-exchange" => known.check_policy_key("dead-letter-exchange", value),
                // About where RabbitMQ keeps a queue, which here is on every node.
                "queue-master-locator" | "target-group-size" => Some(Ok(())),
                key => known.check_policy_key(key, value),
            };
            let complaint = match checked {
                Some(Ok(())) => continue,
                Some(Err(reason)) => format!("invalid value for policy key '{key}': {reason}"),
                None => format!("'{key}' is not a recognised policy setting"),
            };
            return Err(ErrorKind::Invalid.because(complaint));
        }
        Arguments::check_retry(|key| self.definition.get(key)).map_err(|(key, reason)| {
            ErrorKind::Invalid.because(format!("invalid value for policy key '{key}': {reason}"))
        })
    }
}

impl Vhost {
    /// Only the matching policy with the highest priority applies.
    fn policy_for(&self, name: &str, scopes: &[AppliesTo]) -> Option<(&Name, &Policy)> {
        let matching = self.policies.iter().filter(|(_, p)| scopes.contains(&p.applies_to) && p.pattern.matches(name));
        matching.min_by_key(|(_, policy)| std::cmp::Reverse(policy.priority))
    }
}

impl Machine {
    pub(crate) fn put_policy(&mut self, vhost: VhostId, name: Name, policy: Policy) -> Result<Change, Error> {
        check_name("policy", &name)?;
        policy.check(Arguments::of(self.root.version))?;
        if self.vhosts[vhost].policies.get(&name) == Some(&policy) {
            return Ok(Change::Updated);
        }
        let earlier = self.vhosts[vhost].policies.insert(name.clone(), policy);
        self.witness_policy(vhost, &name);
        self.configure_all(vhost);
        Ok(Change::after_replacing(earlier))
    }

    pub(crate) fn delete_policy(&mut self, vhost: VhostId, name: &str) -> Result<Change, Error> {
        let removed = self.vhosts[vhost].policies.remove(name);
        removed.ok_or_else(|| ErrorKind::NotFound.because(format!("no policy '{name}'")))?;
        self.witness_policy(vhost, name);
        self.configure_all(vhost);
        Ok(Change::Deleted)
    }

    fn configure_all(&mut self, vhost: VhostId) {
        for id in self.queues.ids_where(|queue| queue.vhost == vhost) {
            self.configure_queue(id);
        }
        for id in self.exchanges.ids_where(|exchange| exchange.vhost == vhost) {
            self.configure_exchange(id);
        }
    }

    pub(crate) fn configure_queue(&mut self, id: QueueId) {
        let queue = &self.queues[id];
        let by_type = if queue.spec.is_quorum() { AppliesTo::QuorumQueues } else { AppliesTo::ClassicQueues };
        let found =
            self.vhosts[queue.vhost].policy_for(&queue.spec.name, &[AppliesTo::All, AppliesTo::Queues, by_type]);
        let no_policy = Table::default();
        let definition = found.map_or(&no_policy, |(_, policy)| &policy.definition);
        let settings = Settings::combine(&queue.spec, definition, self.root.version);
        let policy = found.map(|(name, _)| name.clone());
        if (&settings, &policy) == (&queue.settings, &queue.policy) {
            return;
        }
        let queue = &mut self.queues[id];
        if settings.expires_ms != queue.settings.expires_ms {
            queue.used_at_ms = self.root.now_ms;
        }
        (queue.settings, queue.policy) = (settings, policy);
        self.witness_queue(id);
        self.note_topology_change(self.queues[id].vhost);
        self.schedule(id);
    }

    pub(crate) fn configure_exchange(&mut self, id: ExchangeId) {
        let exchange = &mut self.exchanges[id];
        let found =
            self.vhosts[exchange.vhost].policy_for(&exchange.spec.name, &[AppliesTo::All, AppliesTo::Exchanges]);
        let found = found.filter(|_| !exchange.spec.name.is_empty());
        let tables = [&exchange.spec.arguments].into_iter().chain(found.map(|(_, policy)| &policy.definition));
        exchange.alternate =
            tables.filter_map(|table| table.get("alternate-exchange")).find_map(Value::as_str).map(Name::new);
        exchange.policy = found.map(|(name, _)| name.clone());
        self.witness_exchange(id);
        self.note_topology_change(self.exchanges[id].vhost);
    }
}
