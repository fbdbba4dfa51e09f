//! `warren audit`.

use anyhow::Result;
use clap::Args;
use serde_json::{Value as Json, json};
use warren_client::Client;
use warren_client::proto::{AuditRecord, ListAuditRecordsRequest};

use super::output::Report;
use super::remote::admin;

#[derive(Args)]
pub struct Audit {
    /// How many lines to show, at most 1,000.
    #[arg(long, default_value_t = 100)]
    limit: u32,
}

fn record_row(AuditRecord { time, node, action, user, address, front, vhost, name, details }: AuditRecord) -> Json {
    json!({
        "time": time.map(|time| time.to_string()), "action": action, "vhost": vhost, "name": name, "user": user,
        "from": address, "front": front, "node": node, "details": details,
    })
}

impl Audit {
    pub async fn run(self, client: &Client) -> Result<Report> {
        let found = admin!(client, list_audit_records, ListAuditRecordsRequest { limit: self.limit });
        let is_cut = (found.records.len() as u64) < found.total;
        let more = format!("it has {} of {} records, and --limit takes up to 1000", found.records.len(), found.total);
        Ok(Report::Rows(found.records.into_iter().map(record_row).collect()).cut_short_if(is_cut, &more))
    }
}
