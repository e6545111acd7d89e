//! The addresses that logweir listens on, advertises and connects to.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};

const FORM: &str = "expected host:port, such as 127.0.0.1:9092, localhost:9092 or [::1]:9092";

/// A port alone is on loopback. A name is resolved now, to IPv4 where it has both kinds of address.
pub(super) fn listener(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim().parse() {
        return Ok(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    }
    let (host, port) = split(text)?;
    let found = (host, port).to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| format!("the host `{host}` has no address; give a name or an IP address of this machine"))
}

/// The name is for clients to resolve, so it need not resolve here.
pub(super) fn advertised(text: &str) -> Result<(String, u16), String> {
    let (host, port) = split(text)?;
    if port == 0 || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        return Err("clients cannot connect to this; give the host and the port by which they reach logweir".into());
    }
    Ok((host.to_owned(), port))
}

/// Where a command finds a gateway, as `host:port`. A port alone is on loopback.
pub fn remote_address(text: &str, usual_port: u16) -> Result<String, String> {
    let text = text.trim();
    let address = match text.strip_prefix(':').unwrap_or(text) {
        port if port.bytes().all(|byte| byte.is_ascii_digit()) => format!("{}:{port}", Ipv4Addr::LOCALHOST),
        _ if text.ends_with(']') || !text.contains(':') => format!("{text}:{usual_port}"),
        _ => text.to_owned(),
    };
    split(&address)?;
    Ok(address)
}

fn split(text: &str) -> Result<(&str, u16), String> {
    const MAX_HOST_BYTES: usize = 253;
    let (host, port) = text.trim().rsplit_once(':').ok_or(FORM)?;
    let ipv6 = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let is_host = match ipv6 {
        Some(ip) => ip.parse::<IpAddr>().is_ok(),
        None => {
            (1..=MAX_HOST_BYTES).contains(&host.len()) && host.chars().all(super::is_name_char) && !is_odd_number(host)
        }
    };
    if !is_host {
        return Err(FORM.into());
    }
    Ok((ipv6.unwrap_or(host), port.parse().map_err(|_| format!("the port must be from 0 to 65535; {FORM}"))?))
}

/// Resolvers take `34663`, `10.7` and `0x7f` for IPv4 addresses that nobody meant.
fn is_odd_number(host: &str) -> bool {
    !matches!(url::Host::parse(host), Ok(url::Host::Domain(_))) && host.parse::<Ipv4Addr>().is_err()
}

pub(super) fn host_name(text: &str) -> Result<String, String> {
    let name = Some(text.trim()).filter(|name| !name.is_empty() && name.chars().all(super::is_name_char));
    name.map(str::to_ascii_lowercase).ok_or_else(|| "expected a host's name, with no scheme or port".to_owned())
}

/// Of another process's HTTP routes.
pub fn admin_url(address: &str, wants_tls: bool) -> Result<url::Url, String> {
    let (scheme, rest) = address.trim().split_once("://").unwrap_or(("http", address));
    let is_tls = wants_tls || scheme.eq_ignore_ascii_case("https");
    if address.contains('@') || !(is_tls || scheme.eq_ignore_ascii_case("http")) {
        return Err("expected an HTTP address with no credentials, as 127.0.0.1:9644".to_owned());
    }
    let (scheme, usual_port) = if is_tls { ("https", 443) } else { ("http", 80) };
    let authority = remote_address(rest.split('/').next().unwrap_or(rest), usual_port)?;
    url::Url::parse(&format!("{scheme}://{authority}")).map_err(|error| error.to_string())
}
