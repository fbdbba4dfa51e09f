//! Exchanges.

use axum::body::Body;
use axum::routing::get;
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::spec::{DeleteConditions, ExchangeKind, ExchangeSpec};
use warren_core::view::{ExchangeView, UnroutableView};
use warren_core::{Error, ExchangeName};

use super::answer::{Answer, changed, done, merged, plainly};
use super::call::Call;
use super::input::{Loose, or};
use super::list::List;
use super::queues::Conditions;
use super::tables::{Arguments, table_json};
use super::{Routes, stats};

pub fn routes() -> Routes {
    Routes::new()
        .route("/exchanges", get(list))
        .route("/exchanges/{vhost}", get(list))
        .route("/exchanges/{vhost}/{name}", get(show).put(declare).delete(remove))
}

#[derive(Deserialize)]
pub struct Declaration {
    #[serde(rename = "type")]
    kind: Option<String>,
    durable: Option<Loose<bool>>,
    auto_delete: Option<Loose<bool>>,
    internal: Option<Loose<bool>>,
    #[serde(default)]
    arguments: Arguments,
}

impl Declaration {
    pub fn named(self, name: ExchangeName, durable_by_default: bool) -> Result<ExchangeSpec, Error> {
        Ok(ExchangeSpec {
            name,
            kind: self.kind.map_or(Ok(ExchangeKind::Direct), |kind| kind.parse())?,
            durable: or(self.durable, durable_by_default),
            auto_delete: or(self.auto_delete, false),
            internal: or(self.internal, false),
            arguments: self.arguments.0,
        })
    }
}

pub fn definition(ExchangeView { vhost, spec, .. }: &ExchangeView) -> Value {
    json!({
        "name": spec.name,
        "vhost": vhost,
        "type": spec.kind.to_string(),
        "durable": spec.durable,
        "auto_delete": spec.auto_delete,
        "internal": spec.internal,
        "arguments": table_json(&spec.arguments),
    })
}

fn unroutable_stats(unroutable: &UnroutableView, now_ms: u64) -> Value {
    let all = stats::count_and_rate("unroutable", unroutable.total, unroutable.per_second(now_ms));
    let parts = [("return_unroutable", unroutable.returned), ("drop_unroutable", unroutable.dropped)];
    merged(all.into_iter().collect(), stats::of_counts(&parts, now_ms))
}

fn exchange_json(exchange: &ExchangeView, now_ms: u64) -> Value {
    let unroutable = &exchange.unroutable;
    let routed = stats::of_meter(&exchange.traffic, stats::OF_EXCHANGES, now_ms);
    let state = json!({
        "policy": exchange.policy,
        "last_unroutable": unroutable.last_at_ms.map(|at_ms| json!({ "routing_key": unroutable.last_key, "at": at_ms })),
        "message_stats": merged(routed, unroutable_stats(unroutable, now_ms)),
    });
    merged(definition(exchange), state)
}

async fn list(call: Call) -> Answer {
    let exchanges = call.admin.exchanges(&call.scope()?)?;
    let now_ms = call.broker().now_ms();
    let show = move |exchange: &ExchangeView| exchange_json(exchange, now_ms);
    call.sampled_list(List::new(exchanges, |exchange| exchange.spec.name.clone().into(), show)).await
}

async fn show(call: Call) -> Answer {
    let exchange = call.admin.exchange(&call.vhost_name(), &call.exchange("name")).await.map_err(plainly)?;
    call.show(call.sampled(&exchange, exchange_json(&exchange, call.broker().now_ms())).await?)
}

async fn declare(call: Call, body: Body) -> Answer {
    let vhost = call.vhost()?;
    let spec = call.parse::<Declaration>(body).await?.named(call.part("name").into(), false)?;
    changed(call.admin.declare_exchange(&vhost, spec).await?)
}

async fn remove(call: Call) -> Answer {
    let vhost = call.vhost()?;
    let name = call.exchange("name");
    let conditions = DeleteConditions::from(call.query::<Conditions>()?);
    call.admin.exchange(&vhost, &name).await.map_err(plainly)?;
    call.admin.delete_exchange(&vhost, name, conditions).await?;
    done()
}
