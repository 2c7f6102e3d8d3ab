//! Heat spreads over a periodic grid that is split by columns, with halos exchanged as loans.
//!
//! A column is strided, so it has to be packed anyway: a loan makes that the only copy.
//!
//!     nearwire run -n 4 -- target/release/examples/halo

use nearwire::{Channel, Result, Tag};

const ROWS: usize = 1024;
const COLUMNS: usize = 32;
const STEPS: usize = 200;

const LEFTWARD: Tag = 1;
const RIGHTWARD: Tag = 2;
const TOTAL: Tag = 3;

type Grid = Vec<[f64; COLUMNS]>;

fn main() -> Result<()> {
    let world = nearwire::init()?;
    let (rank, size) = (world.rank(), world.size());
    let (left, right) =
        (world.channel((rank + size - 1) % size)?, world.channel((rank + 1) % size)?);

    let mut grid: Grid = vec![[0.0; COLUMNS]; ROWS];
    grid[ROWS / 2][0] = (rank + 1) as f64;
    for _ in 0..STEPS {
        send_column(&left, LEFTWARD, &grid, 0)?;
        send_column(&right, RIGHTWARD, &grid, COLUMNS - 1)?;
        grid = diffuse(&grid, &left.recv(RIGHTWARD)?, &right.recv(LEFTWARD)?);
    }

    // Heat is conserved only if every halo arrived, and in its own step.
    world.channel(0)?.send(TOTAL, &grid.iter().flatten().sum::<f64>())?;
    if rank == 0 {
        let total: f64 =
            (0..size).map(|_| Ok(world.any().recv::<f64>(TOTAL)?[0])).sum::<Result<_>>()?;
        let expected = (size * (size + 1) / 2) as f64;
        assert!((total - expected).abs() < 1e-9 * expected, "{total} is not {expected}");
        println!("ok: heat {total:.6} conserved over {STEPS} steps on {size} ranks");
    }
    Ok(())
}

fn send_column(neighbour: &Channel, tag: Tag, grid: &Grid, column: usize) -> Result<()> {
    let mut loan = neighbour.loan::<f64>(ROWS)?;
    loan.iter_mut().zip(grid).for_each(|(cell, row)| *cell = row[column]);
    loan.send(tag)
}

fn diffuse(grid: &Grid, left: &[f64], right: &[f64]) -> Grid {
    let cell = |row: usize, column: usize| {
        let west = if column == 0 { left[row] } else { grid[row][column - 1] };
        let east = if column == COLUMNS - 1 { right[row] } else { grid[row][column + 1] };
        let (north, south) =
            (grid[(row + ROWS - 1) % ROWS][column], grid[(row + 1) % ROWS][column]);
        (grid[row][column] + west + east + north + south) / 5.0
    };
    (0..ROWS).map(|row| std::array::from_fn(|column| cell(row, column))).collect()
}
