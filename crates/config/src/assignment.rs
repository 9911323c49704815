//! A setting as a command line gives it: `KEY=VALUE`.

use serde_json::Value;

use crate::plans::PLAN;

/// The value is TOML, but text needs no quotes and a list no brackets: `rate_limit=5/s`,
/// `groups=gpu,shared`. It is `None` if there is no `=`.
pub fn parse_assignment(text: &str) -> Option<(&str, Value)> {
    let (key, value) = text.split_once('=')?;
    let (key, value) = (key.trim(), value.trim());
    // A date or a number that is not finite has no JSON form, and is refused as the text that it is.
    let toml = value.parse::<toml::Value>().ok().filter(|it| !it.is_datetime());
    let parsed = toml.and_then(|it| serde_json::to_value(it).ok()).filter(|it| !has_null(it));
    let text = parsed.as_ref().and_then(Value::as_str).unwrap_or(value);
    let value = match key {
        PLAN => text.into(),
        "clients" if text == "any" => text.into(),
        "groups" | "clients" if !parsed.as_ref().is_some_and(Value::is_array) => {
            // A shell leaves `[a,b]` of `["a","b"]`.
            let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
            bare.split(',').map(str::trim).collect()
        }
        _ => parsed.clone().unwrap_or_else(|| text.into()),
    };
    Some((key, value))
}

fn has_null(value: &Value) -> bool {
    value.is_null() || value.as_object().is_some_and(|table| table.values().any(has_null))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_is_read_as_its_writer_meant_it() {
        for (text, value) in [
            ("weight=2.5", json!(2.5)),
            ("weight=nan", json!("nan")),
            ("max_running=4", json!(4)),
            ("shadow=true", json!(true)),
            ("rate_limit=5/s", json!("5/s")),
            ("rate_limit = \"5/s\"", json!("5/s")),
            ("rate_limit=", json!("")),
            ("plan=2027", json!("2027")),
            ("plan=2027-01-02", json!("2027-01-02")),
            ("groups=gpu", json!(["gpu"])),
            ("groups=1,2", json!(["1", "2"])),
            ("groups=[a, b]", json!(["a", "b"])),
            ("clients=[\"a,b\"]", json!(["a,b"])),
            ("clients={domain},web", json!(["{domain}", "web"])),
            ("clients=any", json!("any")),
            ("clients=[]", json!([])),
            ("priority_weights={ high = 9 }", json!({"high": 9})),
            ("priority_weights={ high = inf }", json!("{ high = inf }")),
        ] {
            assert_eq!(parse_assignment(text).unwrap().1, value, "{text}");
        }
        assert_eq!(parse_assignment("plan"), None);
    }
}
