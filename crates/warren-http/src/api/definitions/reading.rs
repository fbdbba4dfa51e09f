//! From a file of definitions to what the broker imports.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use warren_broker::admin::Import;
use warren_broker::rabbitmq::error_text;
use warren_core::spec::{Definitions, Target, VhostLimit};
use warren_core::{Error, Name, VhostName};

use crate::api::input::{Loose, Short, invalid, object, shaped};
use crate::api::tables::fields_of;
use crate::api::{bindings, exchanges, policies, queues, users, vhosts};

/// So many of the things that Warren does not have are named, and the rest counted.
const NAMED_LACKS: usize = 100;

struct File {
    root: Value,
    /// Takes the place of each item's own.
    vhost: Option<VhostName>,
}

struct Item<'a> {
    fields: &'a Value,
    file: &'a File,
}

impl Item<'_> {
    fn whole<T: DeserializeOwned>(&self) -> Result<T, Error> {
        shaped(self.fields.clone())
    }

    fn text(&self, key: &str) -> Result<Name, Error> {
        let given = self.fields.get(key).ok_or_else(|| invalid(format!("missing field `{key}`")))?;
        Short::deserialize(given).map(|text| text.0).map_err(|error| invalid(format!("{key}: {error}")))
    }

    fn name<N: From<Name>>(&self, key: &str) -> Result<N, Error> {
        self.text(key).map(N::from)
    }

    fn vhost(&self) -> Result<VhostName, Error> {
        self.file.vhost.clone().map_or_else(|| self.name("vhost"), Ok)
    }
}

impl File {
    fn items(&self, section: &str) -> &[Value] {
        self.root[section].as_array().map_or(&[], Vec::as_slice)
    }

    fn section<T>(&self, section: &str, read: impl Fn(&Item) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        if !matches!(self.root[section], Value::Null | Value::Array(_)) {
            return Err(invalid(format!("{section}: expected a list")));
        }
        let read = |(index, fields): (usize, &Value)| {
            let name = fields["name"].as_str().map(|name| format!(" '{name}'")).unwrap_or_default();
            read(&Item { fields, file: self })
                .map_err(|error| invalid(format!("{section}[{index}]{name}: {}", error_text(&error))))
        };
        self.items(section).iter().enumerate().map(read).collect()
    }

    /// All of it at once, so that one round of editing is enough.
    fn check_supported(&self) -> Result<(), Error> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut lacks = Vec::new();
        let mut find = |section, name_key: &str, feature: &dyn Fn(&Value) -> Option<String>| {
            let found = self
                .items(section)
                .iter()
                .filter_map(|item| Some(format!("{} '{}'", feature(item)?, text(&item[name_key]))));
            lacks.extend(found);
        };
        let when = |lacking: bool, feature: &str| lacking.then(|| feature.to_owned());
        let has_fields = |value: &Value| value.as_object().is_some_and(|fields| !fields.is_empty());
        find("parameters", "name", &|item| {
            when(item["component"] != "vhost-limits", &text(&item["component"]).replace('_', " "))
        });
        find("operator_policies", "name", &|_| when(true, "operator policy"));
        find("topic_permissions", "user", &|_| when(true, "topic permissions of"));
        find("queues", "name", &|item| {
            when(item["arguments"]["x-queue-type"] == "stream" || item["type"] == "stream", "stream")
        });
        find("policies", "name", &|item| when(item["apply-to"] == "streams", "stream policy"));
        find("policies", "name", &|item| {
            let mut keys = item["definition"].as_object()?.keys();
            when(keys.any(|key| key.starts_with("federation-")), "federation policy")
        });
        find("users", "name", &|item| when(has_fields(&item["limits"]), "user limits of"));
        find("users", "name", &|item| {
            when(
                text(&item["hashing_algorithm"]).ends_with("md5") && !text(&item["password_hash"]).is_empty(),
                "MD5 password hash of",
            )
        });
        if lacks.len() > NAMED_LACKS {
            let rest = lacks.drain(NAMED_LACKS..).count();
            lacks.push(format!("{rest} more"));
        }
        if lacks.is_empty() {
            Ok(())
        } else {
            Err(invalid(format!("nothing was imported, because Warren cannot take: {}", lacks.join(", "))))
        }
    }
}

fn limits(item: &Item) -> Result<Vec<(VhostName, VhostLimit, Option<u64>)>, Error> {
    let given: BTreeMap<VhostLimit, Loose<i64>> = shaped(fields_of(item.fields["value"].clone())?.into())?;
    given.into_iter().map(|(limit, value)| Ok((item.vhost()?, limit, value.0.try_into().ok()))).collect()
}

fn target(item: &Item) -> Result<Target, Error> {
    match item.text("destination_type")?.as_str() {
        "queue" => item.name("destination").map(Target::Queue),
        "exchange" => item.name("destination").map(Target::Exchange),
        other => Err(invalid(format!("'{other}' is no destination_type"))),
    }
}

/// Reads a file of definitions. With a `vhost`, everything goes there, and what belongs to no virtual host is refused.
pub fn read(text: &[u8], vhost: Option<VhostName>) -> Result<Import, Error> {
    let file = File { root: object(text)?, vhost };
    file.check_supported()?;
    let mut cluster_sections = ["users", "vhosts", "permissions", "global_parameters"].into_iter();
    if let Some(section) = cluster_sections.find(|section| file.vhost.is_some() && !file.items(section).is_empty()) {
        return Err(invalid(format!(
            "definitions with {section} are of a whole cluster, and cannot go into one virtual host"
        )));
    }
    let mut parameters: BTreeMap<_, _> = file
        .section("global_parameters", |item| Ok((item.text("name")?, item.fields["value"].clone())))?
        .into_iter()
        .collect();
    // It names the cluster that made the file.
    parameters.remove("internal_cluster_id");
    let users = file.section("users", |item| item.whole::<users::Account>()?.named(item.name("name")?))?;
    let definitions = Definitions {
        cluster_name: parameters.remove(policies::CLUSTER_NAME).map(|name| name.as_str().unwrap_or_default().into()),
        parameters: parameters.into_iter().map(|(name, value)| (name, value.to_string())).collect(),
        vhosts: file.section("vhosts", |item| Ok(item.whole::<vhosts::Description>()?.named(item.name("name")?)))?,
        limits: file.section("parameters", limits)?.concat(),
        users: Vec::new(),
        permissions: file.section("permissions", |item| Ok((item.vhost()?, item.name("user")?, item.whole()?)))?,
        policies: file.section("policies", |item| {
            Ok((item.vhost()?, item.text("name")?, item.whole::<policies::Rule>()?.try_into()?))
        })?,
        queues: file.section("queues", |item| {
            Ok((item.vhost()?, item.whole::<queues::Declaration>()?.named(item.name("name")?, true)))
        })?,
        exchanges: file.section("exchanges", |item| {
            Ok((item.vhost()?, item.whole::<exchanges::Declaration>()?.named(item.name("name")?, true)?))
        })?,
        bindings: file.section("bindings", |item| {
            Ok((item.vhost()?, item.whole::<bindings::Declaration>()?.between(item.name("source")?, target(item)?)))
        })?,
    };
    Ok(Import { users, definitions })
}
