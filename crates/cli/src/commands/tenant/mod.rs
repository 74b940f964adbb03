//! Which account and Secret let Berth run a tenant's VMs in another cluster?

mod account;
mod kubeconfig;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_model::ObjectKey;
use berth_runtime::{Server, Tenancy};
use k8s_openapi::{
    ByteString,
    api::core::v1::{Namespace, Secret, ServiceAccount},
};
use serde::Serialize;
use serde_json::{Value, json};

use self::kubeconfig::Destination;
use super::{Answer, management::ManagementFlags};
use crate::{
    terminal::{self, Format, PLAIN, paragraph},
    world::live_config,
};

const EXAMPLES: &str = "\
The account's token is never printed. It is safe to run --apply again, as after an upgrade that
changes the account's role.

Examples:
  berth tenant tenant-a --infrastructure-context infra -n team-a
  berth tenant tenant-a --infrastructure-context infra -n team-a --sees-hosts --apply";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(group = clap::ArgGroup::new("infrastructure").required(true).multiple(true))]
pub(crate) struct Options {
    /// The namespace for the tenant's VMs in the infrastructure cluster
    #[arg(value_parser = namespace)]
    vm_namespace: String,
    /// An administrator's kubeconfig for the infrastructure cluster [default: that of the management cluster]
    #[arg(long, value_name = "FILE", group = "infrastructure")]
    infrastructure_kubeconfig: Option<PathBuf>,
    /// An administrator's context for the infrastructure cluster
    #[arg(long, value_name = "CONTEXT", group = "infrastructure")]
    infrastructure_context: Option<String>,
    /// The URL at which Berth's manager reaches that cluster [default: the administrator's]
    #[arg(long, value_name = "URL", value_parser = https_url)]
    server: Option<String>,
    /// Let the account read all Nodes, Pods and volumes there, so that Berth can make all its checks
    #[arg(long)]
    sees_hosts: bool,
    /// The name of the Secret in the management cluster
    #[arg(long, value_name = "NAME", default_value = "infra")]
    secret: String,
    /// Make the objects
    #[arg(long)]
    apply: bool,
    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    management: ManagementFlags,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    let is_label = (1..=63).contains(&text.len()) && text.bytes().all(is_allowed) && text.trim_matches('-') == text;
    is_label.then(|| text.into()).ok_or("a namespace has at most 63 lower-case letters, digits and inner dashes")
}

fn https_url(text: &str) -> Result<String, &'static str> {
    text.starts_with("https://").then(|| text.into()).ok_or("it must start with https://, since a token is sent to it")
}

#[derive(Serialize)]
struct Report<'a> {
    applied: bool,
    server: &'a str,
    /// What the infrastructure cluster gets.
    objects: &'a [Value],
    secret: &'a ObjectKey,
}

pub(crate) async fn run(options: &Options) -> Result<Answer> {
    let (home, secret) = options.management.locate(&options.secret).await?;
    let file = options.infrastructure_kubeconfig.as_ref().or(options.management.kubeconfig.as_ref());
    let away = live_config(file.map(PathBuf::as_path), options.infrastructure_context.clone(), "");
    let away = away.await.context("the infrastructure cluster")?;
    let mut destination = Destination::new(&away, options.server.as_deref(), &options.vm_namespace);
    let management = Server::new(home)?;
    follow_secret(&management, &secret, &mut destination).await?;
    if destination.is_loopback() {
        terminal::warn(&format!("a Pod cannot reach {}; give the manager's way with --server", destination.server));
    }

    let objects = account::objects(&options.vm_namespace, options.sees_hosts)?;
    if options.apply {
        let token = account::make(&Server::new(away)?, &objects, &options.vm_namespace).await?;
        let kubeconfig = destination.kubeconfig(&token).to_string();
        // Another address may be one that only the manager can reach.
        if options.server.is_none() {
            try_out(&kubeconfig, &options.vm_namespace).await?;
        }
        store(&management, &secret, kubeconfig).await?;
    }
    let report = Report { applied: options.apply, server: &destination.server, objects: &objects, secret: &secret };
    terminal::report(options.output, &report, || text(&report, options))?;
    Ok(Answer::AllIsWell)
}

/// Clusters may depend on a Secret that exists, so it gets a new token and nothing else.
async fn follow_secret(management: &Server, key: &ObjectKey, destination: &mut Destination) -> Result<()> {
    let Some(secret) = management.get::<Secret>(&key.namespace, &key.name).await? else {
        // Whoever may store a Secret need not be allowed to read its namespace.
        let is_missing = matches!(management.get::<Namespace>("", &key.namespace).await, Ok(None));
        ensure!(
            !is_missing,
            "the management cluster has no namespace {}; create it, or choose one with -n",
            key.namespace
        );
        return Ok(());
    };
    let data = secret.data.unwrap_or_default();
    let bytes = Tenancy::kubeconfig_in(|key| Some(data.get(key)?.0.clone())).unwrap_or_default();
    let stored = Tenancy::parse(&bytes).await;
    ensure!(
        stored.is_ok_and(|stored| destination.is_that_of(&stored)),
        "Secret {key} exists, and has no kubeconfig for namespace {} of {}; name another with --secret",
        destination.namespace,
        destination.server
    );
    destination.keep_way_of(&bytes).with_context(|| format!("the kubeconfig in Secret {key}"))
}

async fn try_out(kubeconfig: &str, namespace: &str) -> Result<()> {
    let server = Server::new(Tenancy::parse(kubeconfig.as_bytes()).await?.config)?;
    match server.get::<ServiceAccount>(namespace, "default").await {
        // A new binding takes a moment to count, and a refusal shows that the token is known.
        Err(error) if !error.is_forbidden() => Err(error).context(
            "the account's token does not work at the administrator's address; give the API server's with --server",
        ),
        _ => Ok(()),
    }
}

async fn store(management: &Server, key: &ObjectKey, kubeconfig: String) -> Result<()> {
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"namespace": key.namespace, "name": key.name},
        "data": {"kubeconfig": ByteString(kubeconfig.into_bytes())},
    });
    management.apply::<Secret>(&secret).await?;
    Ok(())
}

fn text(report: &Report, options: &Options) -> String {
    let row = |cells: [&str; 4]| cells.map(|cell| (PLAIN, cell.to_owned())).into();
    let away = report.objects.iter().map(|object| {
        let [kind, namespace, name] = ["/kind", "/metadata/namespace", "/metadata/name"]
            .map(|field| object.pointer(field).and_then(Value::as_str).unwrap_or_default());
        row(["infrastructure", kind, namespace, name])
    });
    let home = row(["management", "Secret", &report.secret.namespace, &report.secret.name]);
    let mut advice = match report.applied {
        true => format!(
            "These are in place. Give a BerthCluster `infrastructure: {{kubeconfigSecretName: {}, namespace: {}}}`.",
            report.secret.name, options.vm_namespace
        ),
        false => format!("The Secret will lead to {}. To make these, add --apply.", report.server),
    };
    if !options.sees_hosts {
        advice += " Without --sees-hosts, list the zones in the BerthCluster's spec.zones.";
    }
    terminal::table(&["CLUSTER", "KIND", "NAMESPACE", "NAME"], away.chain([home]))
        + "\n"
        + &paragraph(PLAIN, &advice, 0)
}
