//! Kubeconfigs that tenants supply. They must not make Berth run programs or read its own files.

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

/// A kubeconfig that Berth will not use. No message quotes its contents.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidKubeconfig {
    /// The Secret has none of the keys that hold one.
    #[error("store the kubeconfig under the key kubeconfig")]
    Missing,
    /// It is not YAML of the right shape.
    #[error("it is not a kubeconfig; store the file itself, not encoded a second time")]
    Unreadable,
    /// It refers to something outside itself.
    #[error("it uses {0}, which Berth refuses; embed a token or a client certificate, and the CA")]
    NotSelfContained(&'static str),
    /// Its context, server or certificates cannot be used.
    #[error("its current context does not lead to a cluster with a valid server and certificates")]
    Incomplete,
}

/// A way into a cluster.
pub struct Tenancy {
    /// For the client.
    pub config: Config,
    /// The namespace that the context names, if it does.
    pub namespace: Option<String>,
    /// Equal for equal kubeconfigs.
    pub digest: String,
}

impl Tenancy {
    /// Reads the kubeconfig of a Secret. `value_of` gives what the Secret has under a key.
    pub async fn of_secret<B: AsRef<[u8]>>(value_of: impl Fn(&str) -> Option<B>) -> Result<Self, InvalidKubeconfig> {
        Self::parse(Self::kubeconfig_in(value_of).ok_or(InvalidKubeconfig::Missing)?.as_ref()).await
    }

    /// The text that [`Self::of_secret`] reads.
    pub fn kubeconfig_in<B: AsRef<[u8]>>(value_of: impl Fn(&str) -> Option<B>) -> Option<B> {
        ["kubeconfig", "value"].into_iter().filter_map(value_of).find(|bytes| !bytes.as_ref().is_empty())
    }

    /// Reads a kubeconfig.
    pub async fn parse(bytes: &[u8]) -> Result<Self, InvalidKubeconfig> {
        let text = str::from_utf8(bytes).map_err(|_| InvalidKubeconfig::Unreadable)?;
        let mut file =
            Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}')).map_err(|_| InvalidKubeconfig::Unreadable)?;
        if let Some(field) = outside_reference(&file) {
            return Err(InvalidKubeconfig::NotSelfContained(field));
        }
        if let (None | Some(""), [only]) = (file.current_context.as_deref(), file.contexts.as_slice()) {
            file.current_context = Some(only.name.clone());
        }
        let context = file.contexts.iter().find(|context| Some(&context.name) == file.current_context.as_ref());
        let namespace =
            context.and_then(|context| context.context.as_ref()?.namespace.clone()).filter(|name| !name.is_empty());
        let config = super::config_of(file, &KubeConfigOptions::default()).await;
        Ok(Self {
            config: config.map_err(|_| InvalidKubeconfig::Incomplete)?,
            namespace,
            digest: berth_api::names::hash(text, 64),
        })
    }
}

fn outside_reference(file: &Kubeconfig) -> Option<&'static str> {
    let users = file.auth_infos.iter().filter_map(|user| user.auth_info.as_ref()).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let clusters = file.clusters.iter().filter_map(|cluster| cluster.cluster.as_ref());
    let authorities = clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some()));
    users.chain(authorities).find(|(_, is_used)| *is_used).map(|(field, _)| field)
}

/// Equal for two configurations only if they reach the same server and trust it on the same grounds, so that one
/// tenant cannot pass off a server of its own as another's.
pub fn server_identity(config: &Config) -> String {
    let Config { cluster_url, root_cert, accept_invalid_certs, proxy_url, tls_server_name, .. } = config;
    let trust = format!("{root_cert:?} {accept_invalid_certs} {proxy_url:?} {tls_server_name:?}");
    format!("{cluster_url}#{}", berth_api::names::hash(&trust, 16))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\nusers: [{{name: u, user: {{{user}}}}}]\n\
             contexts: [{{name: x, context: {{cluster: c, user: u, namespace: tenant}}}}]\n"
        )
    }

    #[tokio::test]
    async fn anything_that_reaches_outside_the_file_is_refused_by_name() {
        for (cluster, user, field) in [
            ("", "exec: {command: no-such-program}", "exec"),
            ("", "auth-provider: {name: oidc}", "auth-provider"),
            ("", "tokenFile: no-such-file", "tokenFile"),
            ("", "client-certificate: no-such-file", "client-certificate"),
            ("", "client-key: no-such-file", "client-key"),
            ("certificate-authority: no-such-file", "token: t", "certificate-authority"),
        ] {
            let error = Tenancy::parse(kubeconfig(cluster, user).as_bytes()).await.err();
            assert_eq!(error, Some(InvalidKubeconfig::NotSelfContained(field)));
        }
    }

    #[tokio::test]
    async fn a_file_saved_on_windows_is_read() {
        let saved = format!("\u{feff}{}", kubeconfig("", "token: t").replace('\n', "\r\n"));
        assert_eq!(Tenancy::parse(saved.as_bytes()).await.unwrap().namespace.as_deref(), Some("tenant"));
    }

    #[tokio::test]
    async fn an_error_never_quotes_the_file() {
        let error = Tenancy::parse(b"users: [token: hunter2").await.err().unwrap();
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}
