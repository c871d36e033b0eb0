use gpuherd_sheet::{Error, Price, Rate, Rows, prices};

use crate::{OPTIONS, assert_refused, utc, values};

fn read(file: &str) -> Result<Rows<Price>, Error> {
    prices(file.as_bytes(), OPTIONS, "USD")
}

#[test]
fn one_list_holds_every_kind_of_rate() {
    let file = "model,per_gpu_hour,purchase_cost,life_years,running_cost_per_year,committed_gpus,from,to\n\
        H100,4,,,,,2026-01-01,2026-06-30\n\
        H100,2.5,,,,64,2026-01-01,2026-06-30\n\
        H100,2.25,,,,32,2026-07-01,2026-12-31\n\
        L4,,2500,4.5,300,,,\n\
        ,,9000,3,,,,";
    let prices = values(read(file).unwrap());
    let expected = [
        Rate::PerGpuHour(4.0),
        Rate::Commitment { gpus: 64, per_gpu_hour: 2.5 },
        Rate::Commitment { gpus: 32, per_gpu_hour: 2.25 },
        Rate::Owned { purchase_cost: 2_500.0, life_years: 4.5, running_cost_per_year: 300.0 },
        Rate::Owned { purchase_cost: 9_000.0, life_years: 3.0, running_cost_per_year: 0.0 },
    ];
    assert_eq!(Vec::from_iter(prices.iter().map(|price| price.rate)), expected);
    assert_eq!((prices[1].to, prices[4].model.as_ref()), (utc("2026-07-01T00:00"), None));
}

#[test]
fn the_hourly_price_goes_by_many_titles() {
    for title in [
        "price",
        "Price per GPU hour",
        "USD/GPU-hour",
        "$/GPU/hr",
        "Price (US$)",
        "Price in USD",
        "per_gpu_hour_usd",
        "PerGpuHour",
        "Hourly rate",
    ] {
        let prices = read(&format!("model,{title}\nH100,4")).map(values);
        assert_eq!(prices.map(|prices| prices[0].rate), Ok(Rate::PerGpuHour(4.0)), "{title}");
    }
}

#[test]
fn selectors_come_from_columns_and_lists() {
    let file = "price,Data Centre,Spot,Tag: Cost Center,tags\n1,fra,On-Demand,41,\"a/b:x:1, c=2\"";
    let tags = values(read(file).unwrap()).remove(0).tags;
    let tags = Vec::from_iter(tags.iter().map(|(key, value)| format!("{key}={value}")));
    assert_eq!(tags, ["a/b=x:1", "c=2", "cost_center=41", "data_center=fra", "spot=false"]);
}

#[test]
fn a_price_given_twice_counts_once() {
    let prices = read("model,price\nH100,4\nH100,4.00").unwrap();
    assert_eq!(prices.rows.len(), 1);
    assert_eq!(prices.notes, ["Skipped 1 repeat of an earlier price: row 3."]);
}

#[test]
fn contradictions_are_named() {
    let committed = "price,committed_gpus,from,to\n2,8,2026-03-01,2026-06-30\n";
    for (file, expected) in [
        (
            "model,Price (EUR)\nA,1",
            "row 1, column Price (EUR): is in EUR, but the organisation's currency is USD",
        ),
        ("model,£/hour\nA,1", "row 1, column £/hour: is in £"),
        ("All in EUR\nmodel,price\nA,1", "row 1: \"All in EUR\" is in EUR"),
        ("model,price,currency\nA,1,usd\nB,1,GBP", "row 3, column currency: the row is in \"GBP\""),
        ("model,price\nA,1\na,2", "row 3, column price: \"2\" differs from the price in row 2"),
        ("model,gpus,price\nA,8,32", "row 1, column price: may be for one GPU or for all"),
        ("model,Price per month\nA,900", "row 1, column per_gpu_hour: is not in the header"),
        ("model,price\nA,1\nTotal,1", "row 3, column model: \"Total\" sums up"),
        ("price,purchase_cost\n1,900", "row 2, column purchase_cost: \"900\" is for owned"),
        ("model,purchase_cost\nA,900", "row 2, column life_years: is empty"),
        ("purchase_cost,life_years\n900,0", "row 2, column life_years: \"0\" is not"),
        ("price,committed_gpus,from\n1,8,2026-01-01", "row 2, column to: is empty"),
        ("price,from,to\n1,2026-02-01,2026-01-31", "row 2, column to: \"2026-01-31\" is not after"),
        ("price,spot\n1,maybe", "row 2, column spot"),
        ("price,tags\n1,gold", "row 2, column tags: \"gold\" is not a list"),
        ("price,region,tags\n1,a,region:b", "row 2, column tags: \"region:b\" sets region"),
        (
            &format!("{committed}2,8,2026-06-30,2026-09-30"),
            "row 3, column from: \"2026-06-30\" begins a commitment that overlaps",
        ),
        (&format!("{committed}2,8,2026-01-01,2026-12-31"), "row 3, column from"),
    ] {
        assert_refused(read(file), expected);
    }
}
