use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::pages::testing::shelf;

impl Summary for Diff {
    fn add_value(&mut self, value: &[u8]) {
        *self += count_in(value);
    }

    fn add(&mut self, later: &Diff) {
        *self += later;
    }
}

#[test]
fn it_agrees_with_a_map_in_memory() {
    let random = &mut StdRng::seed_from_u64(5);
    let key =
        |random: &mut StdRng| [random.random_range(0..60_u8), random.random_range(0..60)].to_vec();
    for page_bytes in [64, 8 << 10] {
        let (_folder, shelf) = shelf(page_bytes);
        let (map, mut model) = (PagedMap::<Diff>::new(&shelf, None), BTreeMap::new());
        let mut captured = None;
        for step in 0..12_000 {
            // It grows, and then shrinks to nothing.
            let changed = if step < 6000 {
                key(random)
            } else {
                model.keys().next().cloned().unwrap_or_default()
            };
            let old = model.remove(&changed).unwrap_or(0);
            let diff = if step < 6000 { random.random_range(-1..=2) } else { -old };
            assert_eq!(map.add(&changed, diff, &vec![7; step % 20]), old);
            model.extend((old + diff != 0).then_some((changed, old + diff)));
            assert_eq!(map.len(), model.len());
            if step == 3000 {
                captured = Some((map.capture(), model.clone()));
            } else if step % 20 == 0 {
                let (from, through) = (key(random), [random.random_range(0..60)]);
                let pair = |entry: Entry<Diff>| (entry.key().to_vec(), count_in(entry.value()));
                let owned = |(key, count): (&Vec<u8>, &Diff)| (key.clone(), *count);
                assert!(
                    map.from(&from)
                        .map(pair)
                        .take(99)
                        .eq(model.range(from.clone()..).map(owned).take(99))
                );
                assert!(
                    map.before(&from).map(pair).take(99).eq(model
                        .range(..from.clone())
                        .rev()
                        .map(owned)
                        .take(99))
                );
                let mut sum = 0;
                map.search(&from, &through, |part| {
                    sum += match part {
                        Part::Several(sum) => *sum,
                        Part::One { value, .. } => count_in(value),
                    };
                    Step::Pass
                });
                let within = model.range(from..).take_while(|(key, _)| key[..1] <= through[..]);
                assert_eq!(sum, within.map(|(_, count)| count).sum::<Diff>());
            }
        }
        assert_eq!(map.len(), 0);
        let (tree, model) = captured.unwrap();
        let earlier = PagedMap { tree: Rc::new(RefCell::new(tree)), scratch: RefCell::default() };
        assert!(earlier.from(&[]).map(|it| (it.key().to_vec(), count_in(it.value()))).eq(model));
    }
}
