//! The tree and its proofs, against RFC 9162's recursive definitions.

use csb_envelope::Digest;
use csb_mem::{AuditId, Error, Frontier, Proof, Tree, TreeHead};

fn leaf(bytes: &[u8]) -> Digest {
    Digest::of_all(&[&[0], bytes])
}

fn halves(leaves: &[Digest]) -> (&[Digest], &[Digest]) {
    leaves.split_at(leaves.len().next_power_of_two() / 2)
}

/// MTH, §2.1.1.
fn root(leaves: &[Digest]) -> Digest {
    match leaves {
        [] => Digest::of([]),
        [only] => *only,
        _ => Digest::of_all(&[
            &[1],
            root(halves(leaves).0).as_bytes(),
            root(halves(leaves).1).as_bytes(),
        ]),
    }
}

/// PATH, §2.1.3.1.
fn path(index: usize, leaves: &[Digest]) -> Vec<Digest> {
    match halves(leaves) {
        ([], _) => Vec::new(),
        (left, right) if index < left.len() => [path(index, left), vec![root(right)]].concat(),
        (left, right) => [path(index - left.len(), right), vec![root(left)]].concat(),
    }
}

/// SUBPROOF, §2.1.4.1.
fn subproof(size: usize, leaves: &[Digest], is_whole: bool) -> Vec<Digest> {
    match halves(leaves) {
        _ if size == leaves.len() && is_whole => Vec::new(),
        _ if size == leaves.len() => vec![root(leaves)],
        (left, right) if size <= left.len() => {
            [subproof(size, left, is_whole), vec![root(right)]].concat()
        }
        (left, right) => [subproof(size - left.len(), right, false), vec![root(left)]].concat(),
    }
}

struct Stored {
    leaves: Vec<Digest>,
    subtrees: Vec<Digest>,
}

impl Stored {
    fn of(count: u8) -> Self {
        let (leaves, mut tree): (Vec<_>, _) =
            ((0..count).map(|n| leaf(&[n])).collect(), Frontier::new());
        Self {
            subtrees: leaves.iter().map(|leaf| tree.push(*leaf)).collect(),
            leaves,
        }
    }

    fn head(&self, size: usize) -> TreeHead {
        TreeHead::new(size as u64, root(&self.leaves[..size]))
    }
}

impl Tree for Stored {
    type Error = Error;

    fn leaf(&mut self, position: u64) -> Result<Digest, Error> {
        Ok(self.leaves[usize::try_from(position).unwrap() - 1])
    }

    fn subtree(&mut self, position: u64) -> Result<Digest, Error> {
        Ok(self.subtrees[usize::try_from(position).unwrap() - 1])
    }
}

/// The proof with one hash more, one less, and each one replaced.
fn forgeries(proof: &Proof) -> Vec<Proof> {
    let (hashes, other) = (proof.hashes(), Digest::of("other"));
    let mut forged = vec![[hashes, &[other]].concat()];
    forged.extend(hashes.split_last().map(|(_, rest)| rest.to_vec()));
    forged
        .extend((0..hashes.len()).map(|at| [&hashes[..at], &[other], &hashes[at + 1..]].concat()));
    forged.into_iter().map(Proof::from_iter).collect()
}

#[test]
fn roots_are_those_of_certificate_transparency() {
    let leaves = [
        "",
        "00",
        "10",
        "2021",
        "3031",
        "40414243",
        "5051525354555657",
        "606162636465666768696a6b6c6d6e6f",
    ];
    let mut tree = Frontier::new();
    let mut push = |bytes| {
        tree.push(leaf(&hex::decode(bytes).unwrap()));
        hex::encode(tree.head().root().as_bytes())
    };
    let roots = leaves.map(&mut push);
    assert_eq!(
        roots[0],
        "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d"
    );
    assert_eq!(
        roots[2],
        "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77"
    );
    assert_eq!(
        roots[7],
        "5dc9da79a70659a9ad559cb701ded9a2ab9d823aad2f4960cfe370eff4604328"
    );
}

#[test]
fn a_frontier_resumes_at_any_size() {
    let mut stored = Stored::of(70);
    for size in 0..70 {
        let mut tree = Frontier::resume(size as u64, |position| stored.subtree(position)).unwrap();
        assert_eq!(tree.head(), stored.head(size));
        assert_eq!(tree.push(stored.leaves[size]), stored.subtrees[size]);
    }
}

#[test]
fn inclusion_proofs_are_the_rfcs_and_prove_nothing_else() {
    let mut stored = Stored::of(35);
    for size in 1..=35 {
        let head = stored.head(size);
        for index in 0..size {
            let (id, hash) = (AuditId::new(index as u64 + 1), stored.leaves[index]);
            let proof = Proof::inclusion(&mut stored, id, head.size()).unwrap();
            assert_eq!(proof.hashes(), path(index, &stored.leaves[..size]));
            assert!(proof.includes(id, hash, head));
            assert!(!proof.includes(id, leaf(b"other"), head));
            assert!(!proof.includes(AuditId::new(id.position() + 1), hash, head));
            assert!(!proof.includes(AuditId::new(id.position() - 1), hash, head));
            assert!(
                forgeries(&proof)
                    .iter()
                    .all(|forged| !forged.includes(id, hash, head))
            );
        }
    }
    assert!(Proof::inclusion(&mut stored, AuditId::new(0), 5).is_err());
    assert!(Proof::inclusion(&mut stored, AuditId::new(6), 5).is_err());
}

#[test]
fn consistency_proofs_are_the_rfcs_and_prove_nothing_else() {
    let mut stored = Stored::of(35);
    for later in 0..=35 {
        for earlier in 0..=later {
            let (old, new) = (stored.head(earlier), stored.head(later));
            let proof = Proof::consistency(&mut stored, old.size(), new.size()).unwrap();
            if earlier > 0 {
                assert_eq!(
                    proof.hashes(),
                    subproof(earlier, &stored.leaves[..later], true)
                );
            }
            assert!(proof.extends(old, new), "{earlier} to {later}");
            assert!(!proof.extends(TreeHead::new(old.size(), leaf(b"other")), new));
            assert_eq!(proof.extends(new, old), earlier == later);
            assert!(
                forgeries(&proof)
                    .iter()
                    .all(|forged| !forged.extends(old, new))
            );
        }
    }
    assert!(Proof::consistency(&mut stored, 6, 5).is_err());
}
