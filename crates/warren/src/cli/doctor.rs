//! `warren doctor`.

use anyhow::Result;
use serde_json::{Value as Json, json};
use warren_broker::doctor::Severity;
use warren_client::Client;
use warren_client::proto::{DiagnoseRequest, Diagnosis, Finding};

use super::Unmet;
use super::output::{Report, printable};
use super::remote::diagnostics;

/// Asks about the client's virtual host, or about all that the user may see.
pub async fn diagnose(client: &Client, all_vhosts: bool) -> Result<Diagnosis> {
    Ok(diagnostics!(client, diagnose, DiagnoseRequest { vhost: client.vhost().into(), all_vhosts }))
}

fn finding_json(finding: &Finding) -> Json {
    json!({
        "kind": finding.kind, "severity": finding.severity, "vhost": finding.vhost, "queue": finding.queue,
        "exchange": finding.exchange, "connection": finding.connection, "client_name": finding.client_name,
        "user": finding.user, "consumer_tag": finding.consumer_tag,
        "message_id": finding.message_id.map(|id| id.to_string()), "node": finding.node, "group": finding.group,
        "summary": finding.summary, "advice": finding.advice,
    })
}

pub fn diagnosis_json(Diagnosis { findings, left_out, unexamined_groups }: &Diagnosis) -> Json {
    let findings: Vec<_> = findings.iter().map(finding_json).collect();
    json!({ "findings": findings, "left_out": left_out, "unexamined_groups": unexamined_groups })
}

/// A finding's severity and what is wrong, on one line.
pub fn headline(finding: &Finding) -> String {
    let place = finding.vhost.as_ref().filter(|vhost| *vhost != warren_core::spec::DEFAULT_VHOST);
    let place = place.map(|vhost| format!(" in virtual host '{vhost}'")).unwrap_or_default();
    printable(&format!("{}{place}: {}", finding.severity.to_uppercase(), finding.summary))
}

/// What a diagnosis lacks, in sentences.
pub fn gaps(diagnosis: &Diagnosis) -> impl Iterator<Item = String> {
    let left_out =
        diagnosis.left_out.iter().map(|(kind, count)| format!("Not listed: {count} more of the kind {kind}."));
    let unexamined = diagnosis.unexamined_groups.iter();
    let unexamined = unexamined.map(|group| format!("The queues of group {group} could not be examined."));
    left_out.chain(unexamined).map(|line| printable(&line))
}

/// Lines are not wrapped, so that a command can be copied whole.
fn lines(diagnosis: &Diagnosis) -> Vec<String> {
    let told = |finding: &Finding| vec![headline(finding), format!("  What to do: {}", printable(&finding.advice))];
    let paragraphs: Vec<_> = diagnosis.findings.iter().map(told).chain(gaps(diagnosis).map(|gap| vec![gap])).collect();
    if paragraphs.is_empty() { vec!["Found nothing wrong.".into()] } else { paragraphs.join(&String::new()) }
}

pub async fn run(client: &Client, all_vhosts: bool, json: bool) -> Result<()> {
    let diagnosis = diagnose(client, all_vhosts).await?;
    Report::Text { lines: lines(&diagnosis), whole: diagnosis_json(&diagnosis) }.print(json)?;
    let problems = diagnosis.findings.iter().filter(|finding| finding.severity != Severity::Notice.as_str());
    let verdict = match problems.count() {
        0 if diagnosis.unexamined_groups.is_empty() => return Ok(()),
        0 => "not everything could be examined".into(),
        1 => "1 finding needs attention".into(),
        count => format!("{count} findings need attention"),
    };
    Err(Unmet(verdict).into())
}
