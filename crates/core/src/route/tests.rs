use super::*;
use crate::request::{Content, Framing};

fn matcher(path: &str, when: &[(&str, &str)]) -> Matcher {
    let when = when.iter().map(|&(field, value)| (field.into(), value.into())).collect();
    Matcher { methods: vec!["POST".into()], path: path.parse().unwrap(), when }
}

fn fields(body: &str, pointers: Vec<Text>) -> Fields {
    Content::read(&Framing::json(), body.as_bytes(), pointers).unwrap().fields
}

#[test]
fn the_first_route_that_matches_wins_and_an_unclear_field_refuses() {
    let matchers = [
        matcher("/a", &[("/model", "large")]),
        matcher("/a", &[("/n", "2")]),
        matcher("/{any}", &[]),
        matcher("/a", &[]),
    ];
    let routes = matchers.map(|matcher| Route { matcher, policy: Arc::default() });
    let cases = [
        ("POST", "/a", r#"{"model":"large","n":2}"#, Ok(Some(0))),
        ("POST", "/a", r#"{"model":"small","n":2.0}"#, Ok(Some(1))),
        ("POST", "/a", r#"{"model":"small","n":3}"#, Ok(Some(2))),
        ("POST", "/a", "{}", Ok(Some(2))),
        ("POST", "/a", r#"{"model":["large"]}"#, Err(())),
        ("POST", "/a/b", "{}", Ok(None)),
        ("PUT", "/a", "{}", Ok(None)),
    ];
    for (method, path, body, chosen) in cases {
        let candidates = Candidates::new(&routes, method, &Path::parse(path).unwrap());
        let policy = candidates.choose(&fields(body, candidates.pointers())).map_err(drop);
        let place = |policy| routes.iter().position(|route| Arc::ptr_eq(&route.policy, policy));
        assert_eq!(policy.map(|policy| policy.and_then(place)), chosen, "{method} {path} {body}");
        assert_eq!(candidates.is_empty(), chosen == Ok(None));
    }
}

#[test]
fn conditions_on_one_field_must_agree_to_overlap() {
    let large = matcher("/a", &[("/model", "large")]);
    assert_eq!(large.intersect(&matcher("/a", &[("/model", "small")])), None);
    assert_eq!(
        large.intersect(&matcher("/{x}", &[("/n", "2")])),
        Some(matcher("/a", &[("/model", "large"), ("/n", "2")]))
    );
    assert!(matcher("/a", &[]).covers(&large) && !large.covers(&matcher("/a", &[])));
}

#[test]
fn approval_is_needed_above_the_threshold_or_without_the_field() {
    let above = Some(("/amount".into(), 100.into()));
    let policy = Policy { approval: Some(ApprovalRule { expires: Period(1), above }), ..Policy::default() };
    let needs = |body| policy.needs_approval(&fields(body, policy.pointers().cloned().collect())).ok();
    let bodies = [r#"{"amount":99}"#, r#"{"amount":100}"#, r#"{"amount":"100.01"}"#, "{}", r#"{"amount":-1}"#];
    assert_eq!(bodies.map(needs), [Some(false), Some(false), Some(true), Some(true), None]);
    assert_eq!(Policy::default().needs_approval(&Fields::default()), Ok(false));
}
