//! Figures as people read them.

use tds_wire::status::WaitReason;

/// "1 slot", "12 slots".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// "0/s", "0.25/s", "4.2/s", "420/s".
pub fn rate(per_sec: f64) -> String {
    match per_sec {
        0.0 => "0/s".into(),
        ..0.01 => format!("{:.1}/h", per_sec * 3600.0),
        ..1.0 => format!("{per_sec:.2}/s"),
        ..10.0 => format!("{per_sec:.1}/s"),
        _ => format!("{per_sec:.0}/s"),
    }
}

/// A time in the unit that suits it.
pub fn time(secs: f64) -> String {
    match secs {
        ..0.01 => format!("{:.1} ms", secs * 1e3),
        ..1.0 => format!("{:.0} ms", secs * 1e3),
        ..90.0 => format!("{secs:.1} s"),
        ..5400.0 => format!("{:.0} min", secs / 60.0),
        _ => format!("{:.1} h", secs / 3600.0),
    }
}

pub fn percent(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}

/// Completes "it waits for …".
pub fn awaited(reason: WaitReason) -> &'static str {
    match reason {
        WaitReason::PoolPaused => "the pool to resume",
        WaitReason::Paused => "the domain to resume",
        WaitReason::PoolRateLimit => "the pool's rate_limit",
        WaitReason::RateLimit => "its rate_limit",
        WaitReason::PoolMaxRunning => "the pool's max_running",
        WaitReason::MaxRunning => "its max_running",
        WaitReason::PoolCostLimit => "the pool's cost_limit",
        WaitReason::CostLimit => "its cost_limit",
        WaitReason::PoolHold => "a hold on the pool to end",
        WaitReason::Hold => "a hold on the domain to end",
        WaitReason::MaxRunningPerKey => "its max_running_per_key",
        WaitReason::RateLimitPerKey => "its rate_limit_per_key",
        WaitReason::KeyHold => "a hold on a key to end",
        WaitReason::NoWorkers => "a worker",
        WaitReason::WorkerDeaths => "its tasks to stop killing workers",
        WaitReason::Reserve => "a slot beyond the reserve",
        WaitReason::FreeSlot => "a free slot",
    }
}
