//! A large copy that both sides work on, against either giving up.

use std::sync::Arc;

use loom::thread::spawn;
use nearwire_loom_tests::claims::{Claim, Claims, Reach, Side};
use nearwire_loom_tests::spin;
use nearwire_loom_tests::sync::UnsafeCell;

const PIECES: u64 = 3;

/// Each piece counts how often it was copied.
#[derive(Default)]
struct Transfer {
    claims: Claims,
    pieces: [UnsafeCell<u32>; PIECES as usize],
}

// SAFETY: loom checks every access, which is the point.
unsafe impl Sync for Transfer {}

impl Transfer {
    /// Copies up to `most` pieces. True if that completed the copy.
    fn work(&self, side: Side, most: u64) -> bool {
        (0..most).any(|_| {
            let Claim::Piece(index) = self.claims.claim(side, PIECES) else { return false };
            // SAFETY: as for `Sync`.
            self.pieces[index as usize].with_mut(|copies| unsafe { *copies += 1 });
            self.claims.finish(side, PIECES)
        })
    }

    /// Takes the buffer back, as its owner does.
    fn reuse(&self) -> [u32; PIECES as usize] {
        // SAFETY: as for `Sync`.
        self.pieces.each_ref().map(|piece| piece.with_mut(|copies| unsafe { *copies }))
    }
}

#[test]
fn each_piece_is_copied_once_and_one_side_learns_of_the_end() {
    loom::model(|| {
        let transfer = Arc::new(Transfer::default());
        let side = |side| {
            let transfer = transfer.clone();
            move || transfer.work(side, PIECES).then(|| transfer.reuse())
        };
        let sender = spawn(side(Side::Sender));
        let ends = [side(Side::Receiver)(), sender.join().unwrap()];
        assert_eq!(ends.into_iter().flatten().collect::<Vec<_>>(), [[1; 3]]);
    });
}

#[test]
fn a_side_that_gives_up_gets_its_buffer_back_and_both_agree_on_the_outcome() {
    for side in [Side::Sender, Side::Receiver] {
        for own_pieces in 0..2 {
            loom::model(move || {
                let transfer = Arc::new(Transfer::default());
                let theirs = transfer.clone();
                let other = spawn(move || theirs.work(side.other(), PIECES));
                let has_completed = transfer.work(side, own_pieces);
                let reach = transfer.claims.abandon(PIECES);
                if reach != Reach::Complete {
                    spin(|| (!transfer.claims.is_busy(side.other())).then_some(()));
                }
                let copies = transfer.reuse();
                assert_eq!(other.join().unwrap() || has_completed, reach == Reach::Complete);
                assert_eq!(copies == [0; 3], reach == Reach::Untouched);
            });
        }
    }
}

#[test]
fn a_copy_with_a_failed_piece_never_completes() {
    loom::model(|| {
        let transfer = Arc::new(Transfer::default());
        assert_eq!(transfer.claims.claim(Side::Sender, PIECES), Claim::Piece(PIECES - 1));
        let theirs = transfer.clone();
        let receiver = spawn(move || theirs.work(Side::Receiver, PIECES));
        transfer.claims.fail(Side::Sender, PIECES);
        assert!(!receiver.join().unwrap());
        assert_eq!(transfer.claims.abandon(PIECES), Reach::Partial);
    });
}
