//! `warren policy` and `warren operator-policy`.

use anyhow::Result;
use clap::Subcommand;
use clap::builder::PossibleValuesParser;
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::policy::AppliesTo;
use warren_client::proto::*;
use warren_core::spec::PolicyKind;

use super::arguments;
use super::output::Report;
use super::remote::{admin, list};
use super::values::{Pair, table_json};

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// List the policies.
    List,
    /// Make or replace a policy.
    Set {
        name: String,
        /// A regular expression for the names that it applies to.
        pattern: String,
        /// Its settings, such as max-length=1000.
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = arguments::setting)]
        definition: Vec<Pair>,
        /// What it is for.
        #[arg(long, default_value = "all", value_parser = PossibleValuesParser::new(warren_core::spec::AppliesTo::NAMES.map(|(name, _)| name)))]
        apply_to: String,
        /// Of the policies that match, the highest applies.
        #[arg(long, default_value_t = 0, allow_negative_numbers = true)]
        priority: i64,
    },
    /// Delete a policy.
    Delete { name: String },
}

/// The prefix that the API's enum names have, and that users leave out.
const SCOPE_PREFIX: &str = "APPLIES_TO_";

fn policy_row(policy: Policy) -> Json {
    let apply_to = policy.applies_to().as_str_name().trim_start_matches(SCOPE_PREFIX).to_lowercase();
    json!({ "name": policy.name, "pattern": policy.pattern, "apply_to": apply_to, "priority": policy.priority, "definition": table_json(policy.definition) })
}

impl PolicyCommand {
    pub async fn run(self, kind: PolicyKind, client: &Client) -> Result<Report> {
        let is_operators = kind == PolicyKind::Operator;
        let vhost = client.vhost().to_owned();
        Ok(match self {
            Self::List if is_operators => {
                list!(client, list_operator_policies, ListPoliciesRequest { vhost }, policies, policy_row)
            }
            Self::List => list!(client, list_policies, ListPoliciesRequest { vhost }, policies, policy_row),
            Self::Set { name, pattern, definition, apply_to, priority } => {
                arguments::check_for_policy(kind, &definition);
                let applies_to = AppliesTo::from_str_name(&format!("{SCOPE_PREFIX}{}", apply_to.to_uppercase()))
                    .map_or(0, i32::from);
                let policy = Some(Policy {
                    vhost,
                    name,
                    pattern,
                    applies_to,
                    priority,
                    definition: definition.into_iter().collect(),
                });
                let request = PutPolicyRequest { policy };
                Report::One(policy_row(match kind {
                    PolicyKind::Tenant => admin!(client, put_policy, request),
                    PolicyKind::Operator => admin!(client, put_operator_policy, request),
                }))
            }
            Self::Delete { name } if is_operators => {
                admin!(client, delete_operator_policy, DeletePolicyRequest { vhost, name });
                Report::Nothing
            }
            Self::Delete { name } => {
                admin!(client, delete_policy, DeletePolicyRequest { vhost, name });
                Report::Nothing
            }
        })
    }
}
