//! What `since` does, on a form as it was and as it might become.

use crate::{Form, TooNew, Version, append, decode, encode};

mod before {
    forms! {
        struct Order {
            "1" number: u64,
            "2" steps: Vec<Step>,
        }

        enum Step {
            "Pack" Pack { "1" boxes: u8 },
        }
    }
}

mod after {
    forms! {
        struct Order {
            "1" renamed: u64,
            "2" steps: Vec<Step>,
            "3" [since V2] note: Option<String>,
        }

        enum Step {
            "Weigh" [since V2] Weigh,
            "Pack" Wrap { "1" boxes: u8, "2" [since V2] fragile: bool },
        }
    }
}

use after::{Order, Step};

fn order(note: Option<&str>, step: Step) -> Order {
    Order { renamed: 7, steps: vec![step], note: note.map(String::from) }
}

const PLAIN: Step = Step::Wrap { boxes: 2, fragile: false };

#[test]
fn additions_that_are_not_in_use_leave_the_old_bytes_as_they_were() {
    assert_eq!(after::samples(Version::V1), before::samples(Version::V1));
    let old = before::Order { number: 7, steps: vec![before::Step::Pack { boxes: 2 }] };
    for version in [Version::V1, Version::V2] {
        let bytes = encode(&old, version).unwrap();
        assert_eq!(encode(&order(None, PLAIN), version).unwrap(), bytes);
        assert_eq!(decode::<Order>(&bytes).unwrap(), order(None, PLAIN));
    }
}

#[test]
fn a_new_field_or_variant_at_any_depth_cannot_be_written_in_the_old_version() {
    let fragile = Step::Wrap { boxes: 2, fragile: true };
    for new in [order(Some(""), PLAIN), order(None, Step::Weigh), order(None, fragile)] {
        assert_eq!(new.needs(), Version::V2);
        let mut sequence = vec![9];
        assert_eq!(append(&mut sequence, &new, Version::V1), Err(TooNew { needs: Version::V2, version: Version::V1 }));
        assert_eq!(sequence, [9]);
        assert_eq!(decode::<Order>(&encode(&new, Version::V2).unwrap()).unwrap(), new);
    }
}

#[test]
fn a_reader_of_tagged_fields_passes_over_those_that_it_does_not_know() {
    let bytes = encode(&order(Some("new"), PLAIN), Version::V2).unwrap();
    assert_eq!(decode::<before::Order>(&bytes).unwrap().number, 7);
}
