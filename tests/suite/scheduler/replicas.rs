use std::collections::HashSet;
use std::sync::Mutex;

use nix::sys::signal::Signal;
use sqlx::{Connection, PgConnection};

use super::*;
use crate::fixtures::block_on;

#[test]
fn racing_clients_on_two_replicas_never_share_a_gpu() {
    let first = start(2, 16);
    let second = Server::start_on(Some(Server::database_url_in(first.data_dir())), &["serve"]);
    let (replicas, in_use) = ([&first.api, &second.api], Mutex::new(HashSet::new()));
    std::thread::scope(|scope| {
        for client in 0..8 {
            let in_use = &in_use;
            scope.spawn(move || {
                let mut rng = fastrand::Rng::with_seed(client);
                for _ in 0..15 {
                    let [a, b, c] = [(); 3].map(|()| replicas[rng.usize(..2)]);
                    let made = ask(a, "owner", "reserved", rng.u32(1..=8), json!({}));
                    let poll = || b.get(&format!("{}?wait_seconds=30", path(&made))).json();
                    let running = eventually(poll, |seen| seen["state"] == "running");
                    let devices = running["placement"][0]["devices"].as_array().unwrap();
                    assert!(devices.iter().all(|uuid| in_use.lock().unwrap().insert(uuid.clone())));
                    a.post(&format!("{}/renew", path(&made)), &json!({})).json();
                    in_use.lock().unwrap().retain(|uuid| !devices.contains(uuid));
                    c.delete(&path(&made)).json();
                }
            });
        }
    });
    let events = second.api.get(&format!("{EVENTS}?after=0&limit=1000")).json();
    let ids = each(&events["events"], "id");
    assert_eq!(ids, Vec::from_iter(1..=ids.len()));
    assert_eq!(
        each(&events["events"], "kind").iter().filter(|kind| *kind == "started").count(),
        120
    );
    assert_eq!(first.select("SELECT uuid FROM bookings WHERE until > 1e18"), [""; 0]);
    assert!(
        !first.process.output().contains("paused") && !second.process.output().contains("paused")
    );
}

#[test]
fn the_database_itself_refuses_a_double_booking() {
    let server = start(1, 8);
    ask(&server.api, "owner", "reserved", 1, json!({}));
    ask(&server.api, "owner", "reserved", 1, json!({"share": {"fraction": 0.6}}));
    // The booking that is there, the new one, and whether the index or the trigger refuses it.
    for (booked, more, code) in
        [(1_000, 1_000, "23505"), (1_000, 1, "23514"), (600, 401, "23514"), (600, 1_000, "23514")]
    {
        let again = sqlx::query(
            "INSERT INTO bookings SELECT organisation_id, 'another', uuid, 99, true, $2, 0
             FROM bookings WHERE thousandths = $1",
        );
        let refusal = block_on(async {
            let mut db =
                PgConnection::connect(&Server::database_url_in(server.data_dir())).await.unwrap();
            again.bind(booked).bind(more).execute(&mut db).await.unwrap_err()
        });
        assert_eq!(refusal.as_database_error().unwrap().code().unwrap(), code);
    }
}

#[test]
fn leases_and_graces_stand_still_while_the_service_is_down() {
    let mut server = start(1, 8);
    let loan = ask(&server.api, "guest", "elastic", 8, json!({}));
    let claim = ask(&server.api, "owner", "reserved", 8, json!({}));
    let deadlines = |server: &Server| {
        let (loan, claim) = (now(&server.api, &loan), now(&server.api, &claim));
        let time = |text: &Value| text.as_str().unwrap().parse::<chrono::DateTime<Utc>>().unwrap();
        [time(&loan["placement"][0]["release_by"]), time(&claim["lease_expires_at"])]
    };
    let before = deadlines(&server);
    server.process.stop(Signal::SIGTERM);
    std::thread::sleep(std::time::Duration::from_secs(4));
    server.start_again();
    for (after, before) in deadlines(&server).into_iter().zip(before) {
        assert!((after - before).num_seconds() >= 4, "{before} became {after}");
    }
}
