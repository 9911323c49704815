use crate::{Endpoint, Result, wait};

/// A shortage that makes RabbitMQ block publishers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alarm {
    /// Of memory.
    Memory,
    /// Of disk space.
    Disk,
}

impl Alarm {
    /// The arguments of `rabbitmqctl` that set a limit that no machine meets, or RabbitMQ's default.
    pub(crate) fn ctl_arguments(self, raised: bool) -> [&'static str; 2] {
        let (setting, impossible, default) = match self {
            Self::Memory => ("set_vm_memory_high_watermark", "0.0000001", "0.6"),
            Self::Disk => ("set_disk_free_limit", "1000000000GB", "50MB"),
        };
        [setting, if raised { impossible } else { default }]
    }

    pub(crate) async fn wait_until(self, raised: bool, broker: &Endpoint) -> Result<()> {
        let resource = if self == Self::Memory { "memory" } else { "disk space" };
        wait::until("the alarm to change", || async {
            let failure = broker.management().failure_of(&["alarms"]).await?;
            let alarms = failure.as_ref().and_then(|failure| failure["alarms"].as_array());
            Ok(alarms.into_iter().flatten().any(|alarm| alarm["resource"] == resource) == raised)
        })
        .await
    }
}
