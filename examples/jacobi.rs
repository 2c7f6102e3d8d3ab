//! Solves Poisson's equation on a square by Jacobi iteration, with the rows split among the ranks,
//! and checks the result against the same solver on one rank.
//!
//!     nearwire run -n 4 -- target/release/examples/jacobi

use nearwire::{Group, Max, Result, Tag};

/// The grid's inner rows and columns. The values around them are 0.
const SIDE: usize = 60;
const TOLERANCE: f64 = 1e-6;

const UPWARD: Tag = 1;
const DOWNWARD: Tag = 2;

type Row = [f64; SIDE + 2];

fn main() -> Result<()> {
    let world = nearwire::init()?;
    let (rows, steps) = solve(&world)?;

    let counts: Vec<_> = (0..world.size()).map(|rank| rows_of(rank, world.size()).len()).collect();
    let mut grid = vec![[0.0; SIDE + 2]; SIDE];
    world.gatherv(0, &rows, &mut grid, &counts)?;
    if world.rank() == 0 {
        let serial = solve(&world.subgroup(&[0])?)?;
        assert!((grid, steps) == serial, "the result differs from the serial one");
        println!("ok: {steps} steps on {} ranks give the serial result, bit for bit", world.size());
    }
    Ok(())
}

fn rows_of(rank: usize, size: usize) -> std::ops::Range<usize> {
    (SIDE * rank).div_ceil(size)..(SIDE * (rank + 1)).div_ceil(size)
}

/// This rank's rows, and the number of steps.
fn solve(group: &Group) -> Result<(Vec<Row>, usize)> {
    let (rank, own) = (group.rank(), rows_of(group.rank(), group.size()));
    assert!(group.size() <= SIDE, "each rank needs a row");
    let above = rank.checked_sub(1).map(|rank| group.channel(rank)).transpose()?;
    let below = (rank + 1 < group.size()).then(|| group.channel(rank + 1)).transpose()?;

    // A ghost row lies at each end.
    let mut grid: Vec<Row> = vec![[0.0; SIDE + 2]; own.len() + 2];
    let (mut next, mut steps, mut change) = (grid.clone(), 0, f64::INFINITY);
    while change > TOLERANCE {
        let [top, inner @ .., bottom] = &mut grid[..] else { unreachable!() };
        group.scope(|scope| {
            if let Some(above) = &above {
                scope.irecv(above, DOWNWARD, top)?;
                scope.isend(above, UPWARD, &inner[0])?;
            }
            if let Some(below) = &below {
                scope.irecv(below, UPWARD, bottom)?;
                scope.isend(below, DOWNWARD, &inner[inner.len() - 1])?;
            }
            Ok(())
        })?;

        change = 0.0;
        for (row, column) in
            (1..=own.len()).flat_map(|row| (1..=SIDE).map(move |column| (row, column)))
        {
            let source = ((own.start + row) * column) as f64 / SIDE.pow(4) as f64;
            let around = grid[row - 1][column]
                + grid[row + 1][column]
                + grid[row][column - 1]
                + grid[row][column + 1];
            next[row][column] = (around + source) / 4.0;
            change = change.max((next[row][column] - grid[row][column]).abs());
        }
        group.allreduce(&mut change, Max)?;
        std::mem::swap(&mut grid, &mut next);
        steps += 1;
    }
    Ok((grid[1..=own.len()].to_vec(), steps))
}
