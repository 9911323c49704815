use std::ops::Deref;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tds_management::set_credentials;

use crate::{Endpoint, Result};

/// A virtual host that is deleted, with the users added through it, when dropped. As an
/// [`Endpoint`] it has its own URLs, for a user who may do anything.
#[derive(Debug)]
pub struct Vhost {
    name: String,
    endpoint: Endpoint,
    users: Mutex<Vec<String>>,
}

/// What a user may do: each field is a regular expression over names of queues and exchanges.
#[derive(Clone, Copy, Debug)]
pub struct Permissions<'a> {
    /// What it may declare and delete.
    pub configure: &'a str,
    /// What it may publish to or bind.
    pub write: &'a str,
    /// What it may consume or bind to.
    pub read: &'a str,
}

/// A user of one virtual host.
#[derive(Clone, Debug)]
pub struct User {
    name: String,
    endpoint: Endpoint,
}

/// A queue as the management API lists it. Its count of consumers is up to five seconds old.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Queue {
    /// Its name.
    pub name: String,
    /// The arguments that it was declared with.
    pub arguments: Value,
    /// Its consumers.
    pub consumers: u64,
}

impl Endpoint {
    /// Creates an empty virtual host, which is deleted when the value is dropped.
    pub async fn vhost(&self) -> Result<Vhost> {
        self.management().recognise().await?;
        let name = unique_name();
        // RabbitMQ gives the creator of a virtual host every permission in it.
        self.management().put(&["vhosts", &name], json!({})).await?;
        let endpoint = self.edited(|url| url.set_path(&format!("/{name}")));
        Ok(Vhost { name, endpoint, users: Mutex::default() })
    }
}

impl Vhost {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Lists its queues.
    pub async fn queues(&self) -> Result<Vec<Queue>> {
        Ok(self.management().get(&["queues", &self.name]).await?)
    }

    /// Adds a user who has `permissions` here and none elsewhere.
    pub async fn add_user(&self, permissions: Permissions<'_>) -> Result<User> {
        let (name, password) = (unique_name(), unique_name());
        self.management().put(&["users", &name], json!({"password": password, "tags": ""})).await?;
        self.users.lock().push(name.clone());

        let Permissions { configure, write, read } = permissions;
        let permissions = json!({"configure": configure, "write": write, "read": read});
        self.management().put(&["permissions", &self.name, &name], permissions).await?;
        let endpoint = self.endpoint.edited(|url| set_credentials(url, &name, &password));
        Ok(User { name, endpoint })
    }

    /// Confines `user`, on a topic exchange, to publishing with routing keys that match `write`
    /// and binding with those that match `read`.
    pub async fn set_topic_permissions(
        &self,
        user: &User,
        exchange: &str,
        write: &str,
        read: &str,
    ) -> Result<()> {
        let permissions = json!({"exchange": exchange, "write": write, "read": read});
        let path = ["topic-permissions", &self.name, &user.name];
        Ok(self.management().put(&path, permissions).await?)
    }

    #[tokio::main(flavor = "current_thread")]
    async fn delete(&mut self) -> Result<()> {
        let management = self.endpoint.management();
        management.delete(&["vhosts", &self.name]).await?;
        for user in self.users.get_mut() {
            management.delete(&["users", user]).await?;
        }
        Ok(())
    }
}

impl Deref for Vhost {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Drop for Vhost {
    fn drop(&mut self) {
        // On a thread of its own, because a runtime cannot be entered from within another.
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(|| self.delete()).join()) {
            tracing::warn!(vhost = self.name, %error, "could not delete the virtual host");
        }
    }
}

impl User {
    /// The user's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The AMQP URL that logs in as this user.
    pub fn url(&self) -> &str {
        self.endpoint.url()
    }
}

pub(crate) fn unique_name() -> String {
    format!("tds-{:016x}", rand::random::<u64>())
}
