//! Just enough HTTPS to answer the API server's admission reviews and aggregated requests, one to a connection.

use std::{collections::BTreeSet, net::Ipv4Addr, sync::Arc};

use anyhow::{Result, ensure};
use rustls::{
    ServerConfig,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use super::{admission, subresources, vm_operator, world::World};
use crate::{StandIn, real::pki::Pair};

/// The API server accepts no larger object.
const LONGEST_REQUEST: u64 = 4 << 20;

/// Registers the webhooks, and returns the task that serves them.
pub(super) async fn start(
    world: Arc<World>,
    has_kubevirt: bool,
    external: &BTreeSet<StandIn>,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let authority = Pair::authority()?;
    let pair = authority.issue("127.0.0.1")?;
    let certificates = vec![CertificateDer::from_pem_slice(pair.certificate.as_bytes())?];
    let key = PrivateKeyDer::from_pem_slice(pair.key.as_bytes())?;
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, which loopback does not need")]
    let config =
        ServerConfig::builder_with_provider(ring::default_provider().into()).with_safe_default_protocol_versions()?;
    let tls = TlsAcceptor::from(Arc::new(config.with_no_client_auth().with_single_cert(certificates, key)?));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let client = json!({"url": format!("https://{}/", listener.local_addr()?), "caBundle": authority.bundle()});
    if !external.contains(&StandIn::VmOperator) {
        world.api.create(&vm_operator::admission::configuration(&client)).await?;
    }
    if !external.contains(&StandIn::VirtApi) {
        world.api.create(&admission::configuration(client)).await?;
        for object in subresources::registration(listener.local_addr()?.port()).iter().filter(|_| has_kubevirt) {
            world.api.create(object).await?;
        }
    }
    Ok(async move {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => {
                    connections.spawn(answer(world.clone(), tls.clone(), accepted?.0));
                }
                // The API server reports a broken connection to its own client.
                Some(_) = connections.join_next() => {}
            }
        }
    })
}

async fn answer(world: Arc<World>, tls: TlsAcceptor, connection: TcpStream) -> Result<()> {
    let mut stream = tls.accept(connection).await?;
    let mut reader = BufReader::new((&mut stream).take(LONGEST_REQUEST));
    let mut first = String::new();
    let mut line = String::new();
    let mut length = 0;
    reader.read_line(&mut first).await?;
    while line != "\r\n" {
        line.clear();
        ensure!(reader.read_line(&mut line).await? > 0, "the request ends in its header");
        if let Some(value) = line.to_lowercase().strip_prefix("content-length:") {
            length = value.trim().parse()?;
        }
    }
    let mut body = Vec::new();
    reader.take(length).read_to_end(&mut body).await?;
    let mut body: Value = serde_json::from_slice(&body).unwrap_or_default();

    let (code, body) = match first.split(' ').collect::<Vec<_>>()[..] {
        [method, path, _] if method != "POST" => subresources::answer(&world, method, path, &body).await?,
        _ => (200, review(world, body["request"].take()).await),
    };
    let body = if body.is_null() { String::new() } else { body.to_string() };
    let head = format!(
        "HTTP/1.1 {code} \r\nContent-Type: application/json\r\nContent-Length: {}\r\nConnection: close",
        body.len()
    );
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
    Ok(stream.shutdown().await?)
}

async fn review(world: Arc<World>, request: Value) -> Value {
    let mut response = json!({"uid": request["uid"], "allowed": true});
    let refusal = match request["resource"]["group"] == "vmoperator.vmware.com" {
        true => vm_operator::admission::review(&world, &request).await,
        false => admission::review(world, request).await,
    };
    let refusal = refusal.unwrap_or_else(|error| Some((500, format!("{error:#}"))));
    if let Some((code, message)) = refusal {
        (response["allowed"], response["status"]) = (json!(false), json!({"code": code, "message": message}));
    }
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
