//! Quotas, team rules, host tags and teams.

use gpuherd_sheet::{HostTags, Quota, TeamRule, host_tags, quotas, team_rules, teams};

use crate::{OPTIONS, assert_refused, utc, values};

#[test]
fn a_team_has_one_quota_in_each_pool() {
    let file = b"Team,Cluster,GPU model,Quota,Borrow limit,Lend limit,Weight\na,east,H100,8,4,0,2\na,west,,0";
    let quotas_read = values(quotas(file, OPTIONS).unwrap());
    let expected = Quota {
        team: "a".into(),
        cluster: Some("east".into()),
        model: Some("H100".into()),
        gpus: 8,
        borrow_limit: Some(4),
        lend_limit: Some(0),
        weight: Some(2),
    };
    assert_eq!(quotas_read[0], expected);
    assert_eq!((quotas_read[1].gpus, quotas_read[1].lend_limit), (0, None));
    for (rows, expected) in [
        (
            "a,8\na,4",
            "row 3, column team: \"a\" has a quota for the same cluster and model in row 2",
        ),
        ("a,8\nb,4\nTotal,12", "row 4, column team: \"Total\" is the sum"),
        ("a,-8", "row 2, column gpus"),
    ] {
        assert_refused(quotas(format!("team,gpus\n{rows}").as_bytes(), OPTIONS), expected);
    }
}

#[test]
fn rules_come_in_either_layout() {
    let expected = [("user", "ana", None), ("account", "ac1", utc("2026-03-04T00:00"))].map(
        |(key, value, from)| TeamRule {
            key: key.into(),
            value: value.into(),
            team: "a".into(),
            from,
        },
    );
    for file in [
        "key,value,team,from\nUser,ana,a,\naccount,ac1,a,2026-03-04",
        "Username,Account,Team,Since\nana,,a,\n,ac1,a,2026-03-04",
    ] {
        assert_eq!(values(team_rules(file.as_bytes(), OPTIONS).unwrap()), expected);
    }
    for (file, expected) in [
        ("key,value,team\ngroup,x,a", "row 2, column key: \"group\" is not a key"),
        ("user,account,team\nana,ac1,a", "row 2, column account: \"ac1\" is beside a user"),
        ("namespace,team\n,a", "row 2, column namespace: is empty"),
        ("user,team\nana,a\nana,b", "row 3, column user: \"ana\" is given a team in row 2 too"),
        ("key,team\nuser,a", "row 1, column value: is not in the header"),
    ] {
        assert_refused(team_rules(file.as_bytes(), OPTIONS), expected);
    }
}

#[test]
fn every_column_beside_the_host_is_a_tag() {
    let file = b"Hosts\nCost Center,Hostname,dataCenter,tag:example.com/rack\n0042,gpu-01,,a1";
    let tags =
        [("cost_center", Some("0042")), ("data_center", None), ("example.com/rack", Some("a1"))];
    let tags = tags.map(|(key, value)| (key.into(), value.map(String::from))).into();
    assert_eq!(
        values(host_tags(file, OPTIONS).unwrap()),
        [HostTags { host: "gpu-01".into(), tags }]
    );
    for (file, expected) in [
        ("host\ngpu-01", "row 1: has 0 columns of tags"),
        (
            "host,Cost Center,cost-center\na,1,2",
            "row 1, column cost-center: is in the header twice",
        ),
        ("host,rack\na,1\na,2", "row 3, column host: \"a\" is in row 2 too"),
        ("host,rack\na,1\nExported on Monday", "row 3, column host"),
    ] {
        assert_refused(host_tags(file.as_bytes(), OPTIONS), expected);
    }
}

#[test]
fn a_bad_team_is_named_by_row_and_column() {
    for (rows, expected) in [
        ("a,1,8\nb,2,16\nGrand Total,3,24", "row 4, column team: \"Grand Total\" is the sum"),
        ("a,1,8\na,1,8", "row 3, column team: \"a\" is listed twice"),
        (",1,8", "row 2, column team: is empty"),
        ("a,0,0", "row 2, column nodes: no team has any"),
        ("a,99999,8\nb,2,16", "row 3, column nodes: \"2\" is not a whole number from 0 to 1"),
    ] {
        assert_refused(teams(format!("team,nodes,gpus\n{rows}").as_bytes(), OPTIONS), expected);
    }
    let teams = teams(b"team,nodes,gpus\na,1,8\ntotal recall,2,16", OPTIONS);
    assert_eq!(teams.unwrap().rows.len(), 2);
}
