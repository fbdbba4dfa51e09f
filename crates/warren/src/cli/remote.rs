//! Reaching a running cluster.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use warren_client::{Certificate, Client, ClientTlsConfig, Identity};
use warren_net::Secrets;

use super::{durations, wrong_port};

/// Where a node with no settings serves gRPC.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:50051";

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Remote {
    /// The gRPC addresses of some nodes, with commas between them.
    #[arg(
        long,
        global = true,
        env = "WARREN_ADDRESS",
        default_value = DEFAULT_ADDRESS,
        value_name = "HOST:PORT",
        value_delimiter = ','
    )]
    pub address: Vec<String>,
    /// The virtual host.
    #[arg(long, global = true, env = "WARREN_VHOST", default_value = "/")]
    pub vhost: String,
    /// Who to log in as. The password comes from --password-file, or WARREN_PASSWORD, or is asked for.
    #[arg(long, global = true, env = "WARREN_USER", default_value = "guest")]
    pub user: String,
    /// A file whose first line is the password.
    #[arg(long, global = true, env = "WARREN_PASSWORD_FILE", value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Log in with the token in this file, which is read again as it is renewed. WARREN_TOKEN can hold one instead.
    #[arg(long, global = true, env = "WARREN_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Log in as the user whom --tls-certificate names.
    #[arg(
        long,
        global = true,
        env = "WARREN_CERTIFICATE_LOGIN",
        requires = "tls_certificate",
        conflicts_with = "token_file"
    )]
    certificate_login: bool,
    /// Use TLS, and trust the authorities in this PEM file.
    #[arg(long, global = true, env = "WARREN_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// A client certificate, in PEM.
    #[arg(long, global = true, env = "WARREN_TLS_CERTIFICATE", value_name = "FILE", requires_all = ["tls_ca", "tls_key"])]
    tls_certificate: Option<PathBuf>,
    /// Its key, in PEM.
    #[arg(long, global = true, env = "WARREN_TLS_KEY", value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// How long to keep trying while no node serves, such as 30s. A bare number is seconds.
    #[arg(
        long = "timeout",
        alias = "patience",
        global = true,
        env = "WARREN_PATIENCE",
        default_value = "3s",
        value_name = "DURATION",
        value_parser = durations::seconds
    )]
    patience: Duration,
}

const TOKEN_VARIABLE: &str = "WARREN_TOKEN";

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

impl Remote {
    /// A token counts as one, as it does over AMQP.
    pub fn password(&self) -> Result<String> {
        if self.certificate_login {
            return Ok(String::new());
        }
        if let Some(token) = std::env::var(TOKEN_VARIABLE).ok().filter(|_| self.token_file.is_none()) {
            return Ok(token);
        }
        if let Some(path) = self.token_file.as_ref().or(self.password_file.as_ref()) {
            return Ok(Secrets::from_file(path)?.all()[0].clone());
        }
        match std::env::var("WARREN_PASSWORD") {
            Ok(password) => Ok(password),
            Err(_) if self.user == "guest" => Ok("guest".into()),
            Err(_) if std::io::stderr().is_terminal() => {
                Ok(rpassword::prompt_password(format!("Password of {}: ", self.user))?)
            }
            Err(_) => bail!("there is no password for {}: set WARREN_PASSWORD, or give --password-file", self.user),
        }
    }

    pub fn client(&self) -> Result<Client> {
        self.client_of_node(0, &self.password()?)
    }

    /// A client that tries the addresses in their order, from this one on.
    pub fn client_of_node(&self, first: usize, password: &str) -> Result<Client> {
        self.address.iter().try_for_each(|address| wrong_port::check_form(address))?;
        let mut builder = Client::builder(self.address.iter().cycle().skip(first).take(self.address.len()))
            .client_name("warren")
            .vhost(&self.vhost)
            .patience(self.patience);
        builder = match &self.token_file {
            Some(path) => builder.token_file(path),
            None if self.certificate_login => builder.certificate_login(),
            None if std::env::var(TOKEN_VARIABLE).is_ok() => builder.token(password),
            None => builder.login(&self.user, password),
        };
        if let Some(authority) = &self.tls_ca {
            let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(authority)?));
            if let (Some(certificate), Some(key)) = (&self.tls_certificate, &self.tls_key) {
                tls = tls.identity(Identity::from_pem(read(certificate)?, read(key)?));
            }
            builder = builder.tls(tls);
        }
        Ok(builder.build()?)
    }
}

/// Makes a call of the `Admin` service.
macro_rules! admin {
    ($client:expr, $method:ident, $request:expr) => {
        $client.call($request, async |node, request| node.admin().$method(request).await).await?
    };
}

/// Makes a call of the `Diagnostics` service.
macro_rules! diagnostics {
    ($client:expr, $method:ident, $request:expr) => {
        $client.call($request, async |node, request| node.diagnostics().$method(request).await).await?
    };
}

/// Gets the items on every page of a list.
macro_rules! all_pages {
    ($client:expr, $method:ident, $request:ident { $($field:ident),* }, $items:ident) => {{
        let (mut items, mut page_token) = (Vec::new(), String::new());
        loop {
            let page = admin!($client, $method, $request { $($field: $field.clone(),)* page_size: 1000, page_token });
            items.extend(page.$items);
            page_token = page.next_page_token;
            if page_token.is_empty() {
                break items;
            }
        }
    }};
}

/// Gets a whole list, and makes a row of each item.
macro_rules! list {
    ($client:expr, $method:ident, $request:ident { $($field:ident),* }, $items:ident, $row:expr) => {{
        let items = $crate::cli::remote::all_pages!($client, $method, $request { $($field),* }, $items);
        Report::Rows(items.into_iter().map($row).collect())
    }};
}

pub(super) use {admin, all_pages, diagnostics, list};
