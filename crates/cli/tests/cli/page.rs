//! The page of `-o html`, in Chromium. `make page-test` runs these.

use serde_json::json;

use crate::{
    browser::Browser,
    harness::*,
    maintenance::{racks, tied},
    status::{FAULTS, forty_tenants},
};

fn open(arguments: &str, input: &str) -> Browser {
    Browser::open(&berth(&format!("{arguments} -o html"), input).stdout)
}

#[test]
#[ignore = "needs Chromium; run `make page-test`"]
fn three_faults_are_on_the_first_screen_in_light_and_dark() {
    let mut page = open("status", &forty_tenants());
    let cards = "[...document.querySelectorAll('.problem')]";
    let seen = page.value(&format!(
        "{cards}.filter(card => card.getBoundingClientRect().bottom < innerHeight).map(card => card.textContent).join()"
    ));
    assert!(FAULTS.iter().all(|fault| seen.as_str().unwrap().contains(fault)), "{seen}");
    assert_eq!((page.count(".host"), page.count("#map .vm")), (60, 440));
    assert_eq!(page.value("performance.getEntriesByType('resource').length"), 0);
    let backgrounds = ["light", "dark"].map(|scheme| {
        page.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
        page.value("getComputedStyle(document.body).backgroundColor")
    });
    assert_eq!(backgrounds, ["rgb(255, 255, 255)", "rgb(13, 17, 23)"]);
}

#[test]
#[ignore = "needs Chromium; run `make page-test`"]
fn the_keyboard_reaches_the_search_the_hosts_and_the_pools() {
    let mut page = open("status", &racks(&tied("db", "h2", "")));
    page.press(&["Tab", "Tab", "Tab", "ArrowRight"]);
    assert!(page.text("#detail").starts_with("h2: ") && page.text("#detail").contains("default/oak/db"));
    page.press(&["Tab", "Tab", "Enter"]);
    assert_eq!((page.text("[aria-pressed=true]"), page.count("#map .lit")), ("db".into(), 1));
    page.press(&["Enter"]);
    page.value("document.getElementById('search').focus()");
    page.call("Input.insertText", json!({"text": "WEB"}));
    assert_eq!((page.text("#matches"), page.count("#map .lit")), ("4 of 5 machines".into(), 4));
}

#[test]
#[ignore = "needs Chromium; run `make page-test`"]
fn a_vm_is_drawn_to_size_and_its_names_stay_text() {
    let name = r#"</script><img src=x onerror=alert(1)><!--"#;
    let mut page = open("status", &small_fleet().replace("  name: h1", &format!("  name: '{name}'")));
    page.point_at("#map .vm");
    assert!(page.text("#detail").ends_with(name) && page.count("img") == 0);
    let share = "document.querySelector('#map .vm').offsetWidth / document.querySelector('.bar').clientWidth";
    assert!((0.24..0.28).contains(&page.value(share).as_f64().unwrap()), "8Gi of 32Gi");
    page.value("(list => { list.value = 'cpu'; list.dispatchEvent(new Event('change')) })(document.getElementById('resource'))");
    assert!(page.value(share).as_f64().unwrap() < 0.1);
    assert!(page.text("#pools").contains("1 more"));
}

#[test]
#[ignore = "needs Chromium; run `make page-test`"]
fn it_steps_through_the_waves() {
    let mut page = open(
        "maintain --max-unavailable 50%",
        &racks(&(tied("db", "h1", "rootDisk: {size: 9Gi}") + &tied("cache", "h2", ""))),
    );
    assert!(page.text(".marked").contains("h2blocked") && page.text(".problem").contains("NoEligibleHost"));
    page.press(&["Tab", "Tab", "Tab", "Tab", "Enter"]);
    assert!(page.text("#wave") == "Wave 1 of 2" && page.text("#detail").contains("Stop db"));
    assert_eq!([".current", ".current .vm", ".current .vm.idle"].map(|selector| page.count(selector)), [2, 1, 1]);
    page.press(&["Enter", "Enter"]);
    assert_eq!(
        (page.text("#wave"), page.count("#map .vm"), page.count("#map .idle")),
        ("After the last wave".into(), 6, 0)
    );
}
