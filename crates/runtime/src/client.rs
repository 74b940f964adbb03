//! A client that speaks HTTP/2, which the kube library's does not. With HTTP/1 each watch holds a connection, and a
//! tenant's connections cost as much memory as twenty machines.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderValue, Response, Uri, Version};
use hyper::{body::Incoming, rt};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        Builder,
        connect::{
            Connection, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Client, Config, client::ConfigExt};
use rustls::pki_types::ServerName;
use tower::{BoxError, Service, ServiceBuilder};
use tower_http::decompression::DecompressionLayer;

/// A connection that has been quiet for this long is sent a ping.
const PING_INTERVAL: Duration = Duration::from_secs(15);
/// It is closed if the answer takes longer than this.
const PING_TIMEOUT: Duration = Duration::from_secs(10);

/// Each answer notes in `is_multiplexed` whether it came over HTTP/2.
pub(crate) fn client(config: &Config, is_multiplexed: Arc<AtomicBool>) -> kube::Result<Client> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let Some(proxy) = &config.proxy_url else { return over(tcp, config, is_multiplexed) };
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") => over(SocksV5::new(proxy.clone(), tcp), config, is_multiplexed),
        Some("http" | "https") => {
            let tunnel = tunnel(proxy, config.rustls_https_connector_with_connector(tcp)?);
            over(tunnel, config, is_multiplexed)
        }
        _ => Err(kube::Error::ProxyProtocolUnsupported { proxy_url: Box::new(proxy.clone()) }),
    }
}

/// The proxy's URL may hold a user and a password.
fn tunnel<C>(proxy: &Uri, connector: C) -> Tunnel<C> {
    let tunnel = Tunnel::new(proxy.clone(), connector);
    let Some((credentials, _)) = proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')) else {
        return tunnel;
    };
    match HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(credentials))) {
        Ok(header) => tunnel.with_auth(header),
        Err(_) => tunnel,
    }
}

fn over<C>(connector: C, config: &Config, is_multiplexed: Arc<AtomicBool>) -> kube::Result<Client>
where
    C: Service<Uri, Future: Send, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    C::Response: Connection + rt::Read + rt::Write + Send + Unpin,
{
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(config.rustls_client_config()?).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = ServerName::try_from(name.clone()).map_err(|error| kube::Error::Service(error.into()))?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let transport = Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(PING_INTERVAL)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .build(tls.enable_all_versions().wrap_connector(connector));
    let note_version = move |response: Response<Incoming>| {
        is_multiplexed.store(response.version() == Version::HTTP_2, Ordering::Relaxed);
        response
    };
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(DecompressionLayer::new().gzip(!config.disable_compression))
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .map_response(note_version)
        .service(transport);
    Ok(Client::new(service, config.default_namespace.clone()))
}
