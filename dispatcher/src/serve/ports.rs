//! The HTTP ports, and what each of them serves.

use std::{io, sync::Arc};

use tds_api::Tls;
use tds_config::Config;
use tds_observe::{Observer, http};
use tds_wire::BrokerUrls;
use tokio::{net::TcpListener, sync::watch};

pub(crate) struct Ports {
    /// It serves everything, and shows every domain's figures with no sign-in.
    pub(crate) main: TcpListener,
    /// It serves only the API and the page's files, so it can be open to tenants.
    pub(crate) api: Option<TcpListener>,
    /// For the API's port.
    pub(crate) tls: Option<Tls>,
    pub(crate) loopback_users: Vec<String>,
}

impl Ports {
    /// Returns only if a port fails.
    pub(super) async fn serve(
        self,
        observer: Observer,
        broker: BrokerUrls,
        config: watch::Receiver<Arc<Config>>,
    ) -> io::Result<()> {
        let Self { main, api: api_port, tls, loopback_users } = self;
        let open = observer.routes(broker.clone());
        // A login keeps up to four connections to the broker.
        let most_logins = http::most_connections()?.div_ceil(4);
        let api =
            tds_api::router(tds_api::Settings { broker, config, loopback_users, most_logins });
        let signed_in_only = api.clone().merge(http::page());
        let on_api_port = async {
            match (api_port, tls) {
                (Some(port), Some(tls)) => {
                    http::serve(port, signed_in_only, move |it| tls.accept(it)).await
                }
                (Some(port), None) => http::serve(port, signed_in_only, http::plain).await,
                (None, _) => Ok(()),
            }
        };
        tokio::try_join!(http::serve(main, open.merge(api), http::plain), on_api_port).map(drop)
    }
}
