//! Merges the user's routes and a preset's into one list, each with its whole policy.

use std::sync::Arc;

use atmost_core::{
    Period, Text,
    route::{IdentityBy, IdentityRule, Matcher, Policy, Route},
};

use super::{
    file::{Parsed, RouteTable, Settings, UpstreamTable},
    values::HeaderName,
};

const NOT_RUN: [u16; 11] = [400, 401, 402, 403, 404, 405, 409, 413, 415, 422, 429];
const STREAM_ERROR: &str = "event: error\ndata: {\"error\":{error}}\n\n";

/// Returns the routes in order, and the policy for reads that match none.
///
/// A setting comes from the first of these that has it: the user's route, the user's upstream, the preset's route,
/// the preset's upstream. Where a user's route overlaps several of the preset's, each overlap is a route of its own.
pub fn merge(user: &UpstreamTable, preset: Option<&UpstreamTable>) -> (Vec<Route>, Arc<Policy>) {
    let preset_settings = preset.map(UpstreamTable::settings).unwrap_or_default();
    let upstream = user.settings().over(&preset_settings);
    let inherit = |route: &RouteTable| (matcher(route), user.settings().over(&route.settings()).over(&preset_settings));
    let preset_routes: Vec<_> = preset.iter().flat_map(|preset| &preset.routes).map(inherit).collect();

    let mut merged = Vec::new();
    for route in &user.routes {
        let own = matcher(route);
        for (shadowed, inherited) in &preset_routes {
            merged.extend(own.intersect(shadowed).map(|both| (both, route.settings().over(inherited))));
        }
        merged.push((own, route.settings().over(&upstream)));
    }
    merged.extend(preset_routes);
    if merged.is_empty() {
        merged.push((Matcher::every_write(), upstream.clone()));
    }

    let mut routes: Vec<Route> = Vec::new();
    for (matcher, settings) in merged {
        if !routes.iter().any(|earlier| earlier.matcher.covers(&matcher)) {
            routes.push(Route { matcher, policy: policy(settings) });
        }
    }
    (routes, policy(upstream))
}

fn matcher(route: &RouteTable) -> Matcher {
    let methods = route.methods.as_ref().map(|methods| methods.iter().map(|method| method.0.0.clone()).collect());
    Matcher {
        methods: methods.unwrap_or_else(|| vec!["POST".into()]),
        path: route.path.0.clone(),
        when: route.when.iter().map(|(pointer, value)| (pointer.0.0.clone(), value.0.clone())).collect(),
    }
}

fn policy(settings: Settings) -> Arc<Policy> {
    let timeout = settings.timeout.map_or(Period::minutes(15), |timeout| timeout.0.0);
    let mut headers = header_names(settings.fingerprint_headers, &[]);
    headers.sort();
    headers.dedup();
    Arc::new(Policy {
        guard: settings.guard.unwrap_or(true),
        identity: IdentityRule {
            by: settings.identity.map_or(IdentityBy::Key, |identity| identity.0),
            window: settings.window.map(|window| window.0.0),
            headers,
        },
        timeout,
        wait: settings.wait.map_or(timeout, |wait| wait.0),
        not_run: settings.not_run.map_or(NOT_RUN.into(), |statuses| statuses.iter().map(|status| status.0).collect()),
        reference_header: header_names(settings.reference_header.map(|name| vec![name]), &["idempotency-key"]).pop(),
        request_id_headers: header_names(settings.request_id_headers, &["x-request-id", "request-id"]),
        retain: settings.retain.map(|retain| retain.0.0),
        block_twins: settings.on_ambiguous.as_ref().and_then(|on| on.block).unwrap_or(true),
        stream_end: settings.stream_end.unwrap_or_default(),
        stream_error: settings.stream_error.unwrap_or_else(|| STREAM_ERROR.into()),
        live: settings.live.unwrap_or(false),
        rewrite_urls: settings.rewrite_urls.unwrap_or(false),
        summary: settings.summary.map_or(vec!["/model".into()], |all| all.into_iter().map(|at| at.0.0).collect()),
    })
}

fn header_names(given: Option<Vec<Parsed<HeaderName>>>, default: &[&str]) -> Vec<Text> {
    match given {
        Some(names) => names.into_iter().map(|name| name.0.0).filter(|name| !name.is_empty()).collect(),
        None => default.iter().copied().map(Text::from).collect(),
    }
}
